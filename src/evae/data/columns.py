"""Where a sheet's header is, and which column means what."""

import re
from dataclasses import dataclass
from pathlib import Path

from evae.data.names import Matcher, folded
from evae.data.splits import SPLIT_NAMES
from evae.data.tables import Table, read_tables
from evae.errors import EvaeError, some

_ID = re.compile(r"(file|image|img|scan|sample|volume|picture|photo)s?(file)?(name|path|id|index)?|path|id|index|row")
_LABEL = re.compile(r"(label|class|diagnosis|category|target|finding|dx)(s|es)?(name|label|id)?")
_SPLIT = re.compile("split|set|subset|partition")
_FORMULA_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
_HEADER_WITHIN = 50  # Rows.
_TRIED_IDS = 200


@dataclass(frozen=True)
class Wanted:
    """The columns that the user named."""

    id: str | None = None
    label: str | None = None
    group: str | None = None
    optional: bool = False  # Whether a sheet may lack them.


@dataclass(frozen=True)
class Columns:
    """One entry for each row of the sheet that is not empty."""

    lines: list[int]
    ids: list[str] | None
    labels: list[str] | None
    groups: list[str] | None
    splits: list[str] | None


@dataclass(frozen=True)
class _Table:
    header: list[str]
    rows: dict[int, list[str]]  # By line number.

    def column(self, position: int | None) -> list[str] | None:
        return None if position is None else self.cells(position)

    def cells(self, position: int) -> list[str]:
        return [row[position] if position < len(row) else "" for row in self.rows.values()]

    def like(self, pattern: re.Pattern[str]) -> list[int]:
        return [position for position, name in enumerate(self.header) if pattern.fullmatch(_key(name))]

    def named(self, name: str | None, optional: bool) -> int | None:
        if name is None:
            return None
        found = self.like(re.compile(re.escape(_key(name))))
        if optional and not found:
            return None
        if len(found) != 1:
            raise EvaeError(f"{len(found) or 'no'} columns are called {name!r}. It has: {some(self.header, 20)}.")
        return found[0]

    def ask(self, role: str, positions: list[int]) -> EvaeError:
        names = some((repr(self.header[position]) for position in positions), 20)
        return EvaeError(f"which column holds the {role}s? Name one of {names} with --{role}-column.")


def read_columns(path: Path, wanted: Wanted, matcher: Matcher) -> Columns:
    tables = [table for raw in read_tables(path) if (table := _with_header(raw, wanted, matcher))]
    if not tables:
        raise EvaeError(f"{path} has no table of labels. It needs a header row such as `file,label`.")
    found, errors = [], []
    for table in tables:
        try:
            found.append(_columns(table, wanted, matcher))
        except EvaeError as error:
            errors.append(error)
    with_ids = [columns for columns in found if columns.ids]
    if errors and not with_ids:
        raise EvaeError(f"In {path}, {errors[0]}")
    found = with_ids or found
    if any(columns != found[0] for columns in found):
        raise EvaeError(f"{path} holds {len(found)} tables of labels. Put the labels on one sheet.")
    return found[0]


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", folded(name))


def _with_header(raw: Table, wanted: Wanted, matcher: Matcher) -> _Table | None:
    rows = {line: row for line, row in enumerate(raw, start=1) if any(cell.strip() for cell in row)}
    given = {_key(name) for name in (wanted.id, wanted.label, wanted.group) if name}
    width = max(map(len, rows.values()), default=0)
    header, start, best = None, 0, 0
    for line, row in list(rows.items())[:_HEADER_WITHIN]:
        keys = [_key(cell) for cell in row if cell.strip()]
        roles = [any(map(pattern.fullmatch, keys)) for pattern in (_ID, _LABEL)]
        score = sum(roles) + len(given.intersection(keys))
        if len(keys) < min(2, width):  # A title.
            continue
        if not score and any(matcher.candidates(cell) for cell in row if cell.strip()):
            if best:
                break
            # The labels begin here, under a header in words that are not known, or under none.
            header, start = header or [f"column {position + 1}" for position in range(len(row))], line - 1
            break
        if score > best or not best:
            header, start, best = row, line, score
        if all(roles):
            break
    else:
        header = header if best else None
    if header is None:
        return None
    return _Table(header, {line: row for line, row in rows.items() if line > start and row != header})


def _columns(table: _Table, wanted: Wanted, matcher: Matcher) -> Columns:
    id, label, group = (table.named(name, wanted.optional) for name in (wanted.id, wanted.label, wanted.group))
    used = [position for position in range(len(table.header)) if any(map(str.strip, table.cells(position)))]
    split = _split_column(table)
    labels = [label] if label is not None else [p for p in table.like(_LABEL) if p != group]
    if id is None:
        id = _id_column(table, [p for p in used if p not in (*labels, split)], group, matcher)
    labels = labels or [p for p in used if p not in (id, group, split) and table.header[p].strip()]
    if len(labels) > 1:
        raise table.ask("label", labels)
    if not labels and group is None and split is None:
        raise EvaeError(f"there is no column of labels, only: {some(table.header)}.")
    for line, row in table.rows.items():
        if any(cell.strip() for cell in row[len(table.header) :]):
            raise EvaeError(f"line {line} has more cells than the header. Put quotes around a name with a comma.")
    for line, cell in zip(table.rows, table.cells(labels[0]) if labels else (), strict=False):
        if "\n" in cell.strip() and re.search(r"[,;\t]", cell):
            raise EvaeError(f"the label on line {line} runs over several rows. Look for a quotation mark left open.")
        if _FORMULA_ERROR.fullmatch(cell.strip()):
            raise EvaeError(f"the label on line {line} is the spreadsheet error {cell}. Mend it, or empty the cell.")
    return Columns(list(table.rows), *map(table.column, (id, labels[0] if labels else None, group, split)))


def _split_column(table: _Table) -> int | None:
    for position in table.like(_SPLIT):
        values = {*map(folded, set(table.cells(position)))} - {"", "unlabelled", "unlabeled"}
        if values.intersection(SPLIT_NAMES):
            if unknown := sorted(values.difference(SPLIT_NAMES)):
                raise EvaeError(f"the splits are train, val and test, not {some(map(repr, unknown))}.")
            return position
    return None


def _id_column(table: _Table, positions: list[int], group: int | None, matcher: Matcher) -> int | None:
    """The column whose cells name images. Its title only decides between several that do."""
    step = max(1, len(table.rows) // _TRIED_IDS)
    found = {
        p: [matcher.candidates(cell) if cell.strip() else [] for cell in table.cells(p)[::step]] for p in positions
    }
    distinct = {p: len({id for ids in matches for id in ids[:1]}) for p, matches in found.items()}
    titled = [p for p in table.like(_ID) if p in positions]
    fitting = [p for p in titled if distinct[p]]
    fitting = fitting or [p for p in positions if p != group and 2 * distinct[p] > len(found[p])]
    # A running number fits files called 1.png by chance, where a cell that spells out a file does not.
    fitting = [
        p for p in fitting if any(re.search(r"\.[A-Za-z]|[/\\]", cell) for cell in table.cells(p)[::step])
    ] or fitting
    fitting = [p for p in fitting if all(len(ids) < 2 for ids in found[p])] or fitting
    if any(found[p] != found[fitting[0]] for p in fitting):
        raise table.ask("id", fitting)
    return next(iter(fitting or titled), None)
