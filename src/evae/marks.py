"""The words in a file's metadata that say that evae wrote it, and as which kind of output."""

import gzip
import zlib
from pathlib import Path

REPORT = "a report"
_START = "Written by evae as "
SAMPLES, INTERPOLATION, COUNTERFACTUAL = _SYNTHETIC = "samples", "an interpolation", "a counterfactual"
_WITHIN = 2**14  # Bytes of either end.


def mark(kind: str) -> str:
    return _recognised(kind) + " Synthetic, not a real case." * (kind in _SYNTHETIC)


def _recognised(kind: str) -> str:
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
    except OSError, EOFError, zlib.error:
        return False
    return _recognised(kind).encode() in ends
