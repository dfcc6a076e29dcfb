"""Columns of a sheet, such as the site, that predict the label about as well as the model does."""

import numpy as np

from evae.analysis.metrics import balanced_accuracy
from evae.data.names import folded

_MOST_VALUES = 50
_NEARLY = 0.75  # Of the model's lead over chance.
_STANDARD_ERRORS = 3


def warnings(
    columns: dict[str, np.ndarray], labels: np.ndarray, groups: np.ndarray, right: np.ndarray, scored: np.ndarray
) -> list[str]:
    """`right` says where the model was, on the labels `scored`."""
    counts, found = np.bincount(labels), []
    chance, model = 1 / len(counts), float(balanced_accuracy(right, scored, np.ones((1, len(right))))[0])
    noise = _STANDARD_ERRORS * np.sqrt((chance * (1 - chance) / counts).sum()) * chance
    for title, cells in columns.items():
        score = _from_column(cells, labels, groups)
        if score - chance > max(noise, _NEARLY * (model - chance)):
            found.append(
                f"The column {title!r} alone predicts the label with a balanced accuracy of {score:.0%}, against the "
                f"model's {model:.0%}. If it shows in the images, the model may have learned that and not the label."
            )
    return found


def _from_column(cells: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
    """Each image gets the class in which its value is commonest, among the other groups."""
    values = np.unique([*map(folded, cells)], return_inverse=True)[1]
    if not 0 < values.max() < _MOST_VALUES:
        return 0
    classes, pairs = labels.max() + 1, np.unique(groups * _MOST_VALUES + values, return_inverse=True)[1]
    overall, own = (np.zeros((each.max() + 1, classes)) for each in (values, pairs))
    np.add.at(overall, (values, labels), 1)
    np.add.at(own, (pairs, labels), 1)
    others = (overall[values] - own[pairs]) / np.bincount(labels)
    right = (others.argmax(1) == labels) & others.any(1)
    return float(balanced_accuracy(right, labels, np.ones((1, len(labels))))[0])
