"""What a model makes of many images, and the advice that follows: which to label, and which labels look wrong."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from evae.analysis import label_choice, label_issues
from evae.analysis.label_choice import MOST, RANDOM_SHARE, shuffled
from evae.analysis.outliers import ODD
from evae.data.dataset import Dataset
from evae.data.images import Inputs
from evae.data.targets import AT_RANDOM, BY_MODEL, Targets
from evae.errors import EvaeError, check_range
from evae.inference import evaluation, outliers
from evae.inference.model import Model
from evae.tasks.multiclass import Multiclass

_WIDEST = 640
_COMPARED_LABELS = 2000
DOUBTFUL = 0.8


@dataclass(frozen=True)
class ModelOutputs:
    rows: np.ndarray  # Of a data set.
    probabilities: np.ndarray  # As the task has them; one column of ones without labels.
    features: np.ndarray  # Of unit length.
    latents: np.ndarray  # The VAEs' or, without any, the features again.

    @classmethod
    def of(cls, model: Model, inputs: Inputs, rows: np.ndarray) -> ModelOutputs:
        widths: list[int] = []

        def of_batch(x: Tensor, _: Tensor) -> Tensor:
            probabilities, features = model.method.features(x)
            latents = model.method.embed(x) if model.method.vaes else features
            parts = [probabilities, normalize(_narrowed(features)), _narrowed(latents)]
            widths[:] = [part.shape[1] for part in parts]
            return torch.cat(parts, 1)

        return cls(rows, *np.split(model.map(of_batch, inputs, rows), np.cumsum(widths)[:-1], 1))

    def to_label(
        self, model: Model, data: Dataset, oddness: np.ndarray, count: int, barred: np.ndarray
    ) -> tuple[np.ndarray, list[str]]:
        """Rows of the data, none a copy of another, and how each was picked."""
        free = np.flatnonzero(~barred[self.rows])
        digests = data.digests[self.rows[free]]
        firsts = np.unique(digests, return_index=True)[1]
        free = free[np.sort(firsts)]
        usual = oddness[self.rows[free]] < ODD  # A label on a blank image would teach nothing.
        random = np.random.default_rng((int(barred.sum()), 7))
        free = random.permutation(free[usual] if usual.sum() >= count else free)
        drawn, free = np.split(free, [round(RANDOM_SHARE * count)])
        worth = model.task.worth_labelling(self.probabilities[free]) if model.classes else np.ones(len(free))
        labelled = self.features[np.append(drawn, np.flatnonzero(model.has_label(data)[self.rows]))]
        chosen = free[label_choice.choose(worth, self.features[free], labelled, count - len(drawn))]
        places = np.concatenate([np.linspace(0, 1, len(chosen)), random.uniform(size=len(drawn))]).argsort()
        picked = np.repeat([BY_MODEL, AT_RANDOM], [len(chosen), len(drawn)])
        return self.rows[np.concatenate([chosen, drawn])[places]], picked[places].tolist()

    def label_issues(self, model: Model, data: Dataset) -> tuple[np.ndarray, dict[str, list[Any]], int]:
        """The rows whose labels look wrong, columns that describe them, and how many labels were checked."""
        known = (data.targets.known & model.has_label(data) & ~model.is_held_out(data))[self.rows]
        by_groups = model.operating.background is not None
        if not (model.classes and known.any() and model.shares_classes_with(data)) or by_groups:
            return np.arange(0), {name: [] for name in ("id", "given", "likelier", "doubt")}, 0
        given = evaluation.targets_of(model, data)
        labels, own = (
            given.values[self.rows],
            Targets(model.task.decided(self.probabilities), model.classes, given.task),
        )
        known &= labels < len(model.classes) if given.has_classes else True
        if isinstance(model.task, Multiclass) and not model.recipe.views:
            odds = self.probabilities / model.task.decision_priors  # Or a rare class's labels would all be doubted.
            found, likelier, doubt = label_issues.find(odds, self.features, self.latents, labels, known)
            own = replace(own, values=likelier)
        else:
            probabilities, unseen = _unseen(model, data.take(self.rows[known]), self.probabilities[known])
            known[known] = unseen
            doubt = model.task.doubt(probabilities[unseen], labels[known], model.operating)
            order = np.argsort(-doubt, kind="stable")[: (doubt > DOUBTFUL).sum()]
            found, doubt = np.flatnonzero(known)[order], doubt[order]
            own = replace(own, values=model.task.decided(probabilities[unseen][order]))
        rows = self.rows[found]
        columns = {"id": [data.ids[row] for row in rows], "given": [*map(data.targets.text, rows)]}
        return (
            rows,
            columns | {"likelier": [*map(own.text, range(len(rows)))], "doubt": doubt.tolist()},
            int(known.sum()),
        )


def _unseen(model: Model, data: Dataset, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With the out-of-fold probabilities wherever the run has them; and which did not see the image's label."""
    scored = {digest: row for row, digest in enumerate(np.frombuffer(model.data.held_out_digests, "<u8").tolist())}
    places = np.array([scored.get(digest, -1) for digest in data.digests.tolist()], int)
    if (record := model.selection) is None:
        return probabilities, ~model.was_labelled(data)
    out_of_fold = record.calibrated(record.of_winner()).cpu().numpy()[places]
    # With too many labels to score them all, a linear head has not learned any one by heart.
    unseen = (places >= 0) | ~model.was_labelled(data) | bool(model.recipe.views)
    return np.where(places[:, None] >= 0, out_of_fold, probabilities), unseen


def _narrowed(rows: Tensor) -> Tensor:
    """Feature hashing, which keeps distances about as they are. A voxel per column would not fit."""
    if rows.shape[1] <= _WIDEST:
        return rows
    signs = torch.randint(2, rows.shape[1:], generator=torch.Generator().manual_seed(0)).to(rows) * 2 - 1
    return torch.nn.functional.pad(rows * signs, (0, -rows.shape[1] % _WIDEST)).view(len(rows), -1, _WIDEST).sum(1)


def suggestions(model: Model, data: Dataset, count: int) -> tuple[np.ndarray, list[str]]:
    check_range("The number of suggestions", count, 1, MOST // 10)
    barred = model.has_label(data) | model.is_held_out(data)
    if barred.all():
        raise EvaeError("Each of these images has a label already, or is held out, so there is nothing to suggest.")
    inputs = model.prepare(data.images)
    labelled = (order := shuffled(len(data)))[(barred & ~model.is_held_out(data))[order]][:_COMPARED_LABELS]
    outputs = ModelOutputs.of(model, inputs, np.union1d(np.flatnonzero(~barred), labelled))
    return outputs.to_label(model, data, outliers.pixel_scores(model, inputs), count, barred)


def doubtful_labels(model: Model, data: Dataset) -> dict[str, list[Any]]:
    known = np.flatnonzero(data.targets.known & model.has_label(data))
    # Only the neighbours' predictions need the unlabelled images.
    rows = np.union1d(known, shuffled(len(data))[: MOST if len(known) and not model.recipe.views else 1])
    data = data.take(rows)
    return ModelOutputs.of(model, model.prepare(data.images), np.arange(len(data))).label_issues(model, data)[1]
