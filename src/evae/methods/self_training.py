"""The default EVAE's classifier: on labels alone, and with a teacher's pseudo-labels for distorted images."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from evae.methods.method import ClassifierMethod
from evae.nets.classifiers import Classifier
from evae.recipes.networks import Networks
from evae.training.stages import Batch, Losses, Stage

_LABELS_ONLY = 0.1  # Share of the budget,
_PASSES_OVER_LABELS = 20  # and at least so many. Until then, a step on the labels gains more than one on pseudo-labels.


class Supervised(ClassifierMethod):
    warm_starts = every_task = True

    def forward(self, batch: Batch, progress: float, teacher: Tensor | None = None) -> Losses:
        logits = self.classifier(self.augment(batch.labelled))
        targets = self.task.soft_targets(batch.labels)
        return {"labels": self.task.loss(logits, targets, self.recipe.classifier.label_smoothing).mean()}

    def batch_sizes(self) -> tuple[int, int]:
        return 0, self.recipe.optimiser.batch_size

    def features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.embed(x)
        return self.task.probabilities(self.teacher.head(features) * self.recipe.classifier.logit_scale), features

    def logits(self, x: Tensor) -> Tensor:
        return super().logits(x) * self.recipe.classifier.logit_scale


class SelfTraining(Supervised):
    ensemble: Tensor | None  # The sum of each image's predictions over the run (Laine and Aila, 2017).
    pooled = ("ensemble",)
    holds_out = True

    def __init__(self, networks: Networks, classifier: Classifier | None = None) -> None:
        super().__init__(networks, classifier)
        recipe, shape = self.recipe.pseudo_labels, (self.recipe.data.images, self.task.outputs)
        self.pseudo_labeller = self.task.pseudo_labeller(recipe.kept)
        self.register_buffer("ensemble", torch.zeros(shape) if recipe.temporal_ensemble else None)

    def forward(self, batch: Batch, progress: float, teacher: Tensor | None = None) -> Losses:
        """`teacher` is the teacher's logits for `batch.inputs`, if the caller has them already."""
        if not len(batch.inputs):
            return super().forward(batch, progress)
        with torch.no_grad():
            probabilities = self.task.probabilities(self.logits(batch.inputs) if teacher is None else teacher)
            if self.ensemble is not None:  # A network that learns only its own latest predictions drifts.
                weight = max(progress, 0.01) ** self.recipe.pseudo_labels.recency
                self.ensemble.index_add_(0, batch.rows, probabilities, alpha=weight)
                probabilities = normalize(self.ensemble[batch.rows], p=1)
            pseudo, split = self.pseudo_labeller(probabilities, batch.targets, batch.known), len(batch.labels)
        x = self.augment(torch.cat([batch.labelled, batch.inputs[pseudo.rows]]))
        weights = pad(pseudo.weights, (0, 0, split, 0), value=1)
        targets = torch.cat([self.task.soft_targets(batch.labels), pseudo.targets]) * weights
        offsets = pad(pseudo.offset.expand(len(pseudo.rows), -1), (0, 0, split, 0))
        if self.recipe.pseudo_labels.mixup:
            x, targets, offsets = _mixup(self.recipe.pseudo_labels.mixup, x, targets, offsets)
        losses = self.task.loss(self.classifier(x) + offsets, targets, self.recipe.classifier.label_smoothing) / len(x)
        return {"labels": losses[:split].sum(), "consistency": losses[split:].sum()}

    def stages(self) -> list[Stage]:
        (alone,), (images, labelled) = super().stages(), ClassifierMethod.batch_sizes(self)
        later = replace(alone, images=images, labelled=labelled) if self.recipe.self_trains else alone
        steps = _PASSES_OVER_LABELS * self.recipe.data.labelled // alone.labelled
        first = replace(alone, share=_LABELS_ONLY, least_steps=steps)
        return [first, replace(later, share=1 - first.share, continues=True)]


def _mixup(most: float, *tensors: Tensor) -> list[Tensor]:
    """Each row moved a random part of the way to another, in every tensor alike (Zhang et al., 2018)."""
    count, device = len(tensors[0]), tensors[0].device
    ways, partners = most * torch.rand(count, device=device), torch.randperm(count, device=device)
    return [each.lerp(each[partners], ways.view(-1, *[1] * (each.ndim - 1))) for each in tensors]
