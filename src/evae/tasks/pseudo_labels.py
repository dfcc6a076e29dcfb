"""Which images of a batch are trained on as classes, and with what weight."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from evae.tasks.alignment import DistributionAlignment
from evae.tasks.task import PseudoLabels

_CONFIDENT = 0.8  # A pseudo-label below this counts for less.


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
        order = confidence.masked_fill(known, _CONFIDENT).argsort(descending=True, stable=True)
        members = one_hot(label[order], classes)
        rank = ((members.cumsum(0) * members).sum(1) - 0.5) / self.alignment.priors[label[order]]
        rows = order[rank.topk(round(self.kept * len(label)), largest=False).indices]
        weights = (confidence[rows, None] / _CONFIDENT).clamp(max=1) ** 4
        self.class_weight.lerp_((one_hot(label[rows], classes) * weights).sum(0), 0.05)
        # Logit adjustment (Menon et al., 2021): whatever the pseudo-labels' priors, the network keeps the labels' own.
        offset = (self.class_weight / self.alignment.labelled / len(rows) + 0.01).log()
        return PseudoLabels(rows, soft[rows], weights, offset)
