"""A Bayesian network with mean-field Gaussian weights, on labels only."""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from evae.methods.method import ClassifierMethod
from evae.recipes.networks import Networks
from evae.training.stages import Batch, Losses, ParameterGroup, Stage, Update

DRAWS = 8
FIRST_SPREAD = 0.1  # Of a weight, as a share of its prior's.
# With far more weights than labels the true KL term holds the posterior at the prior, so it counts per weight.
KL_WEIGHT = 0.1


class BNN(ClassifierMethod):
    """The classifier's parameters are the posterior means. Each prior is N(0, 2 / fan-in)."""

    swaps_weights = True

    def __init__(self, networks: Networks) -> None:
        super().__init__(networks, ema=False)
        weights = {
            name: each for name, each in self.classifier.named_parameters() if each.requires_grad and each.ndim > 1
        }
        self.priors = {name: math.sqrt(2 / weight[0].numel()) for name, weight in weights.items()}
        self.log_spreads = nn.ParameterList(torch.full_like(each, math.log(FIRST_SPREAD)) for each in weights.values())

    def forward(self, batch: Batch, progress: float) -> Losses:
        count = sum(spread.numel() for spread in self.log_spreads)
        return {
            "labels": cross_entropy(self.drawn(self.augment(batch.labelled)), batch.labels),
            "kl": KL_WEIGHT * self.kl() / count,
        }

    def kl(self) -> Tensor:
        terms = [
            0.5 * ((2 * log_spread).expm1() + (self.classifier.get_parameter(name) / prior).square()) - log_spread
            for (name, prior), log_spread in zip(self.priors.items(), self.log_spreads, strict=True)
        ]
        return torch.stack([term.sum() for term in terms]).sum()

    def drawn(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Logits under one draw of the weights."""
        weights = {}
        for (name, prior), log_spread in zip(self.priors.items(), self.log_spreads, strict=True):
            noise = torch.randn(log_spread.shape, generator=generator, device=x.device)
            weights[name] = self.classifier.get_parameter(name) + prior * log_spread.exp() * noise
        return cast(Tensor, functional_call(self.classifier, weights, x))

    def logits(self, x: Tensor) -> Tensor:
        generator = torch.Generator(x.device).manual_seed(0)  # The same draws for every batch.
        return torch.stack([self.drawn(x, generator).log_softmax(1) for _ in range(DRAWS)]).logsumexp(0)

    def stages(self) -> list[Stage]:
        groups = [*self.networks.groups(self.classifier), ParameterGroup(list(self.log_spreads), "adam", 1e-3)]
        return [Stage([Update(self, groups)], labelled=self.recipe.optimiser.batch_size)]
