"""How good a classifier's probabilities are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evae.data.dataset import Dataset
from evae.data.names import folded
from evae.errors import EvaeError, some

_BINS = 15


def measure(probabilities: np.ndarray, classes: Sequence[Any], data: Dataset) -> dict[str, Any]:
    """Of a labelled data set. Classes are matched by name, and one that the model lacks counts as always wrong."""
    from sklearn import metrics

    names, truth = _truth(classes, data)
    probabilities = np.pad(probabilities, ((0, 0), (0, len(names) - len(classes))))
    guess = probabilities.argmax(1)
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        truth, guess, labels=np.arange(len(names)), zero_division=np.nan
    )
    auc = np.array([
        metrics.roc_auc_score(truth == index, probabilities[:, index]) if 0 < count < len(truth) else np.nan
        for index, count in enumerate(support)
    ])  # fmt: skip
    return {
        "labelled": len(truth),
        "error": float(np.mean(guess != truth)),
        "accuracy": float(np.mean(guess == truth)),
        "balanced_accuracy": float(np.nanmean(recall)),
        "auc": None if np.isnan(auc).all() else float(np.nanmean(auc)),
        "calibration_error": calibration_error(probabilities.max(1), guess == truth),
        "per_class": {
            name: {
                "images": int(support[i]),
                "recall": _known(recall[i]),
                "precision": _known(precision[i]),
                "auc": _known(auc[i]),
            }
            for i, name in enumerate(names)
        },
    }


def correct(probabilities: np.ndarray, classes: Sequence[Any], data: Dataset) -> np.ndarray:
    return probabilities.argmax(1) == _truth(classes, data)[1]


def _truth(classes: Sequence[Any], data: Dataset) -> tuple[list[str], np.ndarray]:
    """The model's classes followed by those that only the data has, and each image's position among them."""
    names = [str(name) for name in classes]
    position = {key: index for spelling in (folded, str) for index, key in enumerate(map(spelling, names))}
    found = [position.get(str(name), position.get(folded(str(name)))) for name in data.classes]
    if all(index is None for index in found):
        raise EvaeError(f"The data's classes ({some(data.classes)}) are not the model's ({some(classes)}).")
    for own, name in enumerate(data.classes):
        if found[own] is None:
            found[own] = len(names)
            names.append(str(name))
    return names, np.array(found)[data.labels]


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """The expected gap between confidence and accuracy, over bins of equal width."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - correct)).sum() / len(correct))


def _known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
