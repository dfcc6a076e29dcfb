"""Encoders, images → features, and decoders, latents → one raw output per pixel: Table 1's and the default ones."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from evae.nets.layers import CONV, CONV_TRANSPOSE, POOL, ChannelsLast, Shape, mlp, output_shape


def dense_encoder(shape: Shape, widths: Sequence[int]) -> nn.Sequential:
    return nn.Sequential(nn.Flatten(), *mlp([math.prod(shape), *widths]))


def dense_decoder(shape: Shape, latent_dim: int, widths: Sequence[int]) -> nn.Sequential:
    return nn.Sequential(*mlp([latent_dim, *widths]), nn.Linear(widths[-1], math.prod(shape)))


def table1_conv_encoder(shape: Shape, widths: Sequence[int]) -> nn.Sequential:
    """Convolution, pooling and convolution, each with stride 2, and one dense layer."""
    dims = len(shape) - 1
    first, second, features = widths
    body = nn.Sequential(
        ChannelsLast(),
        CONV[dims](shape[0], first, 3, stride=2, padding=1),
        POOL[dims](2, ceil_mode=True),
        nn.ReLU(inplace=True),
        CONV[dims](first, second, 3, stride=2, padding=1),
        nn.ReLU(inplace=True),
        nn.Flatten(),
    )
    return body.extend(mlp([*output_shape(body, shape), features]))


def conv_encoder(shape: Shape, widths: Sequence[int]) -> nn.Sequential:
    """Halves the image once for each width but the last, which is the number of features."""
    body = nn.Sequential(ChannelsLast())
    for inputs, outputs in itertools.pairwise([shape[0], *widths[:-1]]):
        body.extend([CONV[len(shape) - 1](inputs, outputs, 3, stride=2, padding=1), nn.SiLU()])
    body.append(nn.Flatten())
    return body.extend([nn.Linear(output_shape(body, shape)[0], widths[-1]), nn.SiLU()])


class ConvDecoder(nn.Module):
    """The mirror image of `conv_encoder` with the same widths."""

    def __init__(self, shape: Shape, latent_dim: int, widths: Sequence[int]) -> None:
        super().__init__()
        dims, channels = len(shape) - 1, [*reversed(widths[:-1]), shape[0]]
        coarse = [math.ceil(side / 2 ** (len(channels) - 1)) for side in shape[1:]]
        self.crop: Any = (..., *(slice(side) for side in shape[1:]))
        self.layers = nn.Sequential(
            nn.Linear(latent_dim, widths[-1]),
            nn.SiLU(),
            nn.Linear(widths[-1], channels[0] * math.prod(coarse)),
            nn.Unflatten(1, (channels[0], *coarse)),
            ChannelsLast(),
        )
        for inputs, outputs in itertools.pairwise(channels):
            self.layers.extend([nn.SiLU(), CONV_TRANSPOSE[dims](inputs, outputs, 4, stride=2, padding=1)])

    def forward(self, z: Tensor) -> Tensor:
        *layers, last = self.layers
        for layer in layers:
            z = layer(z)
        in_phases = last.out_channels == 1 and z.device.type == "cpu" and not torch.is_grad_enabled()
        return (_in_phases(z, last) if in_phases else cast(Tensor, last(z)))[self.crop]


def _in_phases(x: Tensor, layer: Any) -> Tensor:
    """A decoder's transposed convolution onto one channel, as a plain one for each phase (Shi et al., 2016).

    On a CPU that is two to four times as fast.
    """
    dims = x.ndim - 2
    taps, phases = range(1, 2 * dims, 2), range(2, 2 * dims + 1, 2)
    filters = layer.weight.reshape(x.shape[1], *[2] * 2 * dims).flip(*taps).permute(*phases, 0, *taps)
    convolve = nn.functional.conv2d if dims == 2 else nn.functional.conv3d
    y = convolve(x, filters.flatten(0, dims - 1), layer.bias.repeat(2**dims), padding=1)
    y = y.unflatten(1, [2] * dims).permute(0, *(axis for n in range(1, dims + 1) for axis in (n + dims, n)))
    padded: Tensor = y.reshape(len(x), 1, *(2 * side + 2 for side in x.shape[2:]))
    return padded[(slice(None),) * 2 + (slice(1, -1),) * dims]


class AddMeanImage(nn.Module):
    """Makes a decoder start at the training images' mean, and not at mid-grey."""

    offset: Tensor

    def __init__(self, pixels: int, *, sigmoid: bool) -> None:
        super().__init__()
        self.sigmoid = sigmoid
        self.register_buffer("offset", torch.zeros(pixels))

    def adapt(self, images: Tensor) -> None:
        mean = images.mean(0).flatten()
        self.offset.copy_(mean.logit(eps=0.005) if self.sigmoid else 4 * (mean - 0.5))

    def forward(self, output: Tensor) -> Tensor:
        return output.flatten(1) + self.offset
