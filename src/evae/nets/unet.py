"""The small U-Net that gives a flow's velocity on a latent grid."""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pixel_shuffle, silu

from evae.nets.residual import Filters

_FREQUENCIES = 16
_FIRST_GAIN = 0.2


class _Block(nn.Module):
    """Residual, and modulated by the embedding as in FiLM (Perez et al., 2018). Muon keeps it stable without a norm."""

    def __init__(self, width: int, embedding: int) -> None:
        super().__init__()
        self.modulation = nn.Linear(embedding, 2 * width)
        self.first, self.second = Filters(width, width), Filters(width, width)
        self.gain = nn.Parameter(torch.full((width, 1, 1), _FIRST_GAIN))
        nn.init.zeros_(self.modulation.weight)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.modulation(embedding)[..., None, None].chunk(2, 1)
        branch = torch.addcmul(shift, self.first(silu(x)), 1 + scale)
        return torch.addcmul(x, self.second(silu(branch)), self.gain.to(x.dtype))


class UNet(nn.Module):
    """Two levels. `shape` is (channels, height, width), with even sides. `kinds` counts the classes that it is told."""

    def __init__(self, shape: tuple[int, int, int], width: int, blocks: int, conditions: int, kinds: int) -> None:
        super().__init__()
        embedding = 4 * width
        self.time, self.condition = nn.Linear(2 * _FREQUENCIES, embedding), nn.Linear(conditions, embedding)
        self.kind, self.mix = nn.Embedding(kinds, embedding), nn.Linear(embedding, embedding)
        self.layout = nn.Linear(conditions, math.prod(shape))  # Lets the condition say where things are.
        self.entry, self.exit = nn.Conv2d(2 * shape[0], width, 3, padding=1), nn.Conv2d(width, shape[0], 3, padding=1)
        self.position = nn.Parameter(0.1 * torch.randn(width, *shape[1:]))
        self.down, self.up = Filters(width, 2 * width, stride=2), Filters(2 * width, 4 * width, size=1)
        self.before = nn.ModuleList(_Block(width, embedding) for _ in range(blocks - 1))
        self.middle = nn.ModuleList(_Block(2 * width, embedding) for _ in range(blocks))
        self.after = nn.ModuleList(_Block(width, embedding) for _ in range(blocks))
        nn.init.normal_(self.kind.weight, std=0.5)
        for layer in (self.layout, self.exit):
            nn.init.zeros_(layer.weight)

    def forward(self, x: Tensor, time: Tensor, condition: Tensor, kind: Tensor) -> Tensor:
        angles = time[:, None] * torch.logspace(0, 2, _FREQUENCIES).to(time)
        told = self.time(torch.cat([angles.sin(), angles.cos()], 1)) + self.condition(condition) + self.kind(kind)
        embedding = silu(self.mix(silu(told)))
        x = torch.cat([x, self.layout(condition).view_as(x).float()], 1)
        fine = self.entry(x.contiguous(memory_format=torch.channels_last))
        fine = _through(self.before, fine + self.position.to(fine.dtype), embedding)
        coarse = _through(self.middle, self.down(fine), embedding)
        fine = _through(self.after, fine + pixel_shuffle(self.up(coarse), 2), embedding)
        return cast(Tensor, self.exit(silu(fine)).float())


def _through(blocks: nn.ModuleList, x: Tensor, embedding: Tensor) -> Tensor:
    for block in blocks:
        x = block(x, embedding)
    return x
