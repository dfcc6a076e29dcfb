"""A sheet's cells as text."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from evae.data import limits
from evae.errors import EvaeError
from evae.progress import log

Table = list[list[str]]
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_tables(path: Path) -> Iterator[Table]:
    """Each sheet of a workbook, or a text file split at each delimiter that it might use."""
    if not path.is_file():
        raise EvaeError(f"There is no label sheet at {path}.")
    limits.check(path.stat().st_size, limits.SHEET_BYTES, f"The size of {path} in bytes")
    return _workbook(path) if path.suffix.lower() in _WORKBOOKS else _text(path)


def _workbook(path: Path) -> Iterator[Table]:
    import python_calamine

    try:
        with python_calamine.load_workbook(path) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
                rows = sheet.to_python(skip_empty_area=False)
                for (top, left), (bottom, _) in (
                    sheet.merged_cell_ranges or ()
                ):  # One label or patient for several rows.
                    for row in rows[top : bottom + 1]:
                        row[left : left + 1] = rows[top][left : left + 1]
                yield [[str(cell).removesuffix(".0" * isinstance(cell, float)) for cell in row] for row in rows]
    except python_calamine.CalamineError as error:
        raise EvaeError(f"Cannot read {path} as a workbook ({error}). Save it again, as XLSX or CSV.") from error


def _text(path: Path) -> Iterator[Table]:
    import chardet

    content = path.read_bytes()
    # To the end, since a sheet's only accent can be in its last row.
    found = chardet.detect(content, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(content) + 1)
    encoding = found["encoding"] or "utf-8"
    if not encoding.lower().startswith(("ascii", "utf")):
        log.warning(f'{path} does not say how its text is encoded, and was read as {encoding}. Prefer "CSV UTF-8".')
    text = content.decode(encoding, errors="replace")
    for delimiter in [each for each in ",;\t|" if each in text] or ",":
        try:
            yield list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise EvaeError(f"Cannot read {path}: {error}. Look for a quotation mark left open.") from error
