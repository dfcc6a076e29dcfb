"""Choosing rows: a data set's own splits, and the few labels of an experiment."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evae.data.dataset import Dataset
from evae.errors import EvaeError, check_choice, some

SPLITS = ("train", "val", "test", "all")
SPLIT_NAMES = {
    "train": "train", "training": "train", "trainval": "train",
    "val": "val", "valid": "val", "validation": "val", "validate": "val", "tune": "val", "tuning": "val",
    "test": "test", "testing": "test", "holdout": "test", "heldout": "test", "eval": "test", "evaluation": "test",
}  # fmt: skip
_CALLED = {"train": "training", "val": "validation"}
_BY_RANK = np.array(["", "train", "val", "test"])  # Where sources disagree, the later one holds.


def split_named(name: str) -> str | None:
    """`Test set` and `hold-out` are both test."""
    key = re.sub(r"[\W_]", "", name.lower())
    key = re.sub(r"(?<=.)(dataset|set|data|split|cohort)$|^(internal|external|public|private)", "", key)
    return SPLIT_NAMES.get(key)


def ranks(splits: np.ndarray) -> np.ndarray:
    return sum(rank * (splits == name) for rank, name in enumerate(_BY_RANK[1:], start=1)) + np.zeros(len(splits), int)


def joined(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """An image that either source holds out is held out."""
    if first is None or second is None:
        return second if first is None else first
    higher = np.maximum(ranks(first), ranks(second))
    return np.asarray(_BY_RANK.take(higher))


def resolved(data: Dataset) -> np.ndarray:
    """The latest split of each image's group."""
    if data.splits is None:
        return np.full(len(data), "train")
    stated = np.maximum(1, ranks(data.splits))
    widened = stated if data.groups is None else _highest(stated, data.groups, data.groups != "")
    return np.asarray(_BY_RANK.take(widened))


def select(data: Dataset, wanted: Sequence[str], ignored: np.ndarray) -> Dataset:
    """The readable images of the first wanted split that exists.

    An image of no stated split takes its group's, or else is `train`. One that shares a group or its pixels with a
    later split is left out of its own.
    """
    for name in wanted:
        check_choice("split", name, SPLITS)
    readable = np.array([id not in data.skipped for id in data.ids]) if data.skipped else np.ones(len(data), bool)
    stated = np.zeros(len(data), int) if data.splits is None else ranks(data.splits)
    of_group = ranks(resolved(data))
    own = np.where(stated > 0, stated, of_group)
    split = next((name for name in wanted if name == "all" or (_BY_RANK[own] == name).any()), None)
    if split is None:
        raise EvaeError(f"The data has no {wanted[0]} split, only: {some(_BY_RANK[np.unique(own)])}. Use split 'all'.")
    chosen = ((_BY_RANK[own] == split) | (split == "all")) & ~ignored
    if split != "all" and own[chosen].max(initial=0) < of_group.max():
        of_copies = _highest(own, data.digests, readable)
        for reason, rank in (
            ("are copies of held-out images", of_copies),
            ("share a group with held-out images", of_group),
        ):
            if len(rows := np.flatnonzero(chosen & (rank > own))):
                chosen[rows] = False
                if not chosen.any():
                    raise EvaeError(
                        f"All {_CALLED[split]} images {reason}. Split the data so that each stays on one side."
                    )
                names = some(data.ids[row] for row in rows)
                data = data.noting(f"Left out {len(rows):,} {_CALLED[split]} images that {reason}: {names}.")
    if split == "train" and of_group.max() > 1:
        data = replace(data, withheld=np.unique(data.digests[(of_group > 1) & readable]))
    skipped = {data.ids[row]: data.skipped[data.ids[row]] for row in np.flatnonzero(chosen & ~readable)}
    listed = [data.ids[row] for row in np.flatnonzero(chosen)] if skipped else None
    data = replace(data, splits=_BY_RANK[of_group])
    return replace(data.take(chosen & readable), skipped=skipped, listed=listed).without_unused_classes()


def _highest(values: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each row that `counts`, the highest value among those with its key."""
    members = np.unique(keys, return_inverse=True)[1]
    highest = np.zeros(len(values), values.dtype)
    np.maximum.at(highest, members[counts], values[counts])
    return np.where(counts, highest[members], values)


def withheld_rows(data: Dataset, digests: np.ndarray) -> np.ndarray:
    """Which images an earlier run held out, known by their `digests`, or belong to the group of one."""
    rows = np.isin(data.digests, digests)
    if data.groups is None or not rows.any():
        return rows
    # A blank slice can be in every scan, and then says nothing of its group.
    pairs = np.unique([data.digests, np.unique(data.groups, return_inverse=True)[1].astype("<u8")], axis=1)
    distinct, counts = np.unique(pairs[0], return_counts=True)
    shared = distinct[counts > 1]
    telling = ~np.isin(data.digests, shared)
    return np.asarray(rows | _highest(rows & telling, data.groups, data.groups != ""))


def keep_labels(data: Dataset, count: int, seed: int) -> Dataset:
    """Hide all but `count` labels. Classes keep their shares, and each keeps at least one label."""
    known, strata = data.targets.known, data.targets.strata
    sizes = np.bincount(strata[known])
    if count > sizes.sum():
        raise EvaeError(f"Cannot keep {count:,} labels: the data has only {sizes.sum():,}.")
    if 0 < count < len(sizes) and data.targets.has_classes:
        raise EvaeError(f"Cannot keep {count} labels of {len(sizes)} classes. Keep at least one for each class.")
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(known))
    rows = rows[np.argsort(strata[rows], kind="stable")]
    rank = np.arange(len(rows)) - np.repeat(sizes.cumsum() - sizes, sizes)
    # Sainte-Laguë apportionment, after one label for every class.
    quotients = (rank + 0.5) / sizes.repeat(sizes)
    priority = np.where(rank == 0, 0, quotients)
    hidden = rows[np.argsort(priority, kind="stable")[count:]]
    return data.with_targets(data.targets.without(hidden).without_unused_names())
