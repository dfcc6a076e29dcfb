"""When two pieces of text mean the same class or group."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from evae.data.targets import positions
from evae.errors import some

_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(\.[0-9]{0,30}([eE][+-][0-9]{1,2})?|,0{1,2})?")
_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\u2060\ufeff"))
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def tidy(text: str) -> str:
    """Without stray spaces, and without the apostrophe that keeps a spreadsheet from running it."""
    text = " ".join(unicodedata.normalize("NFC", text.translate(_INVISIBLE)).split())
    return text[1:] if text.startswith("'") and text[1:].startswith(FORMULA_STARTS) else text


def as_number(text: str) -> Decimal | None:
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def folded(text: str) -> str:
    """Equal for `Tumor` and `tumor `, and for `1`, `01` and `1.0`."""
    text = tidy(text).translate(_FULL_WIDTH)
    number = as_number(text)
    if number is None:
        return text.casefold()
    return str(int(number)) if number == int(number) else f"{number:f}".rstrip("0")


def counterparts(names: Sequence[object], among: Sequence[object]) -> list[int | None]:
    """Each class's position among others. A sheet may spell it differently."""
    position = {key: row for spelling in (folded, str) for row, key in enumerate(map(spelling, map(str, among)))}
    return [position.get(str(name), position.get(folded(str(name)))) for name in names]


def words(name: str) -> list[str]:
    """In lower case: `labelsTr_01` has labels, tr and 01."""
    return [word.lower() for word in _WORD.findall(name)]


def file_of(id: str) -> str:
    """The file that a sample came from: `scan.nii#3` is the fourth volume or slice of `scan.nii`."""
    file, mark, number = id.rpartition("#")
    return file if mark and number.isdigit() else id


def classes_from_text(texts: Sequence[str]) -> tuple[np.ndarray, list[str], list[str]]:
    """Labels, class names and notes. Empty text is unlabelled.

    A class takes its commonest spelling, or a number its shortest.
    """
    spellings = defaultdict(list)
    for text, _ in sorted(Counter(texts).items(), key=lambda pair: (-pair[1], pair[0])):
        if tidy(text):
            spellings[folded(text)].append(text)
    names = {key: tidy(found[0] if as_number(key) is None else min(found, key=len)) for key, found in spellings.items()}
    if all(
        name in (key, f"{key}.0", f"{key},0") and "." not in key
        for key, name in names.items()
        if as_number(key) is not None
    ):
        names |= {key: key for key in names if as_number(key) is not None}  # As pandas writes a column with gaps.
    classes = sorted(names.values(), key=lambda name: (as_number(name) is None, as_number(name) or 0, name))
    merged = {key: some(map(repr, found)) for key, found in spellings.items() if len(found) > 1}
    notes = [f"{texts} are read as one class, {names[key]!r}." for key, texts in merged.items()]
    name_of = {text: names[key] for key, found in spellings.items() for text in found}
    return positions([name_of.get(text) for text in texts], classes), classes, notes
