"""A sheet's cells as text."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evae.data import limits
from evae.data.names import folded
from evae.errors import EvaeError, some
from evae.progress import log

Rows = dict[int, list[str]]  # Those that are not empty, by line number.
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: Rows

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
        with python_calamine.load_workbook(path) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
                if sheet.start is None:
                    continue
                rows, margin = {}, [""] * sheet.start[1]
                for line, row in enumerate(
                    sheet.iter_rows(), start=1
                ):  # One at a time: most of a million may be blank.
                    if row.count("") < len(row):
                        rows[line] = margin + [str(cell).removesuffix(".0" * isinstance(cell, float)) for cell in row]
                for (top, left), (bottom, _) in (
                    sheet.merged_cell_ranges or ()
                ):  # One label or patient for several rows.
                    for line in range(top + 2, bottom + 2) if top + 1 in rows else ():
                        if line in rows:
                            rows[line][left : left + 1] = rows[top + 1][left : left + 1]
                yield {line: row for line, row in rows.items() if any(map(str.strip, row))}
    except python_calamine.CalamineError as error:
        raise EvaeError(f"Cannot read {path} as a workbook ({error}). Save it again, as XLSX or CSV.") from error


def _text(path: Path) -> Iterator[Rows | EvaeError]:
    import chardet

    content = path.read_bytes()
    # To the end, since a sheet's only accent can be in its last row.
    found = chardet.detect(content, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(content) + 1)
    encoding = found["encoding"] or "utf-8"
    if not encoding.lower().startswith(("ascii", "utf")):
        log.warning(f'{path} does not say how its text is encoded, and was read as {encoding}. Prefer "CSV UTF-8".')
    text = content.decode(encoding, errors="replace")
    lines = [*io.StringIO(text, newline=""), "\n"]  # A quote that opens on the last line then spans two.
    for delimiter in [each for each in ",;\t|" if each in text] or ",":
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
