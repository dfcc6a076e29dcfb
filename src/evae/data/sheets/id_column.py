"""Which column of a sheet names the images, and what it names. Every reading is weighed against the others."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from evae.data.io import formats
from evae.data.names import as_number
from evae.data.sheets.matching import Names
from evae.data.sheets.tables import Table
from evae.errors import EvaeError

FILE_TITLE = re.compile(r"(file|image|img|scan|sample|volume|picture|photo)s?(file)?(name|path|id|index)?|path")
ID_TITLE = re.compile(f"{FILE_TITLE.pattern}|id|index|row")
_TRIED_ROWS = 200


@dataclass(frozen=True)
class _Reading:
    column: int
    names: Names
    images: list[frozenset[int]]  # For each row that was tried.
    looseness: float
    titled: bool

    @property
    def matched(self) -> int:
        return sum(map(bool, self.images))

    @property
    def covered(self) -> int:
        return len(frozenset().union(*self.images))

    @property
    def is_exact(self) -> bool:
        return self.titled and self.looseness == 0 and all(self.images)

    def pairs(self, other: _Reading) -> list[tuple[frozenset[int], frozenset[int]]]:
        return [(ours, theirs) for ours, theirs in zip(self.images, other.images, strict=True) if ours and theirs]

    def holds(self, other: _Reading) -> bool:
        """As a column of patients holds the files that another column names."""
        pairs, coarser = self.pairs(other), self.names.kind != "files" == other.names.kind
        return self.column != other.column and coarser and bool(pairs) and all(ours & theirs for ours, theirs in pairs)

    def beats(self, other: _Reading) -> bool:
        if 2 * other.matched <= self.matched and (self.titled or not other.titled):
            return True
        if self.matched < other.matched or self.looseness > other.looseness:
            return False
        if self.looseness < other.looseness:
            return self.looseness == 0 or self.covered >= other.covered
        return self.titled > other.titled


def choose(
    table: Table, columns: Sequence[int], titled: Sequence[int], ways: Sequence[Names]
) -> tuple[int | None, Names | None]:
    """Of these columns. `titled` are those whose title, or the user, says that they hold ids."""
    # Beside a column that is plainly one of files, numbers that happen to fit numbered files count for nothing.
    spelt = [column for column in columns if _spells_files(table.cells(column))]
    plain = spelt or [column for column in table.like(FILE_TITLE) if column in columns]
    if plain and ways[0].root is not None:
        numbered = _is_numbers if spelt else _is_counter
        columns = [column for column in columns if column in plain or not numbered(table.cells(column))]
        titled = [*plain, *(column for column in titled if column in columns and column not in plain)]
    found = _readings(table, columns, titled, ways[0])
    if not any(each.is_exact for each in found):
        found += _readings(table, columns, titled, ways[1]) if ways[1:] else []
    found = found or (_readings(table, titled, titled, ways[2]) if ways[2:] else [])
    found = [each for each in found if not any(each.holds(other) for other in found)]
    if ways[0].root is not None and len(columns) > 1:
        found = _without_counters(table, columns, found)
    best = [each for each in found if not any(other.beats(each) for other in found)] or found
    best.sort(key=lambda each: -each.matched)
    if rivals := [each for each in best if any(ours != theirs for ours, theirs in each.pairs(best[0]))]:
        if rivals[0].column != best[0].column:
            raise table.ask("id", [best[0].column, *dict.fromkeys(each.column for each in rivals)])
        raise EvaeError(
            f"the ids under {table.header[best[0].column]!r} fit both files and folders. "
            "Write each exactly as the folder is named, or as the file is, with its extension."
        )
    return (best[0].column, best[0].names) if best else (next(iter(titled), None), None)


def _readings(table: Table, columns: Sequence[int], titled: Sequence[int], names: Names) -> list[_Reading]:
    """A column without a title counts only if most of its cells name different images."""
    found: list[_Reading] = []
    for column in sorted(columns, key=lambda column: column not in titled):
        if column not in titled and any(each.is_exact for each in found):
            break
        cells = table.cells(column)
        matches = [*map(names.matcher.match, cells[:: max(1, len(cells) // _TRIED_ROWS)])]
        if column in titled:  # A long sheet may have only a few of its images here.
            fits = any(each.names for each in itertools.chain(matches, map(names.matcher.match, cells)))
        else:
            fits = 2 * len({each.names[0] for each in matches if each.names}) > len(matches)
        if fits:
            loose = sorted(3 if len(each.names) > 1 else each.looseness for each in matches if each.names) or [3]
            images = [*map(names.covered, matches)]
            found.append(_Reading(column, names, images, loose[len(loose) // 2], column in titled))
    return found


def _without_counters(table: Table, columns: Sequence[int], found: list[_Reading]) -> list[_Reading]:
    """A running number gives way to any plainer reading. Untitled beside other ids, it is too likely to be chance."""
    counters = [each for each in found if _is_counter(table.cells(each.column))]
    others = [each for each in found if each not in counters]
    if any(each.titled or each.looseness == 0 for each in others):
        return others
    if counters and not any(each.titled for each in counters):
        rivals = (table.cells(column) for column in columns if column != counters[0].column)
        if any(len(set(cells)) == len(cells) for cells in rivals):
            raise table.ask("id", list(columns))
    return found


def _is_numbers(cells: Sequence[str]) -> bool:
    return all(as_number(cell.strip() or "0") is not None for cell in cells[:_TRIED_ROWS])


def _is_counter(cells: Sequence[str]) -> bool:
    first = as_number(cells[0].strip())
    return len(cells) > 1 and first is not None and all(cell.strip() == str(first + n) for n, cell in enumerate(cells))


def _spells_files(cells: Sequence[str]) -> bool:
    return any(cell.strip().lower().endswith(formats.SUFFIXES) for cell in cells[:_TRIED_ROWS])
