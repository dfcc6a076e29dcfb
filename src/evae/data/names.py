"""When two pieces of text mean the same class, group or file."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from evae.data import formats
from evae.data.dataset import positions
from evae.errors import EvaeError, some

_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(\.[0-9]{0,30}([eE][+-][0-9]{1,2})?|,0{1,2})?")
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


def classes_from_text(texts: Sequence[str]) -> tuple[np.ndarray, list[str], list[str]]:
    """Labels, class names and notes. Empty text is unlabelled, and a class takes its commonest spelling."""
    spellings = defaultdict(list)
    for text, _ in sorted(Counter(texts).items(), key=lambda pair: (-pair[1], pair[0])):
        if tidy(text):
            spellings[folded(text)].append(text)
    names = {key: key if as_number(key) is not None else tidy(found[0]) for key, found in spellings.items()}
    classes = sorted(names.values(), key=lambda name: (as_number(name) is None, as_number(name) or 0, name))
    notes = [
        f"{some(map(repr, found))} are read as one class, {names[key]!r}."
        for key, found in spellings.items()
        if len(found) > 1
    ]
    name_of = {text: names[key] for key, found in spellings.items() for text in found}
    return positions([name_of.get(text) for text in texts], classes), classes, notes


Parts = tuple[str, ...]


def _exact(path: str) -> Parts:
    return tuple(part for part in path.replace("\\", "/").split("/") if part not in ("", "."))


def _any_case(path: str) -> Parts:
    return _exact(tidy(path).casefold())


def _no_suffix(path: str) -> Parts:
    *folders, name = _any_case(path) or ("",)
    for suffix in (".gz", *formats.SUFFIXES) if "." in name else ():
        name = name.removesuffix(suffix)
    return (*folders, name.strip())


def _no_zeros(path: str) -> Parts:
    return tuple(map(folded, _no_suffix(path)))


class Matcher:
    """Finds the id that a sheet's cell means, from the strictest reading to the loosest."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = dict.fromkeys(ids)
        self._indexes: dict[Callable[[str], Parts], tuple[dict[Parts, list[str]], dict[Parts, list[str]]]] = {}

    def candidates(self, text: str) -> list[str]:
        if text in self.ids:
            return [text]
        for reading in (_exact, _any_case, _no_suffix, _no_zeros):
            (whole, endings), parts = self._index(reading), reading(text)
            if found := whole.get(parts) or endings.get(parts):
                return found
            for start in range(1, len(parts)):  # The cell's path begins above the data's folder.
                if parts[start:] in whole:
                    return whole[parts[start:]]
        return []

    def find(self, text: str) -> str | None:
        found = self.candidates(text)
        if len(found) > 1:
            raise EvaeError(f"{text!r} could mean {some(found, 3)}. Write its folder and extension too.")
        return found[0] if found else None

    def _index(self, reading: Callable[[str], Parts]) -> tuple[dict[Parts, list[str]], dict[Parts, list[str]]]:
        if reading not in self._indexes:
            whole, endings = self._indexes[reading] = defaultdict(list), defaultdict(list)
            for id in self.ids:
                parts = reading(id)
                whole[parts].append(id)
                for start in range(1, len(parts)):
                    endings[parts[start:]].append(id)
        return self._indexes[reading]
