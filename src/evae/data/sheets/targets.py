"""A sheet's columns as labels, and which task they call for."""

import re
from collections.abc import Sequence

from evae.data import conversion
from evae.data.names import classes_from_text, folded
from evae.data.sheets.tables import Table
from evae.data.targets import NO_FINDING, Targets
from evae.errors import EvaeError, some

TITLE = re.compile(r"(label|class|diagnosis|category|target|finding|dx)(s|es)?(name|label|id)?s?")
_CLASS_TITLE = re.compile(r"(label|class|category|diagnosis|dx|code|icd).*")
_UNKNOWN = re.compile(r"n/a|n\.a\.|\?+|(un|not[ _]?|no[ _]?)label(l?ed)?|nan|<na>|null")
_FORMULA_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
_FLAGS = {"1": 1, "true": 1, "0": 0, "false": 0, "-1": -1, "": None}
_MOST_NUMBERS = 20


def is_label(cell: str) -> bool:
    key = folded(cell)
    return bool(key) and not _UNKNOWN.fullmatch(key) and not _FORMULA_ERROR.fullmatch(cell.strip())


def labels_in(table: Table, column: int) -> list[str]:
    """Empty for an unlabelled image."""
    cells = table.cells(column)
    for line, cell in zip(table.rows, cells, strict=True):
        if "\n" in cell.strip() and re.search(r"[,;\t]", cell):
            raise EvaeError(f"the label on line {line} runs over several rows. Look for a quotation mark left open.")
        if "#" in cell and _FORMULA_ERROR.fullmatch(cell.strip()):
            raise EvaeError(f"the label on line {line} is the spreadsheet error {cell}. Mend it, or empty the cell.")
    known = {*filter(is_label, set(cells))}
    return [cell if cell in known else "" for cell in cells]


def is_flags(table: Table, column: int) -> bool:
    return {*map(folded, set(labels_in(table, column)))} <= set(_FLAGS)


def is_a_finding(table: Table, column: int) -> bool:
    """Rather than a column of their names, which an empty one called `label` is."""
    return is_flags(table, column) and (any(labels_in(table, column)) or column not in table.like(TITLE))


def findings_in(table: Table, columns: Sequence[int], blanks_negative: bool) -> list[str]:
    """Columns of 0 and 1, as the text that one column would have."""
    if others := [table.header[column] for column in columns if not is_flags(table, column)]:
        raise EvaeError(f"several columns of labels must each hold 0 and 1, but {some(map(repr, others))} does not.")
    names = [re.sub("[|;]", "/", table.header[column].strip()) for column in columns]
    rows, texts = [*zip(*(labels_in(table, column) for column in columns), strict=True)], {}
    for cells in set(rows):
        flags = dict(zip(names, (_FLAGS[folded(cell)] for cell in cells), strict=True))
        none = any(flag == 1 for name, flag in flags.items() if conversion.is_no_finding(name))
        blank = 0 if blanks_negative or none else -1
        stated = {name: blank if flag is None else flag for name, flag in flags.items()}
        stated = {name: flag for name, flag in stated.items() if not conversion.is_no_finding(name)}
        parts = [conversion.UNKNOWN_MARK * (flag < 0) + name for name, flag in stated.items() if flag]
        texts[cells] = ("|".join(parts) or NO_FINDING) if max(stated.values(), default=-1) >= 0 else ""
    return [texts[cells] for cells in rows]


def task_of(title: str, cells: list[str], *, flags: bool) -> str:
    """Where a sheet's labels leave it open, that is an error."""
    values, count = {*map(folded, set(cells))} - {""}, sum(map(bool, cells))
    if flags:
        one_hot = not any("|" in cell or conversion.UNKNOWN_MARK in cell or cell == NO_FINDING for cell in set(cells))
        return "multiclass" if one_hot else "multilabel"
    named = [part for value in values if len(parts := conversion.parts_of(value)) > 1 for part in parts]
    if values.intersection(named) or len(set(named)) < len(named) or (named and folded(NO_FINDING) in values):
        return "multilabel"
    numbers = [*map(conversion.number_in, values)]
    words = [value for value, number in zip(values, numbers, strict=True) if number is None]
    if len(values) < 5 or 10 * len(words) > len(values):
        return "multiclass"
    fractions, seldom = any(number % 1 for number in numbers if number), 2 * len(values) > count
    many = not _CLASS_TITLE.fullmatch(folded(title)) and (len(values) > _MOST_NUMBERS or (seldom and len(values) > 10))
    if fractions and (seldom or many):
        return "regression"
    if many:
        raise EvaeError(
            f"the column {title!r} holds {len(values):,} different numbers. Are they measurements, grades or the codes "
            "of classes? Say so with --task regression, ordinal or multiclass."
        )
    return "multiclass"


def from_text(texts: list[str], task: str, title: str) -> tuple[Targets, list[str]]:
    """Also returns notes."""
    if task == "multilabel":
        return conversion.findings_from_text(texts), []
    if task == "regression":
        return conversion.numbers_from_text(texts, title.strip() or "value"), []
    if any(conversion.UNKNOWN_MARK in text for text in set(texts)):
        raise EvaeError(f"Some findings are unknown, which does not fit the task {task}.")
    labels, classes, notes = classes_from_text(texts)
    return Targets(labels, classes), notes
