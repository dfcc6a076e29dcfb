"""What a kind of target must provide.

A task's `probabilities` are what a model says of each image: (N, classes), (N, findings), or for a number (N, 1).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from evae.analysis.intervals import Sample
from evae.analysis.metrics import Results
from evae.data.targets import LabelStatistics
from evae.tasks.ridge import Ridge

UNSURE_BELOW = 0.8
_ALWAYS_WORTH = 0.02  # A label, of an image that the model is sure of.
_TEMPERATURE_PRIOR = 0.4  # The deviation of its logarithm. A few labels that are all right must not mean certainty.


@dataclass(frozen=True)
class PseudoLabels:
    rows: Tensor  # The images of the batch that are trained on,
    targets: Tensor  # their soft targets,
    weights: Tensor  # each one's weight, (rows, 1),
    offset: Tensor  # and what is added to their logits, (outputs,).


@dataclass(frozen=True)
class Operating:
    """What unseen labels have shown about how to use a model's outputs."""

    errors: list[float] = field(default_factory=list)  # For numbers: the absolute errors, in ascending order.
    background: int | None = None  # With it, a group is of another class as soon as one of its images is.


@dataclass(frozen=True)
class Task:
    labels: LabelStatistics
    balanced: bool  # Whether a rare class or finding is called as soon as it is likelier than usual.

    headline: ClassVar[str]  # The figure that says how good a model is,
    lower_is_better: ClassVar[bool] = False
    compared_by: ClassVar[str]  # and in words, the mean of `balanced_scores`.

    @property
    def outputs(self) -> int:
        """Of the head."""
        return len(self.labels.counts)

    # What the generator needs.

    @property
    def priors(self) -> Tensor:
        """Of the kinds of image that the generator tells apart. Data without labels is one kind."""
        raise NotImplementedError

    def kinds(self, targets: Tensor, known: Tensor, logits: Tensor) -> Tensor:
        """Of each image: by its label, or else by the model's answer."""
        raise NotImplementedError

    def kind_names(self, names: Sequence[Any]) -> list[Any]:
        return [*names]

    def kind_named(self, label: Any, names: Sequence[Any]) -> int | None:
        raise NotImplementedError

    # What training needs.

    def blank_targets(self, count: int) -> Tensor:
        raise NotImplementedError

    def soft_targets(self, targets: Tensor) -> Tensor:
        """In a form that can be scaled by a weight and blended."""
        raise NotImplementedError

    def loss(self, logits: Tensor, soft_targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """For each image."""
        raise NotImplementedError

    def probabilities(self, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def pseudo_labeller(self, kept: float) -> nn.Module:
        """From the teacher's probabilities, a batch's targets and its mask of known ones, to `PseudoLabels`."""
        raise NotImplementedError

    def balanced_scores(self, probabilities: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's score, up to 1, and weights under which their sum is the figure that selects a model."""
        raise NotImplementedError

    def inverse_temperature(self, probabilities: Tensor, targets: Tensor) -> float:
        return 1.0

    def calibrated(self, probabilities: Tensor, inverse_temperature: Tensor, bias: Tensor) -> Tensor:
        return probabilities

    def bias_for(self, unlabelled: np.ndarray) -> np.ndarray:
        """For a finished network's logits, from its probabilities for images without a label."""
        return np.zeros(self.outputs)

    def linear(self, problem: Ridge, *, self_trains: bool) -> Tensor:
        """From a frozen representation and a constant 1 to scores, (d + 1, scores)."""
        raise NotImplementedError

    def calibration(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The matrix and the bias that make logits of these out-of-fold scores, of which there may be none."""
        raise NotImplementedError

    # What use needs.

    def decided(self, probabilities: np.ndarray) -> np.ndarray:
        """The answers, in the form of targets."""
        raise NotImplementedError

    def rule(self, operating: Operating) -> dict[str, Any]:
        """How answers follow from probabilities, for a program that has only those."""
        raise NotImplementedError

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """That the answer is right."""
        raise NotImplementedError

    def operating(self, probabilities: np.ndarray, targets: np.ndarray, known: Operating) -> Operating:
        """What these predictions for unseen labels add to what is `known`."""
        return known

    def doubt(self, probabilities: np.ndarray, targets: np.ndarray, operating: Operating) -> np.ndarray:
        """That each label is wrong, from 0 to 1, by predictions that did not see it."""
        raise NotImplementedError

    def margin(self, probabilities: np.ndarray) -> np.ndarray:
        """How far each answer is from being another, from 0 to 1."""
        raise NotImplementedError

    def worth_labelling(self, probabilities: np.ndarray) -> np.ndarray:
        return np.asarray(1 + _ALWAYS_WORTH - self.margin(probabilities))

    def misses(self, probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """How badly each answer is wrong, and 0 where it is right."""
        raise NotImplementedError

    def one_against_the_rest(self, targets: np.ndarray) -> np.ndarray | None:
        """1, 0 or −1 for each output, if it is a probability."""
        return None

    def pooled(self, probabilities: np.ndarray, operating: Operating) -> np.ndarray:
        """A group's, from those of its images."""
        return np.asarray(probabilities.mean(0))

    def pooled_target(self, targets: np.ndarray, operating: Operating) -> Any:
        """A group's, or None if its images' labels leave that open."""
        raise NotImplementedError

    def explained(self, logits: Tensor, label: int | None) -> Tensor:
        """For each image, the number that a heat map shows the evidence for."""
        raise NotImplementedError

    def score(self, probabilities: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The headline, for each row of weights."""
        raise NotImplementedError

    def metrics(
        self,
        probabilities: np.ndarray,
        names: Sequence[str],
        targets: np.ndarray,
        sample: Sample,
        operating: Operating,
        plots: bool,
    ) -> Results:
        raise NotImplementedError

    def columns(
        self, probabilities: np.ndarray, names: Sequence[Any], odd: np.ndarray, operating: Operating
    ) -> dict[str, Any]:
        """Of a file of predictions, after the id."""
        raise NotImplementedError

    def _labelled(
        self, labels: list[Any], probabilities: np.ndarray, names: Sequence[Any], odd: np.ndarray
    ) -> dict[str, Any]:
        confidence = self.confidence(probabilities)
        first = {"label": labels, "confidence": confidence, "unsure": (confidence < UNSURE_BELOW) | odd}
        return first | {f"p_{name}": column for name, column in zip(names, probabilities.T, strict=True)}


class MeanTeacher(nn.Module):
    """Every image is trained on: on its label as far as it has one, and for the rest on the teacher's answer."""

    def __init__(self, completed: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.completed = completed

    def forward(self, probabilities: Tensor, targets: Tensor, known: Tensor) -> PseudoLabels:
        rows, weights = torch.arange(len(known), device=known.device), torch.ones_like(probabilities[:, :1])
        return PseudoLabels(rows, self.completed(probabilities, targets), weights, torch.zeros_like(probabilities[0]))


def best_scale(loss: Callable[[Tensor], Tensor], doubt: float = 1) -> float:
    """Temperature scaling (Guo et al., 2017), at the mode of the posterior. `doubt` widens the prior."""
    logs = torch.linspace(-3, 1.5, 91)
    losses = torch.stack([loss(each.exp()).sum() for each in logs])
    return float(logs[(losses + 0.5 * (logs / (doubt * _TEMPERATURE_PRIOR)).square()).argmin()].exp())
