"""The rows of label sheets applied to a data set's images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from evae.data import groups, splits
from evae.data.dataset import Dataset
from evae.data.names import folded
from evae.data.sheets import targets
from evae.data.sheets.columns import Columns, Wanted, read_columns
from evae.data.sheets.matching import Match, Names, only
from evae.errors import EvaeError, some

_HELD = ("val", "test")


class NoMatchError(EvaeError):
    """No row of the sheet names an image."""


class ConflictError(EvaeError):
    """Two rows say different things of one image."""


@dataclass(frozen=True)
class Sheet:
    path: Path
    columns: Columns
    names: dict[int, str]  # For each entry that names images.
    rows: dict[str, list[int]]  # Of `ids`, for each name.
    ids: list[str]


@dataclass(frozen=True)
class Annotations:
    """What the sheets say of each image, besides its label."""

    listed: np.ndarray
    groups: np.ndarray | None  # From their columns of groups,
    named_together: np.ndarray | None  # and from ids that name several images.
    splits: np.ndarray | None
    last: Sheet


def apply_sheets(
    data: Dataset, paths: Sequence[Path], wanted: Wanted, ways: Sequence[Names]
) -> tuple[Dataset, Annotations]:
    """Replaces the labels. `wanted` names columns of the first sheet. The others add to it, and need not have those."""
    sheets = []
    for number, path in enumerate(paths):
        columns = read_columns(path, replace(wanted, optional=number > 0), ways)
        if columns.task in ("multilabel", "regression"):  # A few more labels cannot show by themselves what they are.
            wanted = replace(wanted, task=columns.task)
        names = columns.names or ways[0]
        found, unmatched = _matched(columns, names, path)
        if columns.lines and not found:
            raise NoMatchError(
                f"No row of {path} names an image. It has {some(unmatched, 2)}; images are like {data.ids[0]!r}. "
                "Paths must lead to the folder that was given, and --id-column names another column."
            )
        if unmatched:
            data = data.noting(f"{len(unmatched):,} rows of {path.name} match no image: {some(unmatched)}.")
        if not columns.labels:
            data = data.noting(f"{path.name} has no {'column of labels' if columns.lines else 'rows yet'}.")
        data = data.noting(*columns.notes)
        sheets.append(Sheet(path, columns, found, names.rows, data.ids))
    if (texts := _spread(sheets, "labels", lambda columns: columns.labels, data.ids)) is not None:
        title = next(sheet.columns.title for sheet in sheets if sheet.columns.labels is not None)
        found_targets, notes = targets.from_text(texts, wanted.task, title)
        data = data.with_targets(found_targets).noting(*notes)
    return replace(data, columns=_other_columns(sheets, len(data))), _annotations(sheets, data.ids)


def _other_columns(sheets: list[Sheet], count: int) -> dict[str, np.ndarray]:
    """Where rows disagree, the last one holds."""
    found: dict[str, np.ndarray] = {}
    for sheet in sheets:
        rows = [row for name in sheet.names.values() for row in sheet.rows[name]]
        entries = [entry for entry, name in sheet.names.items() for _ in sheet.rows[name]]
        for title, cells in sheet.columns.others.items():
            found.setdefault(title, np.full(count, "", object))[rows] = np.array(cells, object)[entries]
    return found


def _annotations(sheets: list[Sheet], ids: list[str]) -> Annotations:
    listed, together = np.zeros(len(ids), bool), np.full(len(ids), "", object)
    for sheet in sheets:
        listed[[row for name in sheet.names.values() for row in sheet.rows[name]]] = True
        if sheet.columns.names and sheet.columns.names.kind != "files":
            # A row for each of a few folders names classes or sites, and not patients.
            labels = {sheet.columns.labels[entry] for entry in sheet.names} if sheet.columns.labels else set()
            for name in sheet.names.values() if len(set(sheet.names.values())) > len(labels) else ():
                together[sheet.rows[name]] = f"{name}/"
    titles = dict.fromkeys(title for sheet in sheets for title in sheet.columns.groups)
    named, held = [], _spread(sheets, "splits", _split_names, ids)
    stated = None if held is None else np.array(held)
    for title in titles:
        named.append(np.array(_spread(sheets, "groups", lambda columns: columns.groups.get(title), ids)))  # noqa: B023
        for sheet in (sheet for sheet in sheets if title in sheet.columns.groups and sheet.columns.splits):
            # A row holds its patient out even if its own file is missing.
            pairs = enumerate(zip(sheet.columns.groups[title], _split_names(sheet.columns) or (), strict=True))
            absent = {group: split for entry, (group, split) in pairs if entry not in sheet.names and split in _HELD}
            stated = splits.joined(stated, np.array([group and absent.get(group, "") for group in named[-1].tolist()]))
    return Annotations(listed, groups.joined(*named), together.astype(str), stated, sheets[-1])


def _split_names(columns: Columns) -> list[str] | None:
    if columns.splits is None:
        return None
    names = {cell: splits.split_named(cell) or "" for cell in set(columns.splits)}
    return [names[cell] for cell in columns.splits]


def _matched(columns: Columns, names: Names, path: Path) -> tuple[dict[int, str], list[str]]:
    """The name that each entry stands for, and the entries that stand for none."""
    texts = _ids(columns, names, path)
    matches = [names.matcher.match(text) for text in texts]
    # Where some paths lead to this very folder, those that part from it sooner lead to another.
    deepest = max(match.parents for match in matches) if matches else 0
    found, unmatched = {}, []
    for entry, (line, text, match) in enumerate(zip(columns.lines, texts, matches, strict=True)):
        elsewhere = match.parts_from_root and match.parents < deepest
        try:
            name = only(text, Match() if elsewhere else match)
        except EvaeError as error:
            raise EvaeError(f"In {path}, line {line}: {error}") from None
        if name is None:
            unmatched.append(f"{text!r} (line {line})")
        else:
            found[entry] = name
    return found, unmatched


def _spread(
    sheets: list[Sheet], what: str, column: Callable[[Columns], list[str] | None], ids: list[str]
) -> list[str] | None:
    """A column with a cell for each image, or None if no sheet has it."""
    values: list[str] | None = None
    origins: dict[int, tuple[Path, int]] = {}
    for sheet in sheets:
        if (cells := column(sheet.columns)) is None:
            continue
        values = values or [""] * len(ids)
        for entry, name in sheet.names.items():
            for row in sheet.rows[name] if cells[entry] else ():
                if values[row] and folded(values[row]) != folded(cells[entry]):
                    path, line = origins[row]
                    raise ConflictError(
                        f"{sheet.path} gives {ids[row]} two {what}: {values[row]!r} on line {line}"
                        f"{f' of {path}' * (path != sheet.path)} and "
                        f"{cells[entry]!r} on line {sheet.columns.lines[entry]}. Keep one."
                    )
                values[row], origins[row] = cells[entry], (sheet.path, sheet.columns.lines[entry])
    return values


def _ids(columns: Columns, names: Names, path: Path) -> list[str]:
    rows = list(names.rows)
    numbered = names.root is None and rows == [str(row) for row in range(len(rows))]
    if columns.ids is None:
        if numbered and len(columns.lines) == len(rows):
            return rows
        raise NoMatchError(f"No column of {path} names the images, such as {some(rows[:1])}. Add one called `id`.")
    if numbered and str(len(rows)) in (given := {folded(text) for text in columns.ids}) and "0" not in given:
        raise EvaeError(f"{path} counts rows from 1 to {len(rows)}, but an array's rows count from 0. Subtract 1.")
    return columns.ids
