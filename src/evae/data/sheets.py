"""A label sheet's rows applied to a data set's images."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from evae.data.columns import Columns, Wanted, read_columns
from evae.data.dataset import Dataset
from evae.data.files import file_of
from evae.data.names import Matcher, classes_from_text, folded, tidy
from evae.data.splits import SPLIT_NAMES
from evae.errors import EvaeError, some


class NoMatchError(EvaeError):
    """No row of the sheet names an image."""


def apply_sheet(data: Dataset, path: Path, wanted: Wanted, split: str | None = None) -> Dataset:
    """Replaces the labels. `split` is the one whose row numbers the sheet gives, where each split has its own."""
    rows_of = defaultdict(list)
    for row, id in enumerate(data.ids):
        if split is None:
            for name in {id, file_of(id)}:
                rows_of[name].append(row)
        elif id.startswith(f"{split}/"):
            rows_of[id.removeprefix(f"{split}/")].append(row)
    matcher = Matcher(list(rows_of))
    columns = read_columns(path, wanted, matcher)
    ids = _ids(columns, list(rows_of), path)
    targets, unmatched = {}, []
    for entry, (line, text) in enumerate(zip(columns.lines, ids, strict=True)):
        try:
            id = matcher.find(text) if text.strip() else None
        except EvaeError as error:
            raise EvaeError(f"In {path}, line {line}: {error}") from None
        if id is None:
            unmatched.append(f"{text!r} (line {line})")
        else:
            targets[entry] = rows_of[id]
    if not targets:
        raise NoMatchError(
            f"No row of {path} names an image. It has {some(unmatched, 2)}; images are like {data.ids[0]!r}."
        )
    if unmatched:
        data = data.noting(f"{len(unmatched):,} rows of {path.name} match no image: {some(unmatched)}.")

    def spread(cells: list[str], what: str) -> list[str]:
        values, lines = [""] * len(data), {}
        for entry, rows in targets.items():
            for row in rows if tidy(cells[entry]) else ():
                if values[row] and folded(values[row]) != folded(cells[entry]):
                    raise EvaeError(
                        f"{path} gives {data.ids[row]} two {what}: {values[row]!r} on line {lines[row]} and "
                        f"{cells[entry]!r} on line {columns.lines[entry]}. Keep one."
                    )
                values[row], lines[row] = cells[entry], columns.lines[entry]
        return values

    if columns.labels is not None:
        labels, classes, notes = classes_from_text(spread(columns.labels, "labels"))
        data = replace(data, labels=labels, classes=classes).noting(*notes)
    if columns.groups is not None:
        data = replace(data, groups=np.array([folded(group) for group in spread(columns.groups, "groups")]))
    if columns.splits is not None:
        given = np.array([SPLIT_NAMES.get(folded(name), "") for name in spread(columns.splits, "splits")])
        data = replace(data, splits=np.where(given == "", "train" if data.splits is None else data.splits, given))
    return data


def _ids(columns: Columns, ids: list[str], path: Path) -> list[str]:
    numbered = ids == [str(row) for row in range(len(ids))]
    if columns.ids is None:
        if numbered and len(columns.lines) == len(ids):
            return ids
        raise NoMatchError(f"No column of {path} names the images, which are like {ids[0]!r}. Add one called `id`.")
    if numbered and str(len(ids)) in (given := {folded(text) for text in columns.ids}) and "0" not in given:
        raise EvaeError(f"{path} counts rows from 1 to {len(ids)}, but an array's rows count from 0. Subtract 1.")
    return columns.ids
