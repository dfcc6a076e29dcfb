"""The deeper encoder and decoder of a run without labels, which can spend all its time on them."""

import itertools
import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from evae.nets.layers import ChannelsLast, Conv2d, Shape, output_shape

_FIRST_GAIN = 0.3


class Filters(Conv2d):
    """A convolution whose filters Muon keeps at unit length on average."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, size: int = 3) -> None:
        super().__init__(inputs, outputs, size, stride, padding=size // 2)
        nn.init.orthogonal_(self.weight)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(nn.SiLU(), Filters(width, width), nn.SiLU(), Filters(width, width))
        self.gain = nn.Parameter(torch.full((), _FIRST_GAIN))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(x, self.branch(x), self.gain.to(x.dtype))


def filters(network: nn.Module) -> list[Tensor]:
    return [layer.weight for layer in network.modules() if isinstance(layer, Filters)]


def encoder(shape: Shape, widths: Sequence[int], features: int) -> nn.Sequential:
    """Halves the image once for each width. Its blocks work at the smallest size, where they cost least."""
    body = nn.Sequential(ChannelsLast(), nn.Conv2d(shape[0], widths[0], 4, stride=2, padding=1))
    for inputs, outputs in itertools.pairwise(widths):
        body.extend([nn.SiLU(), Filters(inputs, outputs, stride=2)])
    body.extend(_Block(widths[-1]) for _ in range(2))
    body.extend([nn.SiLU(), Filters(widths[-1], widths[-1], stride=2), nn.SiLU(), nn.Flatten()])
    return body.extend([nn.Linear(output_shape(body, shape)[0], features), nn.SiLU()])


class Decoder(nn.Module):
    """Doubles the image once for each width, the last one first."""

    def __init__(self, shape: Shape, latent_dim: int, widths: Sequence[int], features: int) -> None:
        super().__init__()
        coarse = [math.ceil(side / 2 ** len(widths)) for side in shape[1:]]
        self.crop, narrow = (..., *(slice(side) for side in shape[1:])), max(4, widths[-1] // 4)
        self.layers = nn.Sequential(
            nn.Linear(latent_dim, features),
            nn.SiLU(),
            nn.Linear(features, narrow * math.prod(coarse)),
            nn.Unflatten(1, (narrow, *coarse)),
            ChannelsLast(),
            Filters(narrow, widths[-1]),
            *(_Block(widths[-1]) for _ in range(2)),
        )
        for inputs, outputs in itertools.pairwise(widths[::-1]):
            self.layers.extend([_Block(inputs), nn.SiLU(), Filters(inputs, 4 * outputs), nn.PixelShuffle(2)])
        last = nn.Conv2d(widths[0], 4 * shape[0], 3, padding=1)
        self.layers.extend([_Block(widths[0]), nn.SiLU(), last, nn.PixelShuffle(2)])

    def forward(self, z: Tensor) -> Tensor:
        return cast(Tensor, self.layers(z)[self.crop])
