"""One class or finding against the rest, at every threshold."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evae.analysis import intervals
from evae.analysis.intervals import Sample

_POINTS = 120


@dataclass(frozen=True)
class Curve:
    """Counts at or above each threshold, from the highest, with a row for each row of weights."""

    thresholds: np.ndarray
    true: np.ndarray
    false: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> Curve:
        """`truth` is 1, 0, or −1 for an image that does not count."""
        order = np.argsort(-scores, kind="stable")
        ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
        ordered = np.atleast_2d(weights)[:, order]
        true, false = ((ordered * (truth[order] == value)).cumsum(1)[:, ends] for value in (1, 0))
        return cls(scores[order][ends], true, false)

    @property
    def sensitivity(self) -> np.ndarray:
        return ratio(self.true, self.true[:, -1:])

    @property
    def specificity(self) -> np.ndarray:
        return ratio(self.false[:, -1:] - self.false, self.false[:, -1:])

    @property
    def precision(self) -> np.ndarray:
        return np.asarray(np.nan_to_num(ratio(self.true, self.true + self.false), nan=1))

    def auc(self) -> np.ndarray:
        heights = self.true - np.diff(self.true, prepend=0) / 2
        return ratio((heights * np.diff(self.false, prepend=0)).sum(1), self.true[:, -1] * self.false[:, -1])

    def average_precision(self) -> np.ndarray:
        return ratio((np.diff(self.true, prepend=0) * self.precision).sum(1), self.true[:, -1])

    def points(self) -> dict[str, list[float]]:
        """Enough to draw it."""
        own = Curve(self.thresholds, self.true[:1], self.false[:1])
        along = own.sensitivity[0] + 1 - own.specificity[0]
        kept = np.unique(np.searchsorted(along, np.linspace(0, 2, _POINTS)).clip(max=len(along) - 1))
        starts = {"sensitivity": 0, "specificity": 1, "precision": float(own.precision[0, 0])}
        return {name: [start, *getattr(own, name)[0, kept].round(4).tolist()] for name, start in starts.items()}

    def threshold(self, name: str, wanted: float) -> float | None:
        """The strictest that reaches this sensitivity, or the most lenient that keeps this specificity."""
        if not (self.true[0, -1] and self.false[0, -1]):
            return None
        reached = np.flatnonzero(getattr(self, name)[0] >= wanted - 1e-9)
        if not len(reached):
            return 1.0 + 1e-6
        return float(self.thresholds[reached[0 if name == "sensitivity" else -1]])


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN where the bottom is 0."""
    divisor = np.where(bottom > 0, bottom, np.nan)
    return np.asarray(top / divisor)


def at_decisions(called: np.ndarray, truth: np.ndarray, sample: Sample) -> dict[str, Any]:
    """Recall is sensitivity, and precision the positive predictive value."""
    right, known = called == (truth == 1), truth >= 0
    among = {"recall": truth == 1, "specificity": truth == 0, "precision": called & known, "npv": ~called & known}
    return {
        key: value
        for name, rows in among.items()
        for key, value in intervals.of_share(name, right, sample, rows).items()
    }
