"""The labels that a fit sets aside, to test itself on."""

from dataclasses import dataclass

import numpy as np

from evae.data.dataset import Dataset

FEWEST = 8  # Fewer say nothing, and would be missed in training.
_LEFT_IN_EACH_CLASS = 4
_MOST_SHARE = 0.4  # Of a class, where whole groups do not fit into the usual share.


@dataclass(frozen=True)
class Holdout:
    rows: np.ndarray
    groups: np.ndarray  # A number for each of the rows.
    kept_away: np.ndarray  # The rows, and every image that shares a group with one or is a copy of one.

    @classmethod
    def of(cls, data: Dataset, rows: list[int]) -> Holdout:
        chosen = np.array(rows, np.int64)
        if not rows:
            return cls(chosen, chosen, chosen)
        units = independent_units(data)
        away = np.isin(units, units[chosen]) | np.isin(data.digests, data.digests[chosen])
        return cls(chosen, units[chosen], np.flatnonzero(away))


def independent_units(data: Dataset) -> np.ndarray:
    return units_of(data.digests, data.groups)


def units_of(digests: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """A number for each image: its group's or, without a group, one that only its copies share."""
    copies = np.unique(digests, return_inverse=True)[1]
    if groups is None:
        return copies
    return np.where(groups == "", copies, len(digests) + np.unique(groups, return_inverse=True)[1])


def choose(data: Dataset, seed: int, barred: np.ndarray) -> list[int]:
    """Whole groups that hold about a fifth of each class's labels, or less of thousands; or none at all.

    No group with a `barred` image is chosen.
    """
    labelled = np.flatnonzero(data.targets.known)
    wanted = round(min(len(labelled) / 5, max(200, len(labelled) / 30), 1000))
    if wanted < FEWEST:
        return []
    counts, units = np.bincount(data.targets.strata[labelled]), independent_units(data)
    free = labelled[~np.isin(units[labelled], units[barred])]
    free = free.take(units[free].argsort(kind="stable"))
    members = np.split(free, np.flatnonzero(np.diff(units[free])) + 1)
    waiting = np.random.default_rng((seed, 3)).permutation(len(members)).tolist()
    held = np.zeros_like(counts)
    rows: list[int] = []
    for share in (wanted / len(labelled), _MOST_SHARE):
        room, passed_over = np.minimum(np.ceil(share * counts), counts - _LEFT_IN_EACH_CLASS), []
        for number in waiting:
            if len(rows) >= wanted:
                break
            classes, sizes = np.unique(data.targets.strata[members[number]], return_counts=True)
            if (held[classes] + sizes <= room[classes]).all():
                held[classes] += sizes
                rows += members[number].tolist()
            else:
                passed_over.append(number)
        waiting = passed_over
    left = np.setdiff1d(labelled, Holdout.of(data, rows).kept_away)  # Copies in other groups leave training too.
    return sorted(rows) if len(rows) >= FEWEST and len(np.unique(data.targets.strata[left])) == len(counts) else []
