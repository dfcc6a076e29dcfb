"""The rows of label sheets applied to a data set's images."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from evae.data.columns import Columns, Wanted, read_columns
from evae.data.dataset import Dataset
from evae.data.names import Matcher, classes_from_text, folded, tidy
from evae.data.splits import SPLIT_NAMES
from evae.errors import EvaeError, some


class NoMatchError(EvaeError):
    """No row of the sheet names an image."""


@dataclass(frozen=True)
class _Sheet:
    path: Path
    columns: Columns
    targets: dict[int, list[int]]  # For each entry that names images, their rows.


def apply_sheets(
    data: Dataset, paths: Sequence[Path], wanted: Wanted, names_of: Callable[[str], Iterable[str]]
) -> Dataset:
    """Replaces the labels. `names_of` gives the names by which a sheet may refer to an id.

    `wanted` names columns of the first sheet. The others add to it, and need not have those columns.
    """
    rows_of = defaultdict(list)
    for row, id in enumerate(data.ids):
        for name in names_of(id):
            rows_of[name].append(row)
    matcher, sheets = Matcher(list(rows_of)), []
    for number, path in enumerate(paths):
        columns = read_columns(path, replace(wanted, optional=number > 0), matcher)
        found, unmatched = _matched(columns, list(rows_of), path, matcher)
        if not found:
            raise NoMatchError(
                f"No row of {path} names an image. It has {some(unmatched, 2)}; images are like {data.ids[0]!r}."
            )
        if unmatched:
            data = data.noting(f"{len(unmatched):,} rows of {path.name} match no image: {some(unmatched)}.")
        if columns.labels is None:
            data = data.noting(f"{path.name} has no column of labels.")
        sheets.append(_Sheet(path, columns, {entry: rows_of[name] for entry, name in found.items()}))
    if (names := _spread(sheets, "labels", data.ids)) is not None:
        labels, classes, notes = classes_from_text(names)
        data = replace(data, labels=labels, classes=classes).noting(*notes)
    if (groups := _spread(sheets, "groups", data.ids)) is not None:
        data = replace(data, groups=np.array([folded(group) for group in groups]))
    if (splits := _spread(sheets, "splits", data.ids)) is not None:
        given = np.array([SPLIT_NAMES.get(folded(name), "") for name in splits])
        data = replace(data, splits=np.where(given == "", "train" if data.splits is None else data.splits, given))
    return data


def _matched(columns: Columns, names: list[str], path: Path, matcher: Matcher) -> tuple[dict[int, str], list[str]]:
    """The name that each entry stands for, and the entries that stand for none."""
    found, unmatched = {}, []
    for entry, (line, text) in enumerate(zip(columns.lines, _ids(columns, names, path), strict=True)):
        try:
            name = matcher.find(text) if text.strip() else None
        except EvaeError as error:
            raise EvaeError(f"In {path}, line {line}: {error}") from None
        if name is None:
            unmatched.append(f"{text!r} (line {line})")
        else:
            found[entry] = name
    return found, unmatched


def _spread(sheets: list[_Sheet], what: str, ids: list[str]) -> list[str] | None:
    """The column `what` with a cell for each image, or None if no sheet has it."""
    sheets = [sheet for sheet in sheets if getattr(sheet.columns, what) is not None]
    values = [""] * len(ids)
    origins: dict[int, tuple[Path, int]] = {}
    for sheet in sheets:
        cells = getattr(sheet.columns, what)
        for entry, rows in sheet.targets.items():
            for row in rows if tidy(cells[entry]) else ():
                if values[row] and folded(values[row]) != folded(cells[entry]):
                    path, line = origins[row]
                    raise EvaeError(
                        f"{sheet.path} gives {ids[row]} two {what}: {values[row]!r} on line {line}"
                        f"{f' of {path}' * (path != sheet.path)} and "
                        f"{cells[entry]!r} on line {sheet.columns.lines[entry]}. Keep one."
                    )
                values[row], origins[row] = cells[entry], (sheet.path, sheet.columns.lines[entry])
    return values if sheets else None


def _ids(columns: Columns, ids: list[str], path: Path) -> list[str]:
    numbered = ids == [str(row) for row in range(len(ids))]
    if columns.ids is None:
        if numbered and len(columns.lines) == len(ids):
            return ids
        raise NoMatchError(f"No column of {path} names the images, such as {some(ids[:1])}. Add one called `id`.")
    if numbered and str(len(ids)) in (given := {folded(text) for text in columns.ids}) and "0" not in given:
        raise EvaeError(f"{path} counts rows from 1 to {len(ids)}, but an array's rows count from 0. Subtract 1.")
    return columns.ids
