"""Labels that look wrong."""

from typing import Any

import numpy as np
import torch

from evae.analysis import classification
from evae.analysis.survey import MOST, Survey, has_label, shuffled
from evae.data.dataset import Dataset
from evae.methods.model import Model

_NEIGHBOURS = 10
_DOUBTFUL = 0.65
_TRUSTED = 0.7  # The share of labels that the latents must agree with, to be asked.


def doubtful_labels(model: Model, data: Dataset) -> dict[str, list[Any]]:
    known = (data.labels >= 0) & has_label(model, data)
    rows = np.union1d(np.flatnonzero(known), shuffled(len(data))[:MOST])
    return among(model, data, Survey.of(model, model.prepare(data.images), rows) if known.any() else None)[1]


def among(model: Model, data: Dataset, survey: Survey | None) -> tuple[np.ndarray, dict[str, list[Any]]]:
    """The rows whose labels look wrong, and columns that describe them.

    A network learns a wrong label by heart, so its opinion of the image itself proves little. Its opinion of the
    image's neighbours is harder to bend, most of all of those in the VAEs' latents.
    """
    columns: dict[str, list[Any]] = {"id": [], "given": [], "likelier": [], "doubt": []}
    if survey is None or not (model.classes and data.classes) or len(survey.rows) <= _NEIGHBOURS:
        return np.arange(0), columns
    known = np.flatnonzero(((data.labels >= 0) & has_label(model, data))[survey.rows])
    given = classification.matched(model.classes, data)[1][survey.rows]
    known = known[given[known] < len(model.classes)]
    if not len(known):
        return known, columns
    each = np.arange(len(known))
    votes = np.stack(
        [_of_neighbours(points, survey.probabilities, known) for points in (survey.features, survey.latents)]
    )
    if np.mean(votes[1].argmax(1) == given[known]) < _TRUSTED:
        votes = votes[:1]  # As with photographs, whose latents hold colour and layout, and not the class.
    doubts = votes.max(2) / (votes.max(2) + votes[:, each, given[known]])
    doubt, belief = doubts.max(0), votes[doubts.argmax(0), each]
    order = np.argsort(-doubt, kind="stable")[: (doubt > _DOUBTFUL).sum()]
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
