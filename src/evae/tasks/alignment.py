"""Distribution alignment (Berthelot et al., 2020) to class priors that are estimated from the unlabelled images."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

_MOMENTUM = 0.03
_SETTLING_STEPS = 50  # So long, the teacher is still much as the labels alone made it.
_SLACK = 0.2  # In the logarithm of a prior.
_UNCERTAINTY = 0.4  # Of the teacher's own uncertainty about a class, which a change of its prior must exceed.
_GAIN = 0.3
_INFORMATIVE = 0.4  # Pseudo-labels that explain this share of the classes' variance are not sharpened.


class DistributionAlignment(nn.Module):
    """Notices when the pseudo-labels' class shares drift, and pushes them back.

    The labels need not be a fair sample of the classes, so the data's priors are found by online EM (Saerens et al.,
    2002). But self-training feeds its own errors back into that estimate, until one class swallows another. So a prior
    may only move the way that the labels-only teacher pointed, and at most twice as far. A bias on the logits then
    holds the pseudo-labels to the priors.
    """

    labelled: Tensor  # The classes' shares among the labels,
    priors: Tensor  # among all images as estimated so far,
    reference: Tensor  # and as the labels-only teacher estimated them.
    estimate: Tensor
    bias: Tensor
    steps: Tensor
    pooled = ("priors", "reference", "estimate", "bias")

    def __init__(self, labelled: Tensor) -> None:
        super().__init__()
        self.register_buffer("labelled", labelled.clone(), persistent=False)
        for name in ("priors", "reference", "estimate"):
            self.register_buffer(name, labelled.clone())
        self.register_buffer("bias", torch.zeros_like(labelled))
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, probabilities: Tensor) -> Tensor:
        # Targets that barely differ between images would teach the network to be flat too, so they are sharpened.
        explained = probabilities.var(0, correction=0).sum() / (1 - probabilities.mean(0).square().sum() + 1e-6)
        power = (4 - 3 * explained / _INFORMATIVE).clamp(1, 3)
        posterior = normalize((probabilities / self.labelled) ** power * self.priors, p=1)

        settling = self.steps.add_(1) <= _SETTLING_STEPS
        self.estimate.lerp_(posterior.mean(0), _MOMENTUM + 0.1 * settling)
        uncertainty = _UNCERTAINTY * power * (posterior * (1 - posterior)).mean(0)
        gap = self.estimate - self.labelled
        wanted = self.labelled + gap * (1 - (uncertainty / gap.abs().clamp(min=1e-9)).clamp(max=1) ** 3)
        self.reference.copy_(wanted.where(settling, self.reference))
        reach = 2 * (self.reference / self.labelled).log()
        change = (wanted / self.labelled).log().clamp(reach.clamp(max=0) - _SLACK, reach.clamp(min=0) + _SLACK)
        self.priors.copy_(normalize(self.labelled * change.clamp(min=-5).exp(), p=1, dim=0))

        aligned = normalize(posterior * self.bias.exp(), p=1)
        error = (self.priors - aligned.mean(0)) / (self.priors * len(self.priors)).sqrt()
        self.bias.add_(_GAIN * (error - error.mean())).clamp_(-5, 5)
        return aligned
