"""A label sheet's rows applied to a data set's images."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from evae.data.columns import Columns, Wanted, read_columns
from evae.data.dataset import Dataset
from evae.data.names import Matcher, classes_from_text, folded, tidy
from evae.data.splits import SPLIT_NAMES
from evae.errors import EvaeError, some


class NoMatchError(EvaeError):
    """No row of the sheet names an image."""


def apply_sheet(data: Dataset, path: Path, wanted: Wanted, names_of: Callable[[str], Iterable[str]]) -> Dataset:
    """Replaces the labels. `names_of` gives the names by which the sheet may refer to an id."""
    rows_of = defaultdict(list)
    for row, id in enumerate(data.ids):
        for name in names_of(id):
            rows_of[name].append(row)
    matcher = Matcher(list(rows_of))
    columns = read_columns(path, wanted, matcher)
    ids = _ids(columns, list(rows_of), path)
    targets: dict[int, list[int]] = {}
    unmatched: list[str] = []
    for entry, (line, text) in enumerate(zip(columns.lines, ids, strict=True)):
        try:
            found = matcher.find(text) if text.strip() else None
        except EvaeError as error:
            raise EvaeError(f"In {path}, line {line}: {error}") from None
        if found is None:
            unmatched.append(f"{text!r} (line {line})")
        else:
            targets[entry] = rows_of[found]
    if not targets:
        raise NoMatchError(
            f"No row of {path} names an image. It has {some(unmatched, 2)}; images are like {data.ids[0]!r}."
        )
    if unmatched:
        data = data.noting(f"{len(unmatched):,} rows of {path.name} match no image: {some(unmatched)}.")

    def spread(cells: list[str], what: str) -> list[str]:
        values, lines = [""] * len(data), [0] * len(data)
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
    else:
        data = data.noting(f"{path.name} has no column of labels.")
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
        raise NoMatchError(f"No column of {path} names the images, such as {some(ids[:1])}. Add one called `id`.")
    if numbered and str(len(ids)) in (given := {folded(text) for text in columns.ids}) and "0" not in given:
        raise EvaeError(f"{path} counts rows from 1 to {len(ids)}, but an array's rows count from 0. Subtract 1.")
    return columns.ids
