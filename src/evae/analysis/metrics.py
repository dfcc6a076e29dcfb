"""How good a classifier's probabilities are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evae.data.dataset import Dataset
from evae.data.names import counterparts
from evae.errors import EvaeError, some

_BINS = 15
_PLOTTED_BINS = 10
_MOST_PLOTTED_CLASSES = 50
_Z = 1.96  # For 95% intervals.


def classification(
    probabilities: np.ndarray,
    predicted: np.ndarray,
    names: Sequence[str],
    truth: np.ndarray,
    groups: np.ndarray,
    *,
    plots: bool = False,
) -> dict[str, Any]:
    """With `plots`, also the numbers behind the confusion and reliability plots."""
    from sklearn import metrics

    confidence = probabilities[np.arange(len(predicted)), predicted]
    right = predicted == truth
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        truth, predicted, labels=np.arange(len(names)), zero_division=np.nan
    )
    auc = np.array([
        metrics.roc_auc_score(truth == index, probabilities[:, index]) if 0 < count < len(truth) else np.nan
        for index, count in enumerate(support)
    ])  # fmt: skip
    found = {
        "labelled": len(truth),
        "error": float(np.mean(~right)),
        "accuracy": float(np.mean(right)),
        "accuracy_interval": interval(right, groups),
        "balanced_accuracy": float(np.nanmean(recall)),
        "auc": None if np.isnan(auc).all() else float(np.nanmean(auc)),
        "calibration_error": calibration_error(confidence, right),
        "per_class": {
            name: {
                "images": int(support[i]),
                "recall": _known(recall[i]),
                "recall_interval": interval(right[truth == i], groups[truth == i]) if support[i] else None,
                "precision": _known(precision[i]),
                "auc": _known(auc[i]),
            }
            for i, name in enumerate(names)
        },
    }
    if plots:
        bins = _bins(confidence, _PLOTTED_BINS)
        found["reliability"] = [
            [float(confidence[rows].mean()), float(right[rows].mean()), *interval(right[rows], groups[rows])]
            for rows in (bins == each for each in np.unique(bins))
        ]
        if len(names) <= _MOST_PLOTTED_CLASSES:
            cells = np.bincount(truth * len(names) + predicted, minlength=len(names) ** 2)
            found["confusion"] = cells.reshape(len(names), -1).tolist()
    return found


def interval(right: np.ndarray, groups: np.ndarray) -> list[float]:
    """Wilson's 95% interval for a share, from as many independent images as these groups of them are worth."""
    share, members = float(right.mean()), np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(members)
    count = float(sizes.sum() ** 2 / np.square(sizes).sum())  # If each group's images were all right or all wrong.
    if (spread := float(np.square(np.bincount(members, right - share)).sum())) > 1e-9:
        count = max(count, min(len(right), share * (1 - share) * len(right) ** 2 / spread * (1 - 1 / len(sizes))))
    middle, half = share + _Z**2 / (2 * count), _Z * (share * (1 - share) / count + (_Z / (2 * count)) ** 2) ** 0.5
    return [min(max((middle + sign * half) / (1 + _Z**2 / count), 0.0), 1.0) for sign in (-1, 1)]


def matched(classes: Sequence[Any], data: Dataset) -> tuple[list[str], np.ndarray]:
    """The model's classes followed by those that only the data has, and each image's position among them."""
    names = [str(name) for name in classes]
    found = counterparts(data.classes, classes)
    if all(index is None for index in found):
        raise EvaeError(f"The data's classes ({some(data.classes)}) are not the model's ({some(classes)}).")
    for own, name in enumerate(data.classes):
        if found[own] is None:
            found[own] = len(names)
            names.append(str(name))
    return names, np.array(found)[data.labels]


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """The expected gap between confidence and accuracy, over bins of equal width."""
    return float(np.abs(np.bincount(_bins(confidence, _BINS), confidence - correct)).sum() / len(correct))


def _bins(confidence: np.ndarray, count: int) -> np.ndarray:
    return np.asarray(np.minimum((confidence * count).astype(int), count - 1))


def _known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
