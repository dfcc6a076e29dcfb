"""A column's cells as labels, and the refusal of those that are not one class for each image."""

import re
from collections.abc import Sequence

from evae.data.names import as_number, folded
from evae.data.sheets.tables import Table
from evae.errors import EvaeError

TITLE = re.compile(r"(label|class|diagnosis|category|target|finding|dx)(s|es)?(name|label|id)?s?")
_CLASS_TITLE = re.compile(r"(label|class|category|diagnosis|dx|code|icd).*")
_UNKNOWN = re.compile(r"n/a|n\.a\.|\?+|(un|not[ _]?|no[ _]?)label(l?ed)?|nan|<na>|null")
_FORMULA_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+")
_MOST_NUMBERS = 20


def labels_in(table: Table, column: int) -> list[str]:
    """Empty for an unlabelled image."""
    cells = table.cells(column)
    distinct = {cell: folded(cell) for cell in set(cells)}
    for line, cell in zip(table.rows, cells, strict=True):
        if "\n" in cell.strip() and re.search(r"[,;\t]", cell):
            raise EvaeError(f"the label on line {line} runs over several rows. Look for a quotation mark left open.")
        if "#" in cell and _FORMULA_ERROR.fullmatch(cell.strip()):
            raise EvaeError(f"the label on line {line} is the spreadsheet error {cell}. Mend it, or empty the cell.")
    known = {cell: key for cell, key in distinct.items() if key and not _UNKNOWN.fullmatch(key)}
    labels = [cell if cell in known else "" for cell in cells]
    _check_classes(table.header[column], set(known.values()), sum(map(bool, labels)))
    return labels


def _check_classes(title: str, values: set[str], count: int) -> None:
    lists = [parts for value in values if len(parts := [*map(str.strip, re.split("[|;]", value))]) > 1]
    named = [part for parts in lists for part in parts if part]
    if values.intersection(named) or len(set(named)) < len(named):
        raise EvaeError(
            f"the column {title!r} lists several findings for one image, as in {'|'.join(min(lists))!r}, and evae "
            "learns one class for each. Make a column for one finding, and name it with --label-column."
        )
    numbers = [as_number(value.replace(",", ".") if _DECIMAL_COMMA.fullmatch(value) else value) for value in values]
    if None in numbers or len(values) < 5:
        return
    fractions, seldom = any(number % 1 for number in numbers if number), 2 * len(values) > count
    coded = bool(_CLASS_TITLE.fullmatch(folded(title)))
    if (fractions and seldom) or (not coded and (len(values) > _MOST_NUMBERS or (seldom and len(values) > 10))):
        raise EvaeError(
            f"the column {title!r} holds {len(values):,} different numbers, and evae learns classes, not regression. "
            "Sort them into a few ranges; or, if they are the codes of classes, call the column `class`."
        )


def check_not_one_hot(table: Table, columns: Sequence[int]) -> None:
    flags = [column for column in columns if {*map(folded, set(table.cells(column)))} <= {"0", "1", "-1", ""}]
    if len(flags) == len(columns):
        raise EvaeError(
            f"{len(flags)} columns hold 0 and 1, as one-hot labels or several findings do, and evae reads one column "
            f"of classes. Add one that names each image's class, or choose one such as {table.header[flags[0]]!r} with "
            "--label-column."
        )
