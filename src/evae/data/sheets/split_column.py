"""Which column of a sheet says what is held out."""

import re
from collections.abc import Sequence

from evae.data.names import folded
from evae.data.sheets.tables import Table, title_key
from evae.data.splits import split_named
from evae.errors import EvaeError, some

_TITLE = re.compile(r".*(split|partition).*|(train(ing)?(val(id(ation)?)?)?(or)?test)(set)?")
_LOOSE_TITLE = re.compile(r"(sub|data)?set|fold")
_FLAG_TITLE = re.compile(r"(is|in|for)?(train(ing)?|test(ing)?|val(id(ation)?)?|h[oe]ldout)(set|data|flag)?")
_FLAGS = {"0", "1", "true", "false", "yes", "no", "y", "n", "x"}
_UNSTATED = {"", "unlabelled", "unlabeled", "n/a", "na", "nan", "none"}
_MOST_VALUES = 12


def choose(table: Table, columns: Sequence[int]) -> tuple[int | None, list[str]]:
    """Of these columns, by its values or its title; and notes on those that looked like one and are not."""
    found, doubts, notes = [], [], []
    for column in columns:
        title, distinct = title_key(table.header[column]), set(table.cells(column))
        titled, loosely = bool(_TITLE.fullmatch(title)), bool(_LOOSE_TITLE.fullmatch(title))
        if len(distinct) > _MOST_VALUES and not titled:
            continue
        values = {*map(folded, distinct)} - _UNSTATED
        splits = {split for value in values if (split := split_named(value))}
        unknown = sorted(value for value in values if not split_named(value))
        if splits and not unknown and (titled or loosely or splits != {"val"}):
            found.append(column)
        elif splits and (titled or loosely or len(splits) > 1):
            doubts.append((column, f"the splits are train, val and test, not {some(map(repr, unknown))}."))
        elif values and (titled or (values <= _FLAGS and (loosely or _FLAG_TITLE.fullmatch(title)))):
            question = f"which rows are test images? The column {table.header[column]!r} has {some(unknown)}."
            doubts.append((column, f"{question} Write train and test in it, or rename it if it is no split."))
        elif values and loosely:
            notes.append(f"The column {table.header[column]!r} does not say train and test, so it is no split.")
    plain = [column for column in found if title_key(table.header[column]) == "split"]
    if doubts and not plain:
        raise EvaeError(doubts[0][1])
    found = plain or found
    if len({tuple(map(split_named, table.cells(column))) for column in found}) > 1 if found[1:] else False:
        names = some(repr(table.header[column]) for column in found)
        raise EvaeError(f"the columns {names} give different splits. Call the one to use `split`.")
    return next(iter(found), None), notes
