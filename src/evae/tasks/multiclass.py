"""One class for each image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from evae.analysis import metrics
from evae.tasks import discriminant
from evae.tasks.alignment import DistributionAlignment
from evae.tasks.ridge import Ridge
from evae.tasks.task import PseudoLabels

UNSURE_BELOW = 0.8  # Such a prediction is marked `unsure`, and such a pseudo-label counts for less.
_TEMPERATURE_PRIOR = 0.4  # The deviation of its logarithm. A few labels that are all right must not mean certainty.
_USUAL_SCALE = 2.0  # From a linear head's scores to logits.


@dataclass(frozen=True)
class Multiclass:
    label_counts: tuple[int, ...]
    balanced: bool  # Whether a prediction is the class that most exceeds its prior, and not the likeliest.

    @property
    def outputs(self) -> int:
        return len(self.label_counts)

    @property
    def priors(self) -> Tensor:
        counts = torch.tensor(self.label_counts or (1,))
        return counts / counts.sum()

    def soft_targets(self, targets: Tensor) -> Tensor:
        return one_hot(targets, self.outputs).float()

    def loss(self, logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        return cross_entropy(logits, targets, label_smoothing=smoothing, reduction="none")

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def pseudo_labeller(self, kept: float) -> nn.Module:
        return ClassBalancedPseudoLabels(self.priors, kept)

    def balanced_scores(self, probabilities: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        weights = 1 / (targets.bincount()[targets] * len(torch.unique(targets))).double()
        return (torch.from_numpy(self.decided(probabilities.numpy())) == targets).double(), weights

    def decided(self, probabilities: np.ndarray) -> np.ndarray:
        """Positions of classes. Further columns, for classes that the model lacks, are never chosen."""
        own = probabilities[..., : self.outputs]
        return np.asarray((own / self.priors.numpy() if self.balanced else own).argmax(-1))

    def linear(self, problem: Ridge, *, self_trains: bool) -> Tensor:
        return discriminant.weights(problem, self.outputs, self_trains=self_trains)

    def calibration(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Temperature scaling. The scores know no priors, so those are added."""
        measured = torch.tensor(self.label_counts)[targets] > 1  # A class's only label was scored without any.
        scale = _best_scale(scores[measured] * _USUAL_SCALE, self.priors.log(), targets[measured], 2) * _USUAL_SCALE
        return scale * torch.eye(self.outputs), self.priors.log()

    def inverse_temperature(self, probabilities: Tensor, targets: Tensor) -> float:
        """Temperature scaling (Guo et al., 2017)."""
        return _best_scale(probabilities.clamp(min=1e-30).log(), 0, targets)

    def calibrated(self, probabilities: Tensor, inverse_temperature: Tensor) -> Tensor:
        return (probabilities.clamp(min=1e-30).log() * inverse_temperature).softmax(-1)

    def metrics(
        self, probabilities: np.ndarray, names: Sequence[str], targets: np.ndarray, groups: np.ndarray, *, plots: bool
    ) -> dict[str, Any]:
        return metrics.classification(probabilities, self.decided(probabilities), names, targets, groups, plots=plots)

    def columns(self, probabilities: np.ndarray, names: Sequence[Any], odd: np.ndarray) -> dict[str, Any]:
        decided = self.decided(probabilities)
        confidence = probabilities[np.arange(len(decided)), decided]
        return {
            "label": [names[position] for position in decided],
            "confidence": confidence,
            "unsure": (confidence < UNSURE_BELOW) | odd,
            **{f"p_{name}": column for name, column in zip(names, probabilities.T, strict=True)},
        }


def _best_scale(logits: Tensor, offset: Tensor | float, targets: Tensor, doubt: float = 1) -> float:
    """The mode of its posterior. `doubt` widens the prior."""
    logs = torch.linspace(-3, 1.5, 91)
    losses = torch.stack([cross_entropy(logits * each.exp() + offset, targets, reduction="sum") for each in logs])
    return float(logs[(losses + 0.5 * (logs / (doubt * _TEMPERATURE_PRIOR)).square()).argmin()].exp())


class ClassBalancedPseudoLabels(nn.Module):
    """The most confident share of each class (Zou et al., 2018), so that no class feeds on its own errors."""

    class_weight: Tensor  # Of the pseudo-labels in a batch, as a moving average.
    pooled = ("class_weight",)

    def __init__(self, priors: Tensor, kept: float) -> None:
        super().__init__()
        self.alignment, self.kept = DistributionAlignment(priors), kept
        self.register_buffer("class_weight", torch.zeros_like(priors))

    def forward(self, probabilities: Tensor, targets: Tensor, known: Tensor) -> PseudoLabels:
        classes = len(self.class_weight)
        soft = one_hot(targets.where(known, 0), classes).where(known[:, None], self.alignment(probabilities))
        confidence, label = soft.max(1)
        order = confidence.masked_fill(known, UNSURE_BELOW).argsort(descending=True, stable=True)
        members = one_hot(label[order], classes)
        rank = ((members.cumsum(0) * members).sum(1) - 0.5) / self.alignment.priors[label[order]]
        rows = order[rank.topk(round(self.kept * len(label)), largest=False).indices]
        weights = (confidence[rows, None] / UNSURE_BELOW).clamp(max=1) ** 4
        self.class_weight.lerp_((one_hot(label[rows], classes) * weights).sum(0), 0.05)
        # Logit adjustment (Menon et al., 2021): whatever the pseudo-labels' priors, the network keeps the labels' own.
        offset = (self.class_weight / self.alignment.labelled / len(rows) + 0.01).log()
        return PseudoLabels(rows, soft[rows], weights, offset)
