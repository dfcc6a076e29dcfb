"""Convolutions of three taps an axis by Winograd's minimal filtering (Lavin and Gray, 2016), in float32 on a CPU.

Along each axis, m outputs take m + 2 multiplications for each pair of channels, in place of 3 m. The result is off by
about 5e-5 of its size in images and 5e-4 in volumes, well under bfloat16's rounding. Training and the flow use it.
"""

import functools
import math
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_POINTS = (0, 1, -1, 0.5, -2, -0.5, 2, 0.25, -4)  # Besides infinity. Small ones and their inverses round little.
_TILE = len(_POINTS) - 1
_ROWS = 64  # Tiles in one matrix product. With more, their transforms would leave the cache.
enabled = ContextVar("winograd", default=False)


def pays(x: Tensor, weight: Tensor) -> bool:
    """Transforms cost in proportion to the channels and the side, and the filters' whatever the batch."""
    if not enabled.get():
        return False
    (outputs, inputs, *_), space = weight.shape, x.shape[2:]
    wide = inputs * outputs / (inputs + outputs) * (len(space) - 1) >= 12 + max(space) / 4
    return wide and len(x) * _tiles(space) >= 24


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """With a stride of one and zero padding of one."""
    result: Tensor = _Convolution.apply(x, weight)
    return result


def _tiles(space: Sequence[int]) -> int:
    return math.prod(math.ceil(side / _TILE) for side in space)


@functools.cache
def _matrices(side: int) -> tuple[Tensor, Tensor, Tensor]:
    """For one axis: the transforms of inputs and of outputs, (points, tiles, side), and of filters, (points, 3)."""
    tiles = _tiles([side])
    size = math.ceil(side / tiles)
    points = torch.tensor(_POINTS[: size + 1], dtype=torch.float64)

    def powers(count: int) -> Tensor:
        return torch.cat([points[:, None] ** torch.arange(count), torch.eye(count)[-1:]])

    def tiled(matrix: Tensor, padding: int) -> Tensor:
        positions = torch.arange(matrix.shape[1])[:, None] + size * torch.arange(tiles) - padding
        return torch.einsum("pi,its->pts", matrix, (positions[..., None] == torch.arange(side)).double()).float()

    return tiled(powers(size + 2).inverse().T, 1), tiled(powers(size), 0), powers(3).float()


def _transformed(x: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """(N, C, *space) → (points, tiles · N, C)"""
    channels, points, rest = x.shape[1], 1, len(x) * x.shape[1]
    x = x.movedim((0, 1), (-2, -1))
    for matrix in reversed(matrices):
        x = x.reshape(-1, matrix.shape[2], points, rest).transpose(1, 2).flatten(0, 1)
        x = torch.bmm(matrix.flatten(0, 1).expand(len(x), -1, -1), x)
        points, rest = points * len(matrix), rest * matrix.shape[1]
    return x.view(points, -1, channels)


def _transposed(x: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """The adjoint of `_transformed`."""
    points, rest, channels = len(x), x[0].numel(), x.shape[2]
    for matrix in matrices:
        points, rest, rows = points // len(matrix), rest // matrix.shape[1], matrix.flatten(0, 1)
        x = x.reshape(-1, len(rows), rest)
        x = torch.bmm(rows.T.expand(len(x), -1, -1), x).unflatten(0, (-1, points)).transpose(1, 2)
    return x.view(*(matrix.shape[2] for matrix in matrices), -1, channels).movedim((-2, -1), (0, 1))


def _channels_last(like: Tensor, channels: int) -> Tensor:
    """Detached, since autograd forbids changing a function's result in place if that is a view."""
    return like.new_empty(len(like), *like.shape[2:], channels).movedim(-1, 1).detach()


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.inputs, ctx.outputs, taps = zip(*map(_matrices, x.shape[2:]), strict=True)
        ctx.taps, ctx.chunk = functools.reduce(torch.kron, reversed(taps)), math.ceil(_ROWS / _tiles(x.shape[2:]))
        backwards = weight.permute(*reversed(range(weight.ndim)))
        filters = (ctx.taps @ backwards.reshape(ctx.taps.shape[1], -1)).view(-1, x.shape[1], len(weight))
        y, kept = _channels_last(x, len(weight)), []
        for part, result in zip(x.split(ctx.chunk), y.split(ctx.chunk), strict=True):
            tiles = _transformed(part, ctx.inputs)
            result.copy_(_transposed(tiles @ filters, ctx.outputs))
            kept += [tiles] * ctx.needs_input_grad[1]
        ctx.save_for_backward(filters, *kept)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        filters, *kept = ctx.saved_tensors
        of_x, of_filters = _channels_last(gradient, filters.shape[1]), torch.zeros_like(filters)
        for number, (part, result) in enumerate(zip(gradient.split(ctx.chunk), of_x.split(ctx.chunk), strict=True)):
            tiles = _transformed(part, ctx.outputs)
            if ctx.needs_input_grad[0]:
                result.copy_(_transposed(tiles @ filters.mT, ctx.inputs))
            if kept:
                of_filters.baddbmm_(kept[number].mT, tiles)
        backwards = (ctx.taps.T @ of_filters.flatten(1)).view(*[3] * len(ctx.inputs), *filters.shape[1:])
        of_weight = backwards.permute(*reversed(range(backwards.ndim)))
        return of_x if ctx.needs_input_grad[0] else None, of_weight if kept else None
