"""What a kind of target must provide."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from evae.tasks.ridge import Ridge


@dataclass(frozen=True)
class PseudoLabels:
    rows: Tensor  # The images of the batch that are trained on,
    targets: Tensor  # their soft targets, (rows, outputs),
    weights: Tensor  # each one's weight, (rows, 1),
    offset: Tensor  # and what is added to their logits, (outputs,).


class Task(Protocol):
    @property
    def outputs(self) -> int:
        """Of the head."""

    @property
    def priors(self) -> Tensor:
        """Of the classes among the labels. Data without labels is one class."""

    def soft_targets(self, targets: Tensor) -> Tensor: ...

    def loss(self, logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """For each image. `targets` may be soft, and scaled by a weight."""

    def probabilities(self, logits: Tensor) -> Tensor: ...

    def pseudo_labeller(self, kept: float) -> nn.Module:
        """From the teacher's probabilities, a batch's targets and its mask of known ones, to `PseudoLabels`."""

    def balanced_scores(self, probabilities: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's score, and weights under which their sum is the figure that selects a model."""

    def decided(self, probabilities: np.ndarray) -> np.ndarray:
        """The answers, in the form of targets."""

    def linear(self, problem: Ridge, *, self_trains: bool) -> Tensor:
        """From a frozen representation and a constant 1 to scores, (d + 1, scores)."""

    def calibration(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The matrix and the bias that make logits of these out-of-fold scores. There may be none."""

    def inverse_temperature(self, probabilities: Tensor, targets: Tensor) -> float: ...

    def calibrated(self, probabilities: Tensor, inverse_temperature: Tensor) -> Tensor: ...

    def metrics(
        self, probabilities: np.ndarray, names: Sequence[str], targets: np.ndarray, groups: np.ndarray, *, plots: bool
    ) -> dict[str, Any]: ...

    def columns(self, probabilities: np.ndarray, names: Sequence[Any], odd: np.ndarray) -> dict[str, Any]:
        """Of a file of predictions, after the id."""
