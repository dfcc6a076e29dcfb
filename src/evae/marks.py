"""The words in a file's metadata that say that evae wrote it, and as which kind of output."""

import gzip
import zlib
from pathlib import Path

REPORT = "a report"
_START = "Written by evae as "
_WITHIN = 2**14  # Bytes of either end.


def mark(kind: str) -> str:
    return "Made by evae " if kind == REPORT else f"{_START}{kind}."  # A report says so in its footer.


def is_mark(text: str | bytes | None) -> bool:
    return text is not None and (text.decode("latin-1") if isinstance(text, bytes) else text).startswith(_START)


def has_mark(path: Path, kind: str) -> bool:
    zipped = path.suffix.lower() == ".gz"
    try:
        with gzip.open(path) if zipped else path.open("rb") as file:
            ends = file.read(_WITHIN)
            if not zipped:
                file.seek(max(0, path.stat().st_size - _WITHIN))
                ends += file.read()
    except (OSError, EOFError, zlib.error):
        return False
    return mark(kind).encode() in ends
