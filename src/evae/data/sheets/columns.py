"""Where a sheet's header is, and which column means what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evae.data.names import folded
from evae.data.sheets import id_column, split_column, targets
from evae.data.sheets.matching import Names
from evae.data.sheets.tables import WORKBOOKS, Rows, Table, read_tables, title_key
from evae.data.targets import PICKED
from evae.errors import EvaeError, some

_NUMBERED = r"(id|ids|no|nr|num|number|code|name|key)"
_PATIENT = re.compile(
    rf"(patient|pat|pt|subject|subj|participant|person){_NUMBERED}?|(sub|case|lesion){_NUMBERED}|pid|mrn"
)
_NO_GROUP = {"n/a", "na", "nan", "none", "null", "unknown", "?", "-"}
_HEADER_WITHIN = 50  # Rows.


@dataclass(frozen=True)
class Wanted:
    """The columns that the user named."""

    id: str | None = None
    labels: tuple[str, ...] = ()
    group: str | None = None
    task: str = "auto"
    blanks_negative: bool = False
    optional: bool = False  # Whether a sheet may lack them.


@dataclass(frozen=True)
class Columns:
    """One entry for each row of the sheet that is not empty."""

    lines: list[int]
    ids: list[str] | None
    names: Names | None  # What the ids name, if anything.
    labels: list[str] | None
    groups: dict[str, list[str]]  # By the column's title.
    splits: list[str] | None
    title: str  # Of the labels,
    task: str | None  # and what they call for, unless there are none.
    others: dict[str, list[str]] = field(compare=False)
    notes: list[str] = field(compare=False)
    table: Table = field(compare=False)
    id_position: int | None = field(compare=False)
    label_positions: list[int] = field(compare=False)
    flagged: bool = field(compare=False)  # Whether those are columns of 0 and 1.


def read_columns(path: Path, wanted: Wanted, ways: Sequence[Names]) -> Columns:
    found, errors = [], []
    for rows in read_tables(path):
        try:
            if isinstance(rows, EvaeError):
                raise rows
            if table := _with_header(rows, wanted, ways):
                found.append(_columns(table, wanted, ways))
        except EvaeError as error:
            errors.append(error)
    with_ids = [columns for columns in found if columns.names] or [columns for columns in found if columns.ids]
    if errors and not with_ids:
        raise EvaeError(f"In {path}, {errors[0]}")
    found = with_ids or found
    if path.suffix.lower() not in WORKBOOKS:  # Split at its decimal commas, a sheet has no header, and digits for ids.
        found = [columns for columns in found if columns.table.line] or found
    if not found:
        raise EvaeError(f"{path} has no table of labels. It needs a header row such as `file,label`.")
    if any(columns != found[0] for columns in found):
        raise EvaeError(f"{path} holds {len(found)} tables of labels. Put the labels on one sheet.")
    return found[0]


def _with_header(rows: Rows, wanted: Wanted, ways: Sequence[Names]) -> Table | None:
    given = {title_key(name) for name in (wanted.id, *wanted.labels, wanted.group) if name}
    width = max(map(len, rows.values()), default=0)
    header, start, best = None, 0, 0
    for line, row in list(rows.items())[:_HEADER_WITHIN]:
        keys = [title_key(cell) for cell in row if cell.strip()]
        roles = [any(map(pattern.fullmatch, keys)) for pattern in (id_column.ID_TITLE, targets.TITLE)]
        if len(keys) < min(2, width):  # A title.
            continue
        score = sum(roles) + len(given.intersection(keys))
        names_images = not score and any(names.matcher.match(cell).names for names in ways[:2] for cell in row)
        score += not names_images and not best and any(map(_PATIENT.fullmatch, keys))
        if names_images:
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
    below = {line: row for line, row in rows.items() if line > start and row != header}
    return Table(header, below, next((line for line, row in rows.items() if row is header), 0))


def _columns(table: Table, wanted: Wanted, ways: Sequence[Names]) -> Columns:
    id, group, *given = (table.named(name, wanted.optional) for name in (wanted.id, wanted.group, *wanted.labels))
    asked = [position for position in dict.fromkeys(given) if position is not None]
    used = [p for p in range(len(table.header)) if any(map(str.strip, table.cells(p))) or not table.rows]
    labels = asked or [p for p in table.like(targets.TITLE) if p != group]
    split, notes = split_column.choose(table, [p for p in used if p not in (id, *labels)])
    patients = [p for p in table.like(_PATIENT) if p in used and p not in labels]
    groups = [group] if group is not None else patients if wanted.group is None else []
    candidates = [id] if id is not None else [p for p in used if p not in (*labels, split)]
    titled = [p for p in candidates if p == id or p in table.like(id_column.ID_TITLE)]
    if ways[0].root is None:  # Runs and patients are numbered as an array's rows are, and never name them.
        candidates = [p for p in candidates if p in titled or p not in (*patients, group)]
    else:
        titled += [p for p in candidates if p in (*patients, group) and p not in titled]
    id, names = id_column.choose(table, candidates, titled, ways) if table.rows else (next(iter(titled), None), None)
    spoken_for = (id, split, *groups, *titled, *patients)
    labels = labels or [p for p in used if p not in spoken_for and table.header[p].strip() not in ("", PICKED)]
    if len(labels) > 1 and not asked:
        flags = [p for p in labels if targets.is_flags(table, p)]
        if flags != labels and not (flags and wanted.task == "multilabel"):
            raise table.ask("label", labels)
        labels = flags
    if not labels and not groups and split is None:
        raise EvaeError(f"there is no column of labels, only: {some(table.header)}.")
    for line, row in table.rows.items():
        if any(cell.strip() for cell in row[len(table.header) :]):
            raise EvaeError(f"line {line} has more cells than the header. Put quotes around a name with a comma.")
    named = {table.header[p]: _group_names(table.cells(p)) for p in groups}
    if group is None:
        named = {title: cells for title, cells in named.items() if len(set(cells) - {""}) > 1}
        notes += [f"The column {title!r} is taken as the group. Name another with --group." for title in named]
    ids, splits = (None if p is None else table.cells(p) for p in (id, split))
    texts, task, title = None, None, table.header[labels[0]] if labels else ""
    flagged = len(labels) > 1 or (wanted.task == "multilabel" and any(targets.is_a_finding(table, p) for p in labels))
    if labels:
        texts = (
            targets.findings_in(table, labels, wanted.blanks_negative)
            if flagged
            else targets.labels_in(table, labels[0])
        )
        task = targets.task_of(title, texts, flags=flagged) if wanted.task == "auto" else wanted.task
    others = {table.header[p].strip(): table.cells(p) for p in used if p not in (id, split, *labels)}
    positions = table, id, labels, flagged
    return Columns(list(table.rows), ids, names, texts, named, splits, title, task, others, notes, *positions)


def _group_names(cells: list[str]) -> list[str]:
    names = {cell: folded(cell) for cell in set(cells)}
    return ["" if names[cell] in _NO_GROUP else names[cell] for cell in cells]
