"""A sheet's cells as text."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evae.data import limits
from evae.data.names import folded
from evae.errors import EvaeError, some
from evae.progress import log

Rows = dict[int, list[str]]  # Those that are not empty, by line number.
DELIMITERS = ",;\t|"
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: Rows
    line: int = 0  # The header's, or 0 if the sheet has none.

    def cells(self, position: int) -> list[str]:
        return [row[position] if position < len(row) else "" for row in self.rows.values()]

    def like(self, pattern: re.Pattern[str]) -> list[int]:
        return [position for position, name in enumerate(self.header) if pattern.fullmatch(title_key(name))]

    def named(self, name: str | None, optional: bool) -> int | None:
        if name is None:
            return None
        found = self.like(re.compile(re.escape(title_key(name))))
        if optional and not found:
            return None
        if len(found) != 1:
            raise EvaeError(f"{len(found) or 'no'} columns are called {name!r}. It has: {some(self.header, 20)}.")
        return found[0]

    def ask(self, role: str, positions: list[int]) -> EvaeError:
        names = some((repr(self.header[position]) for position in positions), 20)
        return EvaeError(f"which column holds the {role}s? Name one of {names} with --{role}-column.")


def title_key(name: str) -> str:
    return re.sub(r"[\W_]", "", folded(name))


def read_tables(path: Path) -> Iterator[Rows | EvaeError]:
    """Each sheet of a workbook, or a text file split at each delimiter that it might use, unless that fails."""
    if not path.is_file():
        raise EvaeError(f"There is no label sheet at {path}.")
    limits.check(path.stat().st_size, limits.SHEET_BYTES, f"The size of {path} in bytes")
    return _workbook(path) if path.suffix.lower() in WORKBOOKS else _text(path)


def _workbook(path: Path) -> Iterator[Rows]:
    import python_calamine

    try:
        for cells, merged in _streamed(path) if _is_sparse(path) else _loaded(path):
            rows = {line: [*map(_as_text, row)] for line, row in enumerate(cells, start=1) if set(row) - {"", None}}
            for (top, left), (bottom, _) in merged:  # One label or patient for several rows.
                for line in (line for line in range(top + 2, bottom + 2) if line in rows and top + 1 in rows):
                    rows[line][left : left + 1] = rows[top + 1][left : left + 1]
            yield {line: row for line, row in rows.items() if any(map(str.strip, row))}
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise EvaeError(f"Cannot read {path} as a workbook ({error}). Save it again, as XLSX or CSV.") from error


def _as_text(cell: object) -> str:
    return "" if cell is None else str(cell).removesuffix(".0" * isinstance(cell, float))


def _is_sparse(path: Path) -> bool:
    """Whether a small workbook has a stray cell far out, up to which calamine would hold gigabytes of blanks."""
    if path.suffix.lower() not in (".xlsx", ".xlsm") or not zipfile.is_zipfile(path) or path.stat().st_size > 2**22:
        return False
    with zipfile.ZipFile(path) as book:
        starts = (book.open(name).read(4096) for name in book.namelist())
        return any(re.search(rb'dimension ref="\w+:([A-Z]+\d{6,}|[A-Z]{3}\d+)"', start) for start in starts)


def _loaded(path: Path) -> Iterator[tuple[Any, Any]]:
    """Each sheet's rows of cells, and its merged ranges."""
    from python_calamine import load_workbook

    with load_workbook(path) as book:
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
            yield sheet.to_python(skip_empty_area=False), sheet.merged_cell_ranges or ()


def _streamed(path: Path) -> Iterator[tuple[Any, Any]]:
    from openpyxl import load_workbook

    with closing(load_workbook(path, read_only=True, data_only=True)) as book:
        for sheet, whole in zip(book.worksheets, load_workbook(path).worksheets, strict=True):
            sheet.reset_dimensions()
            yield (
                sheet.values,
                [((each.min_row - 1, each.min_col - 1), (each.max_row - 1, 0)) for each in whole.merged_cells],
            )


def encoding_of(content: bytes) -> str:
    import chardet

    # To the end, since a sheet's only accent can be in its last row.
    found = chardet.detect(content, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(content) + 1)
    return (found["encoding"] or "utf-8").lower().replace("ascii", "utf-8")


def _text(path: Path) -> Iterator[Rows | EvaeError]:
    content = path.read_bytes()
    if not (encoding := encoding_of(content)).startswith("utf"):
        log.warning(f'{path} does not say how its text is encoded, and was read as {encoding}. Prefer "CSV UTF-8".')
    text = content.decode(encoding, errors="replace")
    lines = [*io.StringIO(text, newline=""), "\n"]  # A quote that opens on the last line then spans two.
    for delimiter in [each for each in DELIMITERS if each in text] or ",":
        reader, rows, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), {}, 0
        try:
            for row in reader:
                if reader.line_num > start + 1:  # Leniency would let an open quote swallow the rows after it.
                    next(csv.reader(lines[start : reader.line_num], reader.dialect, strict=True))
                if any(map(str.strip, row)):
                    rows[start + 1] = row
                start = reader.line_num
        except csv.Error:
            yield EvaeError(f"a quotation mark opens on line {start + 1} and is not closed.")
        else:
            yield rows
