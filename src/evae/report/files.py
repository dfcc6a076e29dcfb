"""Writing results so that a failure never leaves half a file, and a user's text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from evae.data.names import FORMULA_STARTS, as_number
from evae.run import write_atomically


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(cell, header))
    writer.writerows(map(cell, row) for row in rows)
    write(path, text.getvalue().encode(errors="surrogateescape"))


def cell(value: object) -> object:
    """An apostrophe stops a spreadsheet from running a name as a formula. The sheet reader takes it off again."""
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS) and as_number(value) is None:
        return "'" + value
    return value
