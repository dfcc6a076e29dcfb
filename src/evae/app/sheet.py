"""A user's CSV sheet, in which some cells change and every other row stays as it was typed."""

import csv
import io
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from evae.checkpoint.atomic import write_atomically
from evae.data import conversion
from evae.data.names import counterparts, tidy
from evae.data.sheets.labels import Sheet
from evae.data.sheets.tables import DELIMITERS, encoding_of
from evae.data.targets import PICKED
from evae.errors import EvaeError
from evae.report.spreadsheets import cell

CANNOT_TELL = "?"  # Which the reader takes as unlabelled.


@dataclass(frozen=True)
class Change:
    id: str
    before: str
    after: str
    picked: str = ""


def stamp_of(path: Path) -> tuple[int, ...] | None:
    """Changes whenever the file does."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class EditedSheet:
    """`labels` and `picked` are by image. After a failed `write` it no longer matches the file, and is read again."""

    def __init__(self, sheet: Sheet, ids: set[str], blanks_negative: bool) -> None:
        self.path, self.columns, self.blanks_negative = sheet.path, sheet.columns, blanks_negative
        columns, table = sheet.columns, sheet.columns.table
        if columns.names and columns.names.kind != "files":
            raise EvaeError(
                f"The rows of {self.path} name several images each. Give it first, and then a new sheet to label into."
            )
        content = self.path.read_bytes()
        self.encoding = encoding_of(content)
        lines = [*io.StringIO(content.decode(self.encoding), newline="")]
        self.ending = "\r\n" if lines[0].endswith("\r\n") else "\n"
        line, cells = (table.line, table.header) if table.line else next(iter(table.rows.items()))
        self.delimiter = next(each for each in DELIMITERS if _parsed(lines[line - 1 :], each) == cells)
        self.records = self._records(lines)
        self.header, self.positions = [*table.header], [*columns.label_positions]
        self.lines: dict[str, list[int]] = defaultdict(list)
        self.labels: dict[str, str] = {}
        self.picked: dict[str, str] = {}
        for entry, name in sheet.names.items():
            if len(rows := sheet.rows[name]) == 1:
                id = sheet.ids[rows[0]]
                id = id if id in ids else name  # Within a split, an array's rows are numbers.
                self.lines[id].append(line := columns.lines[entry])
                marked = any(CANNOT_TELL in table.rows[line][each : each + 1] for each in self.positions)
                if text := (columns.labels and tidy_label(columns.labels[entry])) or CANNOT_TELL * marked:
                    self.labels[id] = text
                    self.picked[id] = columns.others[PICKED][entry] if PICKED in columns.others else ""

    def _records(self, lines: list[str]) -> dict[int, str]:
        """The text of each row, by the line on which it starts."""
        reader, records, start = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True), {}, 0
        for _ in reader:
            records[start + 1], start = "".join(lines[start : reader.line_num]), reader.line_num
        last = next(reversed(records))
        records[last] += "" if records[last].endswith(("\n", "\r")) else self.ending
        return records

    @property
    def names(self) -> list[str]:
        """The classes or findings that its columns of 0 and 1 allow, if it has those."""
        titles = [self.header[each].strip() for each in self.positions if self.columns.flagged]
        return [title for title in titles if not conversion.is_no_finding(title)]

    def write(self, changes: list[Change], stamp: tuple[int, ...] | None) -> None:
        """`stamp` is the file's as it was read, or last written."""
        self.positions = self.positions or [self._column("label")]
        picked = self._column(PICKED) if self.columns.table.line else None
        for change in changes:
            cells = dict(zip(self.positions, self._cells(change.after), strict=True))
            if picked is not None and (change.picked or not change.after):
                cells[picked] = change.picked
            if not self.lines[change.id]:
                assert self.columns.id_position is not None
                self.lines[change.id].append(next(reversed(self.records)) + 1)
                cells[self.columns.id_position] = change.id
            for line in self.lines[change.id]:
                self._set(line, cells)
        try:
            content = "".join(self.records.values()).encode(self.encoding)
        except UnicodeEncodeError as error:
            letters = error.object[error.start : error.end]
            raise EvaeError(f'its encoding cannot hold {letters!r}. Save it as "CSV UTF-8".') from None
        if stamp_of(self.path) != stamp:
            raise EvaeError("another program has just changed it. Try again.")
        if not self.path.stat().st_mode & 0o222:
            raise EvaeError("it is read-only.")
        write_atomically(self.path.resolve(), content)

    def _cells(self, label: str) -> list[str]:
        if not self.columns.flagged:
            return [label]
        if label in ("", CANNOT_TELL):
            return ["-1" if self.blanks_negative else label] * len(self.positions)
        titles = [self.header[each] for each in self.positions]
        flags = ["0"] * len(titles)
        for part in conversion.parts_of(label):
            name = part.removeprefix(conversion.UNKNOWN_MARK)
            if conversion.is_no_finding(name):
                flags = [str(int(conversion.is_no_finding(title))) for title in titles]
            elif (position := counterparts([name], titles)[0]) is None:
                raise EvaeError(f"it has a column for each label, and none for {name!r}. Add it there.")
            else:
                flags[position] = "1" if name == part else "-1"
        return flags

    def _column(self, title: str) -> int:
        """Its position, at the end if it is new."""
        if title not in map(str.strip, self.header):
            table, old = self.columns.table, self.header
            self.header = [*old, title]
            for line in (line for line in self.records if line >= table.line):
                if (cells := _parsed([self.records[line]], self.delimiter)) and any(cells):
                    self._set(line, {len(old): title if cells == old else ""})
        return [*map(str.strip, self.header)].index(title)

    def _set(self, line: int, changed: dict[int, str]) -> None:
        cells: list[object] = [*_parsed([self.records.get(line, "")], self.delimiter, trimmed=False)]
        cells += [""] * (len(self.header) - len(cells))
        for position, text in changed.items():
            cells[position] = cell(text)
        row = io.StringIO()
        csv.writer(row, delimiter=self.delimiter, lineterminator=self.ending).writerow(cells)
        self.records[line] = row.getvalue()


def tidy_label(text: str) -> str:
    return conversion.UNKNOWN_MARK.join(map(tidy, text.split(conversion.UNKNOWN_MARK)))


def _parsed(lines: list[str], delimiter: str, trimmed: bool = True) -> list[str]:
    """The first row. Spaces after a delimiter are kept if not `trimmed`, unless a quotation mark follows them."""
    trimmed = trimmed or ' "' in lines[0]
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=trimmed), [])
