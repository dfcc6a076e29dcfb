"""Predictions for labels that a model had not seen, from labels only and from all images; and the choice between."""

import torch
from torch import Tensor, nn

from evae.tasks import Task

_UNSEEN_DISAGREEMENTS = 2  # Added to the variance, so that a few labels on which both agree do not prove a tie.


class Validation(nn.Module):
    probabilities: Tensor  # (2, images, outputs): from labels only, and from all images.
    labels: Tensor
    groups: Tensor
    outcome: Tensor  # 0 until the choice is made; then 1, or 2 if labels only won.

    def __init__(self, task: Task, count: int) -> None:
        super().__init__()
        self.task = task
        self.register_buffer("probabilities", torch.zeros(2, count, task.outputs))
        self.register_buffer("labels", task.blank_targets(count))
        for name, shape in (("groups", (count,)), ("outcome", ())):
            self.register_buffer(name, torch.zeros(shape, dtype=torch.long))

    @property
    def labels_only_won(self) -> bool:
        return int(self.outcome) == 2

    def choose(self, labels: Tensor, groups: Tensor, *, contested: bool, forfeited: bool = False) -> None:
        """Labels only wins if it leads by a standard error, or if the other has `forfeited`."""
        self.labels.copy_(labels)
        self.groups.copy_(torch.unique(groups.cpu(), return_inverse=True)[1])
        (alone, helped), error = self.scores()
        self.outcome.fill_(2 if contested and (forfeited or helped < alone - error) else 1)

    def of_winner(self) -> Tensor:
        return self.probabilities[0 if self.labels_only_won else 1]

    def scores(self) -> tuple[list[float], float]:
        """Of both classifiers, and the standard error of their difference, in which a group counts as one draw."""
        scores, weights = self.task.balanced_scores(self.probabilities.cpu(), self.labels.cpu())
        gains = scores[1] - scores[0]
        sums = self.groups.cpu().bincount(weights * (gains - gains @ weights))
        variance = sums.square().sum() * len(sums) / max(1, len(sums) - 1)
        return (scores @ weights).tolist(), float(variance + _UNSEEN_DISAGREEMENTS * weights.square().mean()) ** 0.5

    def calibrated(self, probabilities: Tensor) -> Tensor:
        """A linear head has its calibration in its weights."""
        return probabilities
