"""Labels that look wrong."""

from typing import Any

import numpy as np
import torch

from evae.analysis import classification
from evae.analysis.survey import MOST, Survey, has_label, shuffled
from evae.data.dataset import Dataset
from evae.methods.model import Model

_NEIGHBOURS = 10
_DOUBTFUL = 0.6


def doubtful_labels(model: Model, data: Dataset) -> dict[str, list[Any]]:
    known = (data.labels >= 0) & has_label(model, data)
    rows = np.union1d(np.flatnonzero(known), shuffled(len(data))[:MOST])
    return among(model, data, Survey.of(model, model.prepare(data.images), rows) if known.any() else None)[1]


def among(model: Model, data: Dataset, survey: Survey | None) -> tuple[np.ndarray, dict[str, list[Any]]]:
    """The rows whose labels look wrong, and columns that describe them.

    A network learns a wrong label by heart, so its opinion of the image itself proves little. Its opinion of the
    image's neighbours, in its own features and in the VAEs' latents, is much harder to bend.
    """
    columns: dict[str, list[Any]] = {"id": [], "given": [], "likelier": [], "doubt": []}
    if survey is None or not model.classes:
        return np.arange(0), columns
    known = np.flatnonzero(((data.labels >= 0) & has_label(model, data))[survey.rows])
    if not len(known) or len(survey.rows) <= _NEIGHBOURS:
        return np.arange(0), columns
    given = classification.matched(model.classes, data)[1][survey.rows]
    known = known[given[known] < len(model.classes)]
    votes = [_of_neighbours(points, survey.probabilities, known) for points in (survey.features, survey.latents)]
    # Each kind of neighbour counts as far as it agrees with the labels at large: the latents of photographs do not.
    trust = [max(1e-3, float(np.mean(each.argmax(1) == given[known])) - 0.5) ** 2 for each in votes]
    belief = np.average(votes, axis=0, weights=trust)
    own = belief[np.arange(len(known)), given[known]]
    doubt = belief.max(1) / (belief.max(1) + own)
    order = np.array([each for each in np.argsort(-doubt, kind="stable") if doubt[each] > _DOUBTFUL], np.int64)
    rows = survey.rows[known[order]]
    return rows, {
        "id": [data.ids[row] for row in rows],
        "given": [data.classes[label] for label in data.labels[rows]],
        "likelier": [model.classes[label] for label in belief[order].argmax(1)],
        "doubt": doubt[order].tolist(),
    }


def _of_neighbours(points: np.ndarray, probabilities: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The mean probabilities of each row's nearest others, among at most 20,000."""
    others = shuffled(len(points))[:MOST]
    pool, found = torch.from_numpy(points[others]), [np.empty((0, probabilities.shape[1]))]
    for start in range(0, len(rows), 256):
        part = rows[start : start + 256]
        distances = torch.cdist(torch.from_numpy(points[part]), pool)
        distances[torch.from_numpy(part[:, None] == others)] = torch.inf
        found.append(probabilities[others[distances.topk(_NEIGHBOURS, largest=False).indices.numpy()]].mean(1))
    return np.concatenate(found)
