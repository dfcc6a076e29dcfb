"""What a model makes of many images, and the advice that follows: which to label, and which labels look wrong."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from evae.analysis import label_choice, label_issues, metrics
from evae.analysis.label_choice import MOST, shuffled
from evae.analysis.outliers import ODD
from evae.data.dataset import Dataset
from evae.data.holdout import independent_units
from evae.data.images import Inputs
from evae.data.names import counterparts
from evae.errors import EvaeError, check_range
from evae.inference import outliers
from evae.inference.model import Model

_WIDEST = 256


@dataclass(frozen=True)
class ModelOutputs:
    rows: np.ndarray  # Of a data set.
    probabilities: np.ndarray  # (N, classes); one column of ones without labels.
    features: np.ndarray  # Of unit length.
    latents: np.ndarray  # The VAEs' or, without any, the features again.

    @classmethod
    def of(cls, model: Model, inputs: Inputs, rows: np.ndarray) -> "ModelOutputs":
        widths: list[int] = []

        def of_batch(x: Tensor, _: Tensor) -> Tensor:
            probabilities, features = model.method.features(x)
            latents = model.method.embed(x) if model.method.vaes else features
            parts = [probabilities, normalize(_narrowed(features)), _narrowed(latents)]
            widths[:] = [part.shape[1] for part in parts]
            return torch.cat(parts, 1)

        return cls(rows, *np.split(model.map(of_batch, inputs, rows), np.cumsum(widths)[:-1], 1))

    def to_label(self, data: Dataset, oddness: np.ndarray, count: int, barred: np.ndarray) -> np.ndarray:
        """Rows of the data, none a copy of another."""
        free = np.flatnonzero(~barred[self.rows])
        free = free[np.sort(np.unique(data.digests[self.rows[free]], return_index=True)[1])]
        usual = oddness[self.rows[free]] < ODD  # A label on a blank image would teach nothing.
        free = free[usual] if usual.sum() >= count else free
        chosen = label_choice.choose(self.probabilities[free], self.features[free], count)
        return np.asarray(self.rows[free[chosen]])

    def label_issues(self, model: Model, data: Dataset) -> tuple[np.ndarray, dict[str, list[Any]]]:
        """The rows whose labels look wrong, and columns that describe them."""
        rows, likelier, doubt = np.arange(0), np.arange(0), np.empty(0)
        theirs = [len(model.classes) if each is None else each for each in counterparts(data.classes, model.classes)]
        if model.classes and data.classes:
            given = np.array(theirs)[data.labels[self.rows]]
            known = (data.targets.known & model.has_label(data) & ~model.is_held_out(data))[self.rows]
            known &= given < len(model.classes)
            found, likelier, doubt = label_issues.find(self.probabilities, self.features, self.latents, given, known)
            rows = self.rows[found]
        return rows, {
            "id": [data.ids[row] for row in rows],
            "given": [data.classes[label] for label in data.labels[rows]],
            "likelier": [model.classes[label] for label in likelier],
            "doubt": doubt.tolist(),
        }


def _narrowed(rows: Tensor) -> Tensor:
    """Feature hashing, which keeps distances about as they are. A voxel per column would not fit."""
    if rows.shape[1] <= _WIDEST:
        return rows
    signs = torch.randint(2, rows.shape[1:], generator=torch.Generator().manual_seed(0)).to(rows) * 2 - 1
    return torch.nn.functional.pad(rows * signs, (0, -rows.shape[1] % _WIDEST)).view(len(rows), -1, _WIDEST).sum(1)


def suggestions(model: Model, data: Dataset, count: int) -> np.ndarray:
    check_range("The number of suggestions", count, 1, MOST // 10)
    barred = model.has_label(data) | model.is_held_out(data)
    if barred.all():
        raise EvaeError("Each of these images has a label already, or is held out, so there is nothing to suggest.")
    inputs = model.prepare(data.images)
    outputs = ModelOutputs.of(model, inputs, np.flatnonzero(~barred))
    return outputs.to_label(data, outliers.pixel_scores(model, inputs), count, barred)


def doubtful_labels(model: Model, data: Dataset) -> dict[str, list[Any]]:
    known = np.flatnonzero(data.targets.known & model.has_label(data))
    rows = np.union1d(known, shuffled(len(data))[: MOST if len(known) else 1])
    return ModelOutputs.of(model, model.prepare(data.images), rows).label_issues(model, data)[1]


def results(model: Model, probabilities: np.ndarray, data: Dataset, *, plots: bool = False) -> dict[str, Any]:
    """On a labelled data set. Classes are matched by name, and one that the model lacks counts as always wrong."""
    names, truth = metrics.matched(model.classes, data)
    probabilities = np.pad(probabilities, ((0, 0), (0, len(names) - len(model.classes))))
    return model.recipe.task.metrics(probabilities, names, truth, independent_units(data), plots=plots)
