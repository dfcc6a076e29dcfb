"""95% intervals, in which a group of images counts as one draw."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

Z = 1.96
_RESAMPLED_VALUES = 2**21
_STRATA = ((0.2, 0.4, 0.65), (0.2, 0.5), (0.35,))  # The finest of these that has enough labels in each part.
_FEWEST_IN_A_STRATUM = 4


@dataclass(frozen=True)
class Sample:
    """The images that a figure is measured on."""

    groups: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, groups: np.ndarray, weights: np.ndarray | None = None) -> Sample:
        return cls(np.unique(groups, return_inverse=True)[1], np.ones(len(groups)) if weights is None else weights)

    def __getitem__(self, rows: np.ndarray) -> Sample:
        return Sample.of(self.groups[rows], self.weights[rows])

    @cached_property
    def count(self) -> int:
        """Of groups."""
        return int(self.groups.max(initial=-1)) + 1

    @cached_property
    def resampled(self) -> np.ndarray:
        """Weights, (1 + draws, images): the sample's own, and then those of a bootstrap of whole groups."""
        draws = int(np.clip(_RESAMPLED_VALUES // len(self.groups), 100, 1000))
        chosen = np.random.default_rng(0).integers(self.count, size=(draws, self.count))
        times = np.stack([np.ones(self.count), *(np.bincount(each, minlength=self.count) for each in chosen)])
        return np.asarray(times[:, self.groups] * self.weights)

    def share(self, hits: np.ndarray) -> tuple[float, float]:
        """The share of hits, and the number of independent images that the groups are worth for it."""
        share, sizes = float(np.average(hits, weights=self.weights)), np.bincount(self.groups, self.weights)
        count = float(sizes.sum() ** 2 / np.square(sizes).sum())  # If each group's images were all hits or all misses.
        if (spread := float(np.square(np.bincount(self.groups, self.weights * (hits - share))).sum())) > 1e-9:
            measured = share * (1 - share) * sizes.sum() ** 2 / spread * (1 - 1 / self.count)
            count = max(count, min(len(hits), float(measured)))
        return share, count


def wilson(share: float, count: float) -> list[float]:
    middle, half = share + Z**2 / (2 * count), Z * (share * (1 - share) / count + (Z / (2 * count)) ** 2) ** 0.5
    return [min(max((middle + sign * half) / (1 + Z**2 / count), 0.0), 1.0) for sign in (-1, 1)]


def of_share(name: str, hits: np.ndarray, sample: Sample, among: np.ndarray | None = None) -> dict[str, object]:
    """A share and its interval, under `name`; or None for both, where there is nothing to count."""
    if among is not None:
        hits, sample = hits[among], sample[among]
    if not len(hits):
        return {name: None, f"{name}_interval": None}
    share, count = sample.share(hits)
    return {name: share, f"{name}_interval": wilson(share, count)}


def of_resampled(name: str, values: np.ndarray) -> dict[str, object]:
    """`values` are a figure under each row of `Sample.resampled`, and NaN where it is undefined."""
    if np.isnan(values[0]):
        return {name: None, f"{name}_interval": None}
    low, high = np.nanquantile(values, [0.025, 0.975]).tolist()
    return {name: float(values[0]), f"{name}_interval": [min(low, float(values[0])), max(high, float(values[0]))]}


def post_stratified(scored: np.ndarray, unlabelled: np.ndarray, labelled_share: float) -> np.ndarray:
    """Weights under which the scored images are as hard as all images are (Holt and Smith, 1979).

    Both arrays hold the model's margins. Labels that were chosen for being hard then count for less.
    """
    if not len(unlabelled):
        return np.ones(len(scored))
    every, counts = np.concatenate([scored, unlabelled]), [len(scored), len(unlabelled)]
    shares = np.repeat(np.divide([labelled_share, 1 - labelled_share], counts), counts)
    for quantiles in _STRATA:
        places = np.searchsorted(np.quantile(every, quantiles, weights=shares, method="inverted_cdf"), every)
        own = places[: len(scored)]
        found = np.bincount(own, minlength=len(quantiles) + 1)
        if found.min() >= _FEWEST_IN_A_STRATUM:
            weights = np.bincount(places, shares) / found
            return np.asarray(weights.take(own))
    return np.ones(len(scored))
