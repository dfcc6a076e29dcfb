"""Optimisers, with their whole state as a list of tensors that exists before the first step."""

import math
from typing import Any, cast

import torch
from torch import Tensor

from evae.training.precision import has_bfloat16
from evae.training.stages import ParameterGroup

_WARM_UP_STEPS = 20
_DECAY_SHARE = 0.7


def schedule(step: int, progress: float) -> float:
    return min(1, (step + 1) / _WARM_UP_STEPS) * min(1, (1 - progress) / _DECAY_SHARE + 0.01)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised (Jordan et al., 2024), on filters that are kept at unit length on average.

    PyTorch's own takes only matrices, and has no such norm.
    """

    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for parameter in group["params"]:
            mean = self.state[parameter]["exp_avg"].lerp_(parameter.grad, 1 - group["momentum"])
            direction = orthogonalised(parameter.grad.lerp(mean, group["momentum"]).flatten(1)).view_as(parameter)
            parameter.mul_(math.sqrt(len(parameter)) / parameter.norm()).sub_(direction, alpha=group["lr"])


def orthogonalised(matrix: Tensor) -> Tensor:
    """Three quintic Newton-Schulz steps, which bring the larger singular values near 1."""
    x = matrix / (torch.linalg.norm(matrix) + 1e-12)
    x = x.bfloat16() if has_bfloat16(x.device) else x
    for _ in range(3):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return cast(Tensor, x)


def optimiser_for(group: ParameterGroup) -> tuple[torch.optim.Optimizer, list[Tensor]]:
    """Also returns the tensors that a run saves."""
    parameters, rmsprop = group.parameters, group.optimiser == "rmsprop"
    means = [*map(torch.zeros_like, parameters)]
    optimiser: torch.optim.Optimizer
    if group.optimiser == "muon":
        optimiser = Muon(parameters, {"lr": 0.0, "momentum": 0.8})
        optimiser.state.update({each: {"exp_avg": mean} for each, mean in zip(parameters, means, strict=True)})
        return optimiser, means
    # RMSprop has no fused kernel, but it equals Adam without momentum once the bias correction has run out.
    optimiser = torch.optim.Adam(parameters, betas=(0.0 if rmsprop else 0.9, 0.99), fused=True)
    squares, steps = [*map(torch.zeros_like, parameters)], parameters[0].new_full((len(parameters),), 1e6 * rmsprop)
    for each, *state in zip(parameters, means, squares, steps, strict=True):
        optimiser.state[each] = dict(zip(("exp_avg", "exp_avg_sq", "step"), state, strict=True))
    return optimiser, [*([] if rmsprop else means), *squares, steps]
