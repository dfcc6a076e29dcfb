"""Optimisers whose whole state is a list of tensors, and whose steps never wait for the device."""

import math

import torch
from torch import Tensor

from evae.training.precision import has_bfloat16
from evae.training.stages import Group

_WARM_UP_STEPS = 20
_DECAY_SHARE = 0.7


def schedule(step: int, progress: float) -> float:
    return min(1, (step + 1) / _WARM_UP_STEPS) * min(1, (1 - progress) / _DECAY_SHARE + 0.01)


class Adam:
    """PyTorch's fused kernel, called directly: one pass over memory, and none of `Optimizer`'s start-up time."""

    momentum = 0.9
    first_step = 0.0

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters = parameters
        self.means = [torch.zeros_like(parameter) for parameter in parameters if self.momentum]
        self.squares = [torch.zeros_like(parameter) for parameter in parameters]
        self.count = parameters[0].new_full((), self.first_step)
        self.state = [*self.means, *self.squares, self.count]

    def step(self, rate: float) -> None:
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in self.parameters]
        counts = [self.count.add_(1)] * len(gradients)
        torch._fused_adam_(
            self.parameters, gradients, self.means or gradients, self.squares, [], counts, lr=rate,
            beta1=self.momentum, beta2=0.99, weight_decay=0, eps=1e-8, amsgrad=False, maximize=False,
        )  # fmt: skip


class RMSprop(Adam):
    """RMSprop has no fused kernel, but it equals Adam without momentum once the bias correction has run out."""

    momentum = 0.0
    first_step = 1e6


class Muon:
    """Nesterov momentum, orthogonalised, on filters that are kept at unit length on average."""

    momentum = 0.8

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters = parameters
        self.state = [torch.zeros_like(parameter) for parameter in parameters]

    def step(self, rate: float) -> None:
        for parameter, mean in zip(self.parameters, self.state, strict=True):
            assert parameter.grad is not None
            mean.lerp_(parameter.grad, 1 - self.momentum)
            direction = orthogonalised(parameter.grad.lerp(mean, self.momentum).flatten(1))
            parameter.mul_(math.sqrt(len(parameter)) / parameter.norm()).sub_(direction.view_as(parameter), alpha=rate)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Three quintic Newton-Schulz steps, which bring the larger singular values near 1."""
    x = matrix / (matrix.norm() + 1e-12)
    x = x.bfloat16() if has_bfloat16(x.device) else x
    for _ in range(3):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


Optimiser = Adam | Muon


def optimiser_for(group: Group) -> Optimiser:
    kinds: dict[str, type[Adam] | type[Muon]] = {"adam": Adam, "rmsprop": RMSprop, "muon": Muon}
    return kinds[group.optimiser](group.parameters)
