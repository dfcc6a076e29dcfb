"""FixMatch (Sohn et al., 2020)."""

import torch
from torch.nn.functional import cross_entropy

from evae.methods.method import Averaging, frozen_statistics
from evae.training.stages import Batch, Losses


class FixMatch(Averaging):
    def forward(self, batch: Batch, progress: float) -> Losses:
        with torch.no_grad(), frozen_statistics(self.classifier):
            confidence, guess = self.classifier(self.augment(batch.images, 0)).softmax(1).max(1)
        sure = confidence >= self.recipe.threshold
        labelled, strong = self.both(self.augment(batch.labelled), self.augment(batch.images))
        return {
            "labels": cross_entropy(labelled, batch.labels),
            "consistency": (cross_entropy(strong, guess, reduction="none") * sure).mean(),
        }
