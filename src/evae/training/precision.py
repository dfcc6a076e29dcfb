"""Mixed precision, where the hardware has it."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from evae.training.processes import Team
from evae.training.stages import Losses, Update


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class Backward:
    """Evaluates an update's losses, and leaves their gradients on its parameters.

    Autocast makes a new copy of each weight and gradient at every step. Dense layers do so little arithmetic per
    weight that this shows, so for the length of a pass they hold bfloat16 copies that are kept and reused. DDP fixes
    each gradient's type in advance, so several processes go without.
    """

    def __init__(self, update: Update, team: Team) -> None:
        self.team, self.mixed = team, has_bfloat16(team.device)
        self.parameters = [parameter for group in update.groups for parameter in group.parameters]
        copied = self.mixed and team.size == 1
        self.dense = [parameter for group in update.groups for parameter in group.dense if copied]
        self.masters = [parameter.data for parameter in self.dense]
        self.copies = [master.bfloat16() for master in self.masters]
        self.gradients = [torch.empty_like(master) for master in self.masters]

    def __call__(self, objective: Callable[[], Losses]) -> tuple[tuple[str, ...], Tensor]:
        """The losses' names and values."""
        for parameter in self.parameters:
            parameter.grad = None
        try:
            for parameter, master, copy in zip(self.dense, self.masters, self.copies, strict=True):
                parameter.data = copy.copy_(master)
            with torch.autocast(self.team.device.type, torch.bfloat16, enabled=self.mixed):
                losses = self.team.evaluate(self.parameters, objective)
            values = torch.stack(list(losses.values()))
            values.sum().backward()
        finally:
            for parameter, master, gradient in zip(self.dense, self.masters, self.gradients, strict=True):
                short, parameter.grad, parameter.data = parameter.grad, None, master
                parameter.grad = None if short is None else gradient.copy_(short)
        return tuple(losses), values.detach()
