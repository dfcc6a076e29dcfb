"""FixMatch (Sohn et al., 2020)."""

import torch
from torch.nn.functional import cross_entropy

from evae.methods.method import ClassifierMethod, frozen_statistics
from evae.training.stages import Batch, Losses


class FixMatch(ClassifierMethod):
    def forward(self, batch: Batch, progress: float) -> Losses:
        with torch.no_grad(), frozen_statistics(self.classifier):
            confidence, pseudo_labels = self.classifier(self.augment(batch.inputs, 0)).softmax(1).max(1)
        sure = confidence >= self.recipe.baselines.threshold
        labelled, strong = self.both(self.augment(batch.labelled), self.augment(batch.inputs))
        return {
            "labels": cross_entropy(labelled, batch.labels),
            "consistency": (cross_entropy(strong, pseudo_labels, reduction="none") * sure).mean(),
        }
