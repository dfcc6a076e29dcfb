"""Cross-validation with unlabelled images, for scikit-learn's tools."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from evae.data.dataset import Dataset, as_dataset
from evae.data.holdout import independent_units
from evae.errors import EvaeError, check_range
from evae.training.cross_validation import Folds


class LabelledKFold(BaseCrossValidator):  # type: ignore[misc]
    """Test folds hold only labelled images, stratified. The rest train, apart from the test fold's groups and copies.

    For numbers, give `task="regression"`.
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(self, n_splits: int = 5, *, task: str = "auto", random_state: int = 0) -> None:
        self.n_splits, self.task, self.random_state = n_splits, task, random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return folds_of(as_dataset(X, y, self.task, groups), self.n_splits, self.random_state)


def folds_of(data: Dataset, count: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    check_range("The number of folds", count, 2, 100)
    units = independent_units(data)
    folds = Folds.of(data.targets, units, seed, count).scored
    if len(folds) < count:
        raise EvaeError(f"{count} folds need at least 8 labels, in {count} or more groups.")
    return ((np.flatnonzero(~np.isin(units, units[rows])), rows) for rows in folds)
