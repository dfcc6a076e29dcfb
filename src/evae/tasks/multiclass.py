"""One class for each image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from evae.analysis import metrics
from evae.tasks.alignment import DistributionAlignment
from evae.tasks.task import PseudoLabels

UNSURE_BELOW = 0.8  # Such a prediction is marked `unsure`, and such a pseudo-label counts for less.
_TEMPERATURE_PRIOR = 0.4  # The deviation of its logarithm. A few labels that are all right must not mean certainty.


@dataclass(frozen=True)
class Multiclass:
    label_counts: tuple[int, ...]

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
        return (probabilities.argmax(-1) == targets).double(), weights

    def inverse_temperature(self, probabilities: Tensor, targets: Tensor) -> float:
        """Temperature scaling (Guo et al., 2017), at the mode of the posterior."""
        candidates, logits = torch.linspace(-3, 1.5, 91), probabilities.clamp(min=1e-30).log()
        losses = torch.stack([self.loss(logits * each.exp(), targets).sum() for each in candidates])
        return float(candidates[(losses + 0.5 * (candidates / _TEMPERATURE_PRIOR).square()).argmin()].exp())

    def calibrated(self, probabilities: Tensor, inverse_temperature: Tensor) -> Tensor:
        return (probabilities.clamp(min=1e-30).log() * inverse_temperature).softmax(-1)

    metrics = staticmethod(metrics.classification)

    def columns(self, probabilities: np.ndarray, names: Sequence[Any], odd: np.ndarray) -> dict[str, Any]:
        return {
            "label": [names[position] for position in probabilities.argmax(1)],
            "confidence": probabilities.max(1),
            "unsure": (probabilities.max(1) < UNSURE_BELOW) | odd,
            **{f"p_{name}": column for name, column in zip(names, probabilities.T, strict=True)},
        }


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
