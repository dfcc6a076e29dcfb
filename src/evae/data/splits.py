"""Choosing rows: a data set's own splits, and the few labels of an experiment."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evae.data.dataset import UNLABELLED, Dataset
from evae.errors import EvaeError, check_choice, some

SPLITS = ("train", "val", "test", "all")
SPLIT_NAMES = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip


def select(data: Dataset, wanted: Sequence[str], ignored: np.ndarray) -> Dataset:
    """The readable images of the first wanted split that exists. Data without splits is all `train`."""
    splits = np.full(len(data), "train") if data.splits is None else data.splits
    for name in wanted:
        check_choice("split", name, SPLITS)
    split = next((name for name in wanted if name == "all" or (splits == name).any()), None)
    if split is None:
        raise EvaeError(f"The data has no {wanted[0]} split, only: {some(np.unique(splits))}. Use split 'all'.")
    chosen = ((splits == split) | (split == "all")) & ~ignored
    readable = np.array([id not in data.skipped for id in data.ids]) if data.skipped else np.ones(len(data), bool)
    if split == "train" and (splits != split).any():
        data, chosen = _without_leaks(data, chosen, (splits != split) & readable, readable)
    skipped = {data.ids[row]: data.skipped[data.ids[row]] for row in np.flatnonzero(chosen & ~readable)}
    listed = [data.ids[row] for row in np.flatnonzero(chosen)] if skipped else None
    return replace(data.take(chosen & readable), skipped=skipped, listed=listed).without_unused_classes()


def _without_leaks(
    data: Dataset, training: np.ndarray, held_out: np.ndarray, readable: np.ndarray
) -> tuple[Dataset, np.ndarray]:
    digests = data.digests
    leaks = {"are copies of held-out images": np.isin(digests, digests[held_out])}
    if data.groups is not None:
        leaks["share a group with held-out images"] = np.isin(data.groups, data.groups[held_out]) & (data.groups != "")
    for reason, leaking in leaks.items():
        rows = np.flatnonzero(leaking & training & readable)
        training = training.copy()
        training[rows] = False
        if len(rows) and not training.any():
            raise EvaeError(f"All training images {reason}. Split the data so that each stays on one side.")
        if len(rows):
            names = some(data.ids[row] for row in rows)
            data = data.noting(f"Left out {len(rows):,} training images that {reason}: {names}.")
    return data, training


def keep_labels(data: Dataset, count: int, seed: int) -> Dataset:
    """Hide all but `count` labels. Classes keep their shares, and each keeps at least one label."""
    sizes = np.bincount(data.labels[data.labels >= 0], minlength=len(data.classes))
    if count > sizes.sum():
        raise EvaeError(f"Cannot keep {count:,} labels: the data has only {sizes.sum():,}.")
    if 0 < count < len(sizes):
        raise EvaeError(f"Cannot keep {count} labels of {len(sizes)} classes. Keep at least one for each class.")
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(data.labels >= 0))
    rows = rows[np.argsort(data.labels[rows], kind="stable")]
    rank = np.arange(len(rows)) - np.repeat(sizes.cumsum() - sizes, sizes)
    # Sainte-Laguë apportionment, after one label for every class.
    priority = np.where(rank == 0, 0, (rank + 0.5) / sizes[data.labels[rows]])
    kept = rows[np.argsort(priority, kind="stable")[:count]]
    labels = np.full(len(data), UNLABELLED)
    labels[kept] = data.labels[kept]
    return replace(data, labels=labels).without_unused_classes()
