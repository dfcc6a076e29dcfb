"""Hold-out selection: labels only against self-training, on labels that neither has seen; and calibration on those."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from evae.nets.classifiers import Classifier
from evae.nets.whitening import VoxelWhitening
from evae.tasks import Task
from evae.training.stages import HeldOut, Stage

_EVERY_LABEL = 0.45  # The last share of the budget, in which the held-out labels are trained on too.
_UNSEEN_DISAGREEMENTS = 2  # Added to the variance, so that a few labels on which both agree do not prove a tie.


class HoldOutSelection(nn.Module):
    probabilities: Tensor  # (2, held-out images, classes): from labels only, and from all images.
    labels: Tensor
    groups: Tensor
    labels_only_steps: Tensor
    inverse_temperature: Tensor
    outcome: Tensor  # 0 until the choice is made; then 1, or 2 if labels only won.

    def __init__(self, task: Task, held_out: int, classifier: Classifier) -> None:
        super().__init__()
        self.task, self.labels_only = task, copy.deepcopy(classifier).requires_grad_(False).eval()
        self.register_buffer("probabilities", torch.zeros(2, held_out, task.outputs))
        for name, shape in (
            ("labels", (held_out,)),
            ("groups", (held_out,)),
            ("labels_only_steps", ()),
            ("outcome", ()),
        ):
            self.register_buffer(name, torch.zeros(shape, dtype=torch.long))
        self.register_buffer("inverse_temperature", torch.ones(()))

    def train(self, mode: bool = True) -> Self:
        return self  # It only keeps the labels-only classifier, whose statistics must stay as they are.

    @property
    def labels_only_won(self) -> bool:
        return int(self.outcome) == 2

    def stages(
        self, stages: list[Stage], networks: list[Classifier], predict: Callable[[Tensor], Tensor], contested: bool
    ) -> list[Stage]:
        """Two stages without the held-out labels, then the better one on all. The last of `networks` predicts."""
        alone, self_training = stages

        def keep_labels_only(held_out: HeldOut) -> None:
            self.labels_only.load_state_dict(networks[-1].state_dict())
            self.labels_only_steps.fill_(held_out.step)
            self.probabilities[0] = torch.cat([*map(predict, held_out.batches())])

        def select(held_out: HeldOut) -> None:
            self.probabilities[1] = torch.cat([*map(predict, held_out.batches())])
            self._choose(held_out, contested)
            for network in networks:
                if self.labels_only_won:
                    network.load_state_dict(self.labels_only.state_dict())
                if isinstance(network.trunk, VoxelWhitening):
                    network.trunk.adapt_to_labels(*held_out.every_label())

        winner = alone if self.labels_only_won else self_training
        return [
            replace(alone, holds_out=True),
            replace(self_training, share=self_training.share - _EVERY_LABEL, holds_out=True, start=keep_labels_only),
            replace(winner, share=_EVERY_LABEL, continues=True, least_steps=0, start=select),
        ]

    def _choose(self, held_out: HeldOut, contested: bool) -> None:
        """Labels only wins if it leads by a standard error, or has taken all the time so far."""
        self.labels.copy_(held_out.labels)
        self.groups.copy_(torch.unique(held_out.groups.cpu(), return_inverse=True)[1])
        (alone, helped), error = self.scores()
        wins = helped < alone - error or held_out.step == int(self.labels_only_steps)
        self.outcome.fill_(2 if contested and wins else 1)
        self.inverse_temperature.fill_(self.task.inverse_temperature(self.of_winner().cpu(), self.labels.cpu()))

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
        return self.task.calibrated(probabilities, self.inverse_temperature)
