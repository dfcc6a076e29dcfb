"""Tables as CSV or XLSX files, in which a user's text stays text; and telling evae's own from a user's."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from evae.data.names import FORMULA_STARTS, as_number
from evae.data.sheets.tables import WORKBOOKS, read_tables
from evae.data.targets import NO_FINDING
from evae.errors import EvaeError
from evae.report.files import Output

_WORKBOOK_ROWS = 2**20
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")

Row = Sequence[str]


def cell(value: object) -> object:
    """An apostrophe stops a spreadsheet from running a name as a formula. The sheet reader takes it off again."""
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS) and as_number(value) is None:
        return "'" + value
    return value


def as_csv(header: Row, rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(cell, header))
    writer.writerows(map(cell, row) for row in rows)
    return text.getvalue().encode(errors="surrogateescape")


def write(out: Output, header: Row, rows: Iterable[Sequence[object]]) -> None:
    out.write(_as_workbook(header, rows) if out.suffix == ".xlsx" else as_csv(header, rows))


def _as_workbook(header: Row, rows: Iterable[Sequence[object]]) -> bytes:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = book.create_sheet()

    def typed(value: object) -> object:
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        text = WriteOnlyCell(sheet, _NOT_XML.sub("\ufffd", value))
        text.data_type = "s"  # And never a formula.
        return text

    sheet.append([*map(typed, header)])
    for line, row in enumerate(rows, start=2):
        if line > _WORKBOOK_ROWS:
            raise EvaeError(f"A workbook holds at most {_WORKBOOK_ROWS:,} rows. Write a .csv file instead.")
        sheet.append([*map(typed, row)])
    book.save(content)
    return content.getvalue()


def _is_prediction(header: Row, row: Row) -> bool:
    """Its label still goes with its confidence, or its value with its interval."""
    if row[1].startswith("unreadable: "):
        return True
    if header[1] == "value":
        return math.isclose(
            2 * float(row[1]), float(row[2]) + float(row[3]), abs_tol=1e-5 * max(abs(float(each)) for each in row[2:4])
        )
    label, confidence = row[1].removeprefix("'"), float(row[2])
    chances = {name[2:]: float(value) for name, value in zip(header[4:], row[4:], strict=True) if name.startswith("p_")}
    if confidence in (chances.get(row[1]), chances.get(label)):
        return True
    named = {*label.split("|")} - {NO_FINDING}
    least = min(chance if name in named else 1 - chance for name, chance in chances.items())
    return named <= chances.keys() and abs(sum(chances.values()) - 1) > 1e-6 and abs(least - confidence) < 2e-6


# For each kind of table: its header, and whether a row is as evae wrote it.
_KINDS: dict[str, tuple[str, Callable[[Row, Row], bool]]] = {
    "predictions": (
        r"id\0(label\0confidence\0unsure(\0p_[^\0]*)+|value\0low\0high)(\0images\0first_image)?",
        _is_prediction,
    ),
    "outliers": (r"id\0score\0reason", lambda header, row: True),
    "results": (r"(measure\0value\0low\0high|(class|value)\0.*_high)", lambda header, row: True),
    "embeddings": (r"id(\0z\d+)+", lambda header, row: True),
    "suggestions": (r"id\0label(\0picked)?", lambda header, row: not row[1].strip()),
}


def output(path: Path, kind: str, overwrite: bool) -> Output:
    if path.suffix.lower() in WORKBOOKS and path.suffix.lower() != ".xlsx":
        raise EvaeError(f"Cannot write {path.name!r}. End it in .csv or .xlsx.")
    return Output(path, kind, overwrite, partial(_is_untouched, kind=kind)).check()


def _is_untouched(path: Path, kind: str) -> bool:
    pattern, is_ours = _KINDS[kind]
    try:
        rows = _rows(path)
        header = next(rows, [])
        fits = bool(re.fullmatch(pattern, "\0".join(header)))
        return fits and all(len(row) == len(header) and is_ours(header, row) for row in rows)
    except ValueError, csv.Error:
        return False


def _rows(path: Path) -> Iterator[Row]:
    if path.suffix.lower() == ".xlsx":
        (sheet,) = read_tables(path)
        assert isinstance(sheet, dict)
        yield from sheet.values()
    else:
        with path.open(newline="", encoding="utf-8", errors="surrogateescape") as file:
            yield from csv.reader(file)
