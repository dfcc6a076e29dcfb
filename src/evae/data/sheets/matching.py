"""Which images a sheet's ids mean: files, the folders that hold them, or the start of their names."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from evae.data.io import formats
from evae.data.names import file_of, folded, tidy
from evae.data.splits import split_named
from evae.errors import EvaeError, some

Parts = tuple[str, ...]

_UPLOAD = re.compile(r"(?:^|.*/upload/\d+/)[0-9a-f]{8}-(?=[^/]+$)")  # Label Studio's, before a file's name.
_LOCAL_FILE = re.compile(r".*/local-files/?\?d=")
_BREAK = re.compile(r"[-_ .]")


def _exact(path: str) -> Parts:
    return tuple(part for part in path.replace("\\", "/").split("/") if part not in ("", ".", ".."))


def _any_case(path: str) -> Parts:
    return _exact(tidy(path).casefold())


def _no_suffix(path: str) -> Parts:
    *folders, name = _any_case(path) or ("",)
    return (*folders, formats.without_suffix(name).strip())


def _no_zeros(path: str) -> Parts:
    return tuple(map(folded, _no_suffix(path)))


def _as_uploaded(path: str) -> Parts:
    """Web tools escape a name, or strip it to letters, digits and underscores."""
    return tuple(re.sub(r"[^-\w.]", "", part.replace(" ", "_")) for part in _any_case(unquote(path)))


_SPELLINGS: tuple[tuple[int, Callable[[str], Parts]], ...] = (
    (0, _exact), (0, _any_case), (1, _no_suffix), (2, _no_zeros),
)  # fmt: skip
_UPLOADED = ((1, _as_uploaded),)


@dataclass(frozen=True, slots=True)
class Match:
    names: Sequence[str] = ()  # More than one is ambiguous.
    looseness: int = 0  # 1 without the extension, 2 without leading zeros too.
    parents: int = 0  # How many folders at the end of the data's own path the cell names,
    parts_from_root: bool = False  # and whether it names others above those.


class Matcher:
    """Finds the name that a cell means, from the strictest spelling to the loosest. `root` is the data's folder."""

    def __init__(self, names: Iterable[str], root: Path | None = None) -> None:
        self.names = dict.fromkeys(names)
        self.roots = [] if root is None else [root.absolute(), root.resolve()]
        self._indexes: dict[Callable[[str], Parts], tuple[dict[Parts, list[str]], dict[Parts, list[str]]]] = {}
        self._parents: dict[Parts, int] = {}

    def match(self, text: str) -> Match:
        if text in self.names:
            return Match([text])
        if not text.strip() or not self.names:
            return Match()
        found = self._spelt(text, _SPELLINGS)
        if not found.names and (upload := _UPLOAD.match(text) or _LOCAL_FILE.match(text)):
            found = self._spelt(text[upload.end() :], _UPLOADED)
        return found

    def find(self, text: str) -> str | None:
        return only(text, self.match(text))

    def _spelt(self, text: str, spellings: Iterable[tuple[int, Callable[[str], Parts]]]) -> Match:
        for looseness, spelling in spellings:
            (whole, endings), parts = self._index(spelling), spelling(text)
            if found := whole.get(parts) or endings.get(parts):
                return Match(found, looseness)
            for start in range(1, len(parts)):  # The cell's path may begin above the data's folder.
                if parts[start:] in whole and (depth := self._depth(_exact(text)[:start])):
                    return Match(whole[parts[start:]], looseness, depth, depth < start)
        return Match()

    def _depth(self, above: Parts) -> int:
        """How many of the last of these folders are the data's own; 0 if they lead to another folder."""
        if above not in self._parents:
            self._parents[above] = max((_shared_ending(above, root) for root in self.roots), default=0)
        return self._parents[above]

    def _index(self, spelling: Callable[[str], Parts]) -> tuple[dict[Parts, list[str]], dict[Parts, list[str]]]:
        if spelling not in self._indexes:
            whole, endings = self._indexes[spelling] = defaultdict(list), defaultdict(list)
            for name in self.names:
                parts = spelling(name)
                whole[parts].append(name)
                for start in range(1, len(parts)):
                    endings[parts[start:]].append(name)
        return self._indexes[spelling]


def _shared_ending(above: Parts, root: Path) -> int:
    """The data may have been moved since the sheet was made, but not out of a sibling that is still there."""
    depth = 0
    for theirs, ours in zip(reversed(above), (root, *root.parents), strict=False):
        if folded(theirs) != folded(ours.name):
            sibling = bool(ours.name) and ours.parent.joinpath(*above[-depth - 1 :]).is_dir()
            return 0 if sibling or (split_named(theirs) and split_named(ours.name)) else depth
        depth += 1
    return depth


def only(text: str, match: Match) -> str | None:
    if len(match.names) > 1:
        raise EvaeError(f"{text!r} could mean {some(match.names, 3)}. Write its folder and extension too.")
    return match.names[0] if match.names else None


class Names:
    """One way to name a data set's rows: `kind` is files, folders or starts (of names)."""

    def __init__(
        self, kind: str, ids: Sequence[str], names_of: Callable[[str], Iterable[str]], root: Path | None
    ) -> None:
        self.kind, self.ids, self.names_of, self.root = kind, ids, names_of, root

    @cached_property
    def rows(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, id in enumerate(self.ids):
            for name in self.names_of(id):
                rows[name].append(row)
        return dict(rows)

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.rows, self.root)

    def covered(self, match: Match) -> frozenset[int]:
        return frozenset(row for name in match.names for row in self.rows[name])


def names_of_files(ids: Sequence[str], members: dict[str, list[str]], root: Path) -> list[Names]:
    def files(id: str) -> set[str]:
        return {id, file_of(id), *members.get(id, ())}

    def folders(id: str) -> list[str]:
        path = id if file_of(id).lower().endswith(formats.SUFFIXES) else f"{id}/"  # A series is named by its folder.
        return [path[:end] for end, letter in enumerate(path) if letter == "/"] if "/" in path else []

    def starts(id: str) -> list[str]:
        name = formats.without_suffix(file_of(id).rpartition("/")[2])
        return [name[: found.start()] for found in _BREAK.finditer(name) if found.start()]

    return [Names(each.__name__, ids, each, root) for each in (files, folders, starts)]
