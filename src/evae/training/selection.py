"""Hold-out selection: labels only against self-training, on labels that neither has seen; and calibration on those."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from evae.nets.classifiers import Classifier
from evae.nets.whitening import VoxelWhitening
from evae.tasks import Task
from evae.training.stages import HeldOut, Stage
from evae.training.validation import Validation

_EVERY_LABEL = 0.45  # The last share of the budget, in which the held-out labels are trained on too.


class HoldOutSelection(Validation):
    labels_only_steps: Tensor
    inverse_temperature: Tensor
    bias: Tensor  # Set once training has finished.

    def __init__(self, task: Task, held_out: int, classifier: Classifier) -> None:
        super().__init__(task, held_out)
        self.labels_only = copy.deepcopy(classifier).requires_grad_(False).eval()
        self.register_buffer("labels_only_steps", torch.zeros((), dtype=torch.long))
        self.register_buffer("inverse_temperature", torch.ones(()))
        self.register_buffer("bias", torch.zeros(task.outputs))

    def train(self, mode: bool = True) -> Self:
        return self  # It only keeps the labels-only classifier, whose statistics must stay as they are.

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
            no_time = held_out.step == int(self.labels_only_steps)
            self.choose(held_out.labels, held_out.groups, contested=contested, forfeited=no_time)
            self.inverse_temperature.fill_(self.task.inverse_temperature(self.of_winner().cpu(), self.labels.cpu()))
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

    def calibrated(self, probabilities: Tensor) -> Tensor:
        return self.task.calibrated(probabilities, self.inverse_temperature, self.bias)
