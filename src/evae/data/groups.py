"""Which images belong to one patient or scan, from every source that says so."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from evae.data import splits
from evae.data.dataset import Dataset
from evae.data.names import folded, words

_PATIENT = r"(?:sub|subj|subject|pat|patient|participant)[-_ ]?(?:id[-_ ]?)?[a-z]{0,4}\d+"
PATIENT_FOLDER = re.compile(rf"{_PATIENT}\w*|case[-_ ]?\d+", re.IGNORECASE)
_IN_A_PATH = re.compile(rf"(?:^|/)({_PATIENT}|(?:p|case[-_ ]?)\d+(?=/))", re.IGNORECASE | re.MULTILINE)
_MOSTLY = 0.9
_FEWEST_FOLDERS = 5  # Fewer are more likely sites or batches than patients.


def joined(*sources: np.ndarray | None) -> np.ndarray | None:
    """Images that share a name in any source share a group, which is named by the first source that names it."""
    given = [source for source in sources if source is not None and (source != "").any()]
    if len(given) < 2:
        return given[0] if given else None
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, starts, ends = len(given[0]), [], []
    for source in given:
        _, first, members = np.unique(source, return_index=True, return_inverse=True)
        starts.append(np.flatnonzero(source != ""))
        ends.append(first[members[starts[-1]]])
    edges = np.concatenate(starts), np.concatenate(ends)
    graph = coo_array((np.ones(len(edges[0]), bool), edges), (count, count))
    component = connected_components(graph, directed=False)[1]
    names = np.full(count, "", object)
    for source, rows in reversed([*zip(given, starts, strict=True)]):
        names[component[rows]] = source[rows]
    return np.asarray(names[component].astype(str))


def from_paths(data: Dataset, named: np.ndarray | None, listed: np.ndarray | None) -> Dataset:
    """Adds the groups and splits that paths imply. `named` is a sheet's column of groups, and `listed` its images."""
    text, found = "\n".join(data.ids), []
    if _IN_A_PATH.search(text):
        names = np.array([f"{match[1].casefold()}/" if (match := _IN_A_PATH.search(id)) else "" for id in data.ids])
        found.append(names if len(set(names.tolist())) > 1 else None)
    if named is not None and (named == "").any():
        found.append(_by_name_start(data.ids, named))
    folders = None
    for level in _levels(data.ids) if "/" in text else ():
        if listed is not None and data.splits is not None:
            data = replace(data, splits=_splits_of_folders(level, data.splits, listed))
        if folders is None and _are_patients(level, data, named):
            folders = level
    groups = joined(data.groups, *found, folders)
    if groups is not None and (data.groups is None or (groups != data.groups).any()):
        data = data.noting("Images in one patient's folder, or with one patient's name, are a group.")
    return replace(data, groups=groups)


def _levels(ids: list[str]) -> Iterator[np.ndarray]:
    """Each image's folder at one depth, or ''; from the top."""
    homes = [id.rpartition("/")[0] for id in ids]
    position = {home: number for number, home in enumerate(dict.fromkeys(homes))}
    rows, paths = np.array([position[home] for home in homes]), [home.split("/") if home else [] for home in position]
    for depth in range(1, max(map(len, paths)) + 1):
        own = [len(parts) >= depth and not parts[depth - 1].lower().startswith("unlabel") for parts in paths]
        yield np.where(own, ["/".join(parts[:depth]) + "/" for parts in paths], "")[rows]


def _contents(folders: np.ndarray, values: np.ndarray, known: np.ndarray) -> dict[str, list[object]]:
    contents = defaultdict(list)
    rows = known & (folders != "")
    for folder, value in zip(folders[rows].tolist(), values[rows].tolist(), strict=True):
        contents[folder].append(value)
    return contents


def _uniform(contents: dict[str, list[object]]) -> bool:
    return sum(len(set(values)) == 1 for values in contents.values()) >= _MOSTLY * len(contents)


def _splits_of_folders(folders: np.ndarray, stated: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """Where a sheet splits whole folders, an image that it leaves out goes with its folder."""
    contents = _contents(folders, np.maximum(1, splits.ranks(stated)), listed)
    if not _uniform(contents) or len({values[0] for values in contents.values()}) < 2:
        return stated
    held_out = {folder: "test" if 3 in values else "val" for folder, values in contents.items() if 1 not in values}
    implied = np.array([held_out.get(folder, "") for folder in folders.tolist()])
    return np.where(listed | (stated != ""), stated, implied)


def _are_patients(folders: np.ndarray, data: Dataset, named: np.ndarray | None) -> bool:
    """Whether the folders agree with a sheet's groups; or, without those, are many and each of one class or split."""
    if named is not None:
        contents = _contents(folders, named, named != "")
        telling = [len(values) > 1 or _names(folder[:-1], str(values[0])) for folder, values in contents.items()]
        return len(contents) > 1 and _uniform(contents) and 2 * sum(telling) > len(contents)
    distinct = set(folders.tolist()) - {""}
    apart = {tuple(part for part in folder.split("/") if not splits.split_named(part)) for folder in distinct}
    if len(apart) < max(_FEWEST_FOLDERS, 2 * len(data.classes)) or not data.classes:
        return False
    if data.groups is not None and not _uniform(
        _contents(folders, data.groups, np.char.startswith(data.groups, "DICOM patient"))
    ):
        return False
    if data.splits is not None and not _uniform(_contents(folders, data.splits, data.splits != "")):
        return False
    return _uniform(_contents(folders, data.targets.strata, data.targets.known))


def _names(text: str, group: str) -> bool:
    """Whether the text ends in the group's name, as `person012` does in 12."""
    ours, theirs = ([*map(folded, words(each))] for each in (text, group))
    return bool(theirs) and ours[-len(theirs) :] == theirs


def _by_name_start(ids: list[str], named: np.ndarray) -> np.ndarray | None:
    """The start of each file's name, if for the listed files that is their group."""
    listed = np.flatnonzero(named != "")
    sample = listed[:: max(1, len(listed) // 100)]

    def start(id: str, count: int) -> str:
        return "_".join(itertools.islice(words(id.rpartition("/")[2]), count))

    for count in range(1, 6):
        if len(sample) and np.mean([_names(start(ids[row], count), named[row]) for row in sample]) >= _MOSTLY:
            return np.array([f"{start(id, count)}*" for id in ids])
    return None
