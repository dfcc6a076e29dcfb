"""What the names of folders say of split and class."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection

from evae.data.groups import PATIENT_FOLDER
from evae.data.names import words
from evae.data.splits import SPLIT_NAMES, split_named
from evae.errors import EvaeError, some

_UNLABELLED = {"unlabelled", "unlabeled"}
_CONTAINERS = {"labelled", "labeled", "images", "imgs", "img", "data"}
_DECATHLON = {"imagestr": "train", "imagests": "test"}

Parts = tuple[str, ...]


def splits_of(folders: Collection[str]) -> tuple[dict[str, str], dict[str, Parts]]:
    """Each folder's split, or ''; and the parts of its path that may name something else.

    A name like `test` is a split only beside its counterpart `train`.
    """
    paths = {folder: tuple(unicodedata.normalize("NFC", folder).split("/")) if folder else () for folder in folders}
    nodes = {parts[:end] for parts in paths.values() for end in range(1, len(parts) + 1)}
    splits, found, rests = _split_folders(nodes), {}, {}
    for folder, parts in paths.items():
        steps = [parts[:end] for end in range(1, len(parts) + 1)]
        found[folder] = next((splits[step] for step in steps if step in splits), "")
        rests[folder] = tuple(step[-1] for step in steps if step not in splits and step[-1].lower() not in _CONTAINERS)
    return found, rests


def _split_folders(nodes: set[Parts]) -> dict[Parts, str]:
    children = defaultdict(list)
    for node in nodes:
        children[node[:-1]].append(node[-1])
    splits: dict[Parts, str] = {}
    for parent, names in children.items():
        named = {name: found for name in names if (found := _split_and_rest(name))}
        for train, rest in ((name, rest) for name, (split, rest) in named.items() if split == "train"):
            # Beside a plain `train`, `test2` and `external_test` count too.
            held_out = {name: split for name, (split, its) in named.items() if split != "train" and rest in ((), its)}
            # Alone, `train_station` is a class, and so is a `train` full of images beside `bus` and `ship`.
            others = {*map(str.lower, names)} - {train.lower(), *_UNLABELLED, *_CONTAINERS}
            if held_out or not (rest or (others and (*parent, train) not in children)):
                splits |= {(*parent, name): split for name, split in (held_out | {train: "train"}).items()}
    return splits


def _split_and_rest(name: str) -> tuple[str, Parts] | None:
    """`seg_test` is the test split of `seg`."""
    if split := split_named(name) or _DECATHLON.get(name.lower()):
        return split, ()
    parts = words(name)
    position = next((n for n, word in enumerate(parts) if word in SPLIT_NAMES), None)
    return None if position is None else (SPLIT_NAMES[parts[position]], (*parts[:position], *parts[position + 1 :]))


def classes_of(rests: dict[str, Parts], level: int | None, *, asks: bool) -> tuple[dict[str, str], dict[str, str]]:
    """Each folder's class, and the folders above the class, which are groups. Either may be empty."""
    named = {folder: parts for folder, parts in rests.items() if parts and not _UNLABELLED & {*map(str.lower, parts)}}
    first = next(iter(named.values()), ())
    depth = 0  # Folders that hold everything, such as an unpacked archive's own, are not classes.
    while named and all(len(parts) > depth + 1 and parts[depth] == first[depth] for parts in named.values()):
        depth += 1
    named = {folder: parts[depth:] for folder, parts in named.items()}
    if level is None and asks:
        _check_top_level(named.values())
    if level and not any(len(parts) >= level for parts in named.values()):
        raise EvaeError(f"No image lies {level} folders deep, so --class-level {level} names no class.")
    level = level or 1
    classes = {folder: parts[level - 1] for folder, parts in named.items() if len(parts) >= level}
    if len(classes) > 1 and all(map(PATIENT_FOLDER.fullmatch, classes.values())) and level == 1:
        classes = {}
    above = {folder: "/".join(parts[: level - 1]) for folder, parts in named.items()}
    return defaultdict(str, classes), defaultdict(str, above)


def _check_top_level(paths: Collection[Parts]) -> None:
    """Names that recur inside most top folders look as much like classes as those do."""
    tops = {parts[0] for parts in paths}
    for top in filter(split_named, tops):
        if inner := tops.intersection(parts[1] for parts in paths if parts[0] == top and len(parts) > 1):
            raise EvaeError(
                f"The folder {top} holds classes that also lie beside it: {some(sorted(inner))}. If it is a split, "
                "move the others into a folder called train. If it is a class, say so with --class-level 1."
            )
    for level in range(1, max(map(len, paths), default=0)):
        homes = defaultdict(set)
        for parts in paths:
            if len(parts) > level:
                homes[parts[level]].add(parts[0])
        recurring = sorted(name for name, found in homes.items() if len(found) > 1)
        reached = {top for name in recurring for top in homes[name]}
        numbered = any(letter.isdigit() for name in recurring for letter in name)
        like_classes = len(homes) > 1 and (len(homes) <= len(tops) or not numbered)
        if like_classes and 2 * len(recurring) >= len(homes) and 2 * len(reached) > len(tops):
            raise EvaeError(
                f"Which folders name the classes? Give --class-level 1 for {some(sorted(tops), 3)}, "
                f"or --class-level {level + 1} for {some(recurring, 3)}."
            )
