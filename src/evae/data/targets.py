"""What is to be predicted of each image: a class, a grade, several findings or a number."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from evae.data import limits
from evae.errors import EvaeError

UNLABELLED = -1
NO_FINDING = "No Finding"
PICKED, AT_RANDOM, BY_MODEL = "picked", "random", "model"  # The sheet's column that says how an image was picked.
_RANGES = 5  # Into which numbers are sorted, wherever something like classes is needed.


@dataclass(frozen=True)
class LabelStatistics:
    counts: tuple[int, ...] = ()  # Of each class, of each finding's positives, or of the numbers. Empty without labels.
    task: str = "multiclass"
    known: tuple[int, ...] = ()  # For findings: the labelled images, and then those that each finding is known for.
    quantiles: tuple[float, ...] = ()  # For numbers: the lowest, the edges between their ranges, and the highest.
    order: tuple[str, ...] = ()  # For grades that were given one, those without a label included.
    moments: tuple[float, float] = (0.0, 1.0)  # For numbers: their mean and deviation.

    @property
    def labelled(self) -> int:
        return self.known[0] if self.known else sum(self.counts)


@dataclass(frozen=True)
class Targets:
    """`values` are positions in `names`, or −1; for findings a row of 1, 0 and −1; for a number itself, or NaN."""

    values: np.ndarray
    names: list[Any]
    task: str = "multiclass"

    @property
    def has_classes(self) -> bool:
        return self.task in ("multiclass", "ordinal")

    @cached_property
    def known(self) -> np.ndarray:
        """Which images have a label."""
        if self.task == "regression":
            return np.asarray(~np.isnan(self.values))
        return np.asarray((self.values >= 0).any(1) if self.task == "multilabel" else self.values >= 0)

    @cached_property
    def statistics(self) -> LabelStatistics:
        values = self.values[self.known]
        if self.has_classes or not len(values):
            return LabelStatistics(
                tuple(np.bincount(values.astype(int), minlength=len(self.names)).tolist()), self.task
            )
        if self.task == "multilabel":
            positive, known = (each.sum(0).tolist() for each in (values == 1, values >= 0))
            return LabelStatistics(tuple(positive), self.task, (len(values), *known))
        quantiles = tuple(np.quantile(values, np.linspace(0, 1, _RANGES + 1), method="lower").tolist())
        return LabelStatistics(
            (len(values),), self.task, (), quantiles, (), (float(values.mean()), float(values.std()))
        )

    @cached_property
    def strata(self) -> np.ndarray:
        """A class for each image, or −1, by which labels are dealt out evenly: its rarest finding, or its range."""
        if self.has_classes:
            return self.values
        if self.task == "multilabel":
            rarity = np.pad((self.values == 1) / np.maximum(self.statistics.counts, 1), ((0, 0), (1, 0)))
            found = rarity.argmax(1)
        else:
            found = np.searchsorted(self.statistics.quantiles[1:-1], self.values)
        return np.where(self.known, np.searchsorted(np.unique(found[self.known]), found), UNLABELLED)

    def without(self, rows: np.ndarray) -> Targets:
        values = self.values.copy()
        values[rows] = np.nan if self.task == "regression" else UNLABELLED
        return replace(self, values=values)

    def without_unused_names(self) -> Targets:
        """A finding goes if every labelled image is known to lack it."""
        if not self.known.any():
            return Targets(np.full(len(self.values), UNLABELLED), [])
        if self.task == "regression":
            return self
        if self.task == "multilabel":
            used = np.flatnonzero((self.values[self.known] != 0).any(0))
            values = self.values[:, used] if len(used) else self.values
            return Targets(values, [self.names[each] for each in used] or self.names, self.task)
        used = np.unique(self.values[self.known])
        values = np.where(self.known, np.searchsorted(used, self.values), UNLABELLED)
        return Targets(values, [self.names[each] for each in used], self.task)

    def text(self, row: int) -> Any:
        """An image's label, as a sheet would have it."""
        if self.task == "multilabel":
            return findings_text(self.values[row], self.names)
        return float(self.values[row]) if self.task == "regression" else self.names[self.values[row]]


def findings_text(row: np.ndarray, names: Sequence[Any]) -> str:
    return "|".join(str(names[each]) for each in np.flatnonzero(row == 1).tolist()) or NO_FINDING


def from_array(y: Any, task: str = "auto") -> Targets:
    """−1, None, NaN and empty text mean unlabelled, except that −1 is a number like any other."""
    titles, y = getattr(y, "columns", None), np.asarray(y)
    if y.ndim == 2 and y.shape[1] == 1 and task != "multilabel":
        y = y[:, 0]
    if y.ndim == 2 and task != "regression":
        return _findings(y, [*range(y.shape[1])] if titles is None else [*map(str, titles)])
    if y.ndim != 1:
        raise EvaeError(f"Labels have shape {y.shape}, but there must be one for each image, or one row of findings.")
    values = [value.decode() if isinstance(value, bytes) else value for value in y.tolist()]
    if task == "regression":
        return numbers([np.nan if _is_missing(value) and value not in (-1, "-1") else value for value in values])
    found = [value for value in set(values) if not _is_missing(value)]
    if any(isinstance(value, float) and not value.is_integer() for value in found):
        raise EvaeError("Labels must be classes, but some are fractions. For numbers, use evae.EVAERegressor.")
    if len({isinstance(value, str) for value in found}) > 1:
        raise EvaeError("Labels mix text and numbers. Use one kind, with -1 for an unlabelled image.")
    classes = sorted(int(value) if isinstance(value, float | np.integer) else value for value in found)
    return Targets(positions(values, classes), classes)


def numbers(values: Sequence[Any], name: str = "value") -> Targets:
    try:
        found = np.array(values, np.float64)
    except (ValueError, TypeError) as error:
        raise EvaeError(f"Regression needs numbers as labels, but: {error}.") from None
    if np.isinf(found).any():
        raise EvaeError("Some labels are infinite. Use NaN for an unlabelled image.")
    return Targets(found, [name], "regression")


def _findings(y: np.ndarray, names: list[Any]) -> Targets:
    limits.check(len(names), limits.CLASSES, "The number of findings")
    y = np.where(np.vectorize(_is_missing, [bool])(y), -1, y) if y.dtype.kind in "fO" else y
    if not np.isin(y, (-1, 0, 1)).all():
        raise EvaeError("Rows of findings must hold 1, 0, or -1 for unknown. For numbers, give one for each image.")
    return Targets(y.astype(np.int8), names, "multilabel")


def positions(values: Sequence[Any], classes: Sequence[Any]) -> np.ndarray:
    limits.check(len(classes), limits.CLASSES, "The number of classes")
    position = {name: index for index, name in enumerate(classes)}
    return np.array([position.get(value, UNLABELLED) for value in values], np.int64)


def _is_missing(value: Any) -> bool:
    # NumPy turns the −1 and NaN of a list of names into text; pandas has a missing value of its own.
    return value is None or str(value) in ("-1", "-1.0", "nan", "", "<NA>")
