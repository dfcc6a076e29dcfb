"""Frozen first layers that decorrelate their input. Each is fitted once, before training."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from evae.data.statistics import variance_between_classes
from evae.nets.layers import CONV, Shape


def patches(images: Tensor, size: int, stride: int) -> Tensor:
    """(N, C, *space) → (N, *positions, C·size^dims)"""
    dims = images.ndim - 2
    for axis in range(2, 2 + dims):
        images = images.unfold(axis, size, stride)
    return images.movedim(1, 1 + dims).flatten(1 + dims)


def principal_axes(rows: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The largest variances of the rows, and their directions as rows."""
    centred = (rows - rows.mean(0)).cpu().double() / math.sqrt(len(rows))
    if len(centred) >= centred.shape[1]:
        variances, columns = torch.linalg.eigh(centred.T @ centred)
    else:
        variances, mixtures = torch.linalg.eigh(centred @ centred.T)
        columns = nn.functional.normalize(centred.T @ mixtures, dim=0)
    return variances.flip(0)[:most].clamp(min=0).to(rows), columns.T.flip(0)[:most].to(rows)


class PatchWhitening(nn.Module):
    """A convolution onto the principal axes of small patches, in both signs, so that a ReLU loses nothing."""

    def __init__(self, shape: Shape, stride: int, floor: float) -> None:
        super().__init__()
        self.floor = floor
        dims, size = len(shape) - 1, stride + 2
        axes = min(shape[0] * size**dims, 16 if shape[0] == 1 else 32)
        self.conv = CONV[dims](shape[0], 2 * axes, size, stride).requires_grad_(False)

    def _padded(self, x: Tensor) -> Tensor:
        # The far side gets more where the stride does not divide the size, so that no pixel is dropped.
        padding = [amount for side in reversed(x.shape[2:]) for amount in (1, 1 + -side % self.conv.stride[0])]
        return nn.functional.pad(x, padding, mode="replicate")

    def adapt(self, images: Tensor) -> None:
        size, stride = self.conv.kernel_size[0], self.conv.stride[0]
        images = images[: max(16, 2**20 // images[0].numel())]
        rows = patches(self._padded(images), size, stride).flatten(0, -2)
        variances, axes = principal_axes(rows, self.conv.out_channels // 2)
        filters = rows.new_zeros(self.conv.out_channels // 2, rows.shape[1])
        filters[: len(axes)] = axes / (variances + self.floor * rows.var() + 1e-12).sqrt()[:, None]
        filters = torch.cat([filters, -filters])
        self.conv.load_state_dict({"weight": filters.view_as(self.conv.weight), "bias": -filters @ rows.mean(0)})

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.conv(self._padded(x)))


class VoxelWhitening(nn.Module):
    """The features of registered images, for a linear head.

    It standardises each voxel, damps the strongest patterns, which in fMRI are mostly shared noise, and weights each
    voxel by how much its mean differs between the classes.
    """

    mean: Tensor
    scale: Tensor
    axes: Tensor
    damping: Tensor
    relevance: Tensor
    SHRINKAGE = 2.0  # In units of one voxel's variance. Patterns weaker than this stay nearly as they are.
    NOISE = 1.0

    def __init__(self, shape: Shape, most: int = 256) -> None:
        super().__init__()
        voxels = math.prod(shape)
        rank = min(most, voxels, max(16, 2**24 // voxels))
        self.register_buffer("mean", torch.zeros(voxels))
        self.register_buffer("scale", torch.ones(voxels))
        self.register_buffer("axes", torch.zeros(rank, voxels))
        self.register_buffer("damping", torch.zeros(rank))
        self.register_buffer("relevance", torch.ones(voxels))

    def adapt(self, images: Tensor) -> None:
        rows = images.flatten(1)
        deviation = rows.std(0)
        varies = deviation > 1e-3 * deviation.max()
        self.mean.copy_(rows.mean(0))
        self.scale.copy_(varies / deviation.clamp(min=0.5 * deviation[varies].median()))
        variances, axes = principal_axes((rows - self.mean) * self.scale, len(self.axes))
        self.axes[: len(axes)] = axes
        self.damping[: len(axes)] = 1 - (1 + variances / self.SHRINKAGE).rsqrt()

    def adapt_to_labels(self, images: Tensor, labels: Tensor) -> None:
        rows = self._whitened(images)
        explained = variance_between_classes(rows, labels) / rows.var(0).clamp(min=1e-12) * (self.scale > 0)
        self.relevance.copy_((explained / explained[self.scale > 0].mean().clamp(min=1e-12)).sqrt())

    def _whitened(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            x = (x.flatten(1) - self.mean) * self.scale
            return x - (x @ self.axes.T * self.damping) @ self.axes

    def forward(self, x: Tensor) -> Tensor:
        x = self._whitened(x) * self.relevance
        # For a linear head this is a ridge penalty. Added before the whitening, it would undo it.
        return x + self.NOISE * torch.randn_like(x) if self.training else x
