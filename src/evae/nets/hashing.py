"""Perceptual hashes of images, to tell when a generated one is a near copy of a real one.

A hash is the signs of random projections (Charikar, 2002) of a band-passed grey thumbnail, so the share of bits in
which two differ estimates the angle between the thumbnails.
"""

import functools
import itertools
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

BITS = 512
_SIDES, _SHIFTS = {2: 64, 3: 24}, {2: 6, 3: 2}  # Of the thumbnail, for flat images and for volumes.
_BAND = (1.0, 2.0)  # Deviations of two blurs, in its pixels. Coarser patterns are anatomy that all images share.
SMALLEST = 24  # Pixels on the longest side. Smaller images of different things are as alike as copies.
_NEIGHBOURS = 10
_RATIO = 0.7
_SHORTLIST, _FIRST_BITS = 200, 128


def hashes(images: Tensor) -> Tensor:
    """(N, channels, *space) → (N, BITS / 8) bytes."""
    dims = images.ndim - 2
    centres = _thumbnails(images, slice(_SHIFTS[dims], -_SHIFTS[dims], 2))
    return torch.from_numpy(np.packbits((centres.flatten(1) @ _projections(dims) > 0).numpy(), 1))


class CopyCheck:
    """Against the real images with these hashes, allowing for mirroring and for shifts of a tenth of the side."""

    def __init__(self, real: Tensor) -> None:
        self.real = torch.from_numpy(np.unpackbits(real.numpy(), 1).view(np.int8) * 2 - 1)
        self.starts = self.real[:, :_FIRST_BITS].float().split(2048)  # Parts whose products stay in the cache.

    def nearest(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's nearest real one, and whether it is a copy.

        As in Carlini et al. (2023), a copy is far nearer to one real image than to the others around it. A fixed
        distance would not do, because how alike two patients' scans are depends on the organ.
        """
        rows, ratios = zip(*map(self._nearest, _thumbnails(images)), strict=True)
        return torch.stack(rows), torch.stack(ratios) < _RATIO

    def _nearest(self, thumbnail: Tensor) -> tuple[Tensor, Tensor]:
        dims, rows = thumbnail.ndim, torch.arange(len(self.real))
        mirrors = itertools.chain.from_iterable(itertools.combinations(range(dims), n) for n in range(dims + 1))
        windows = torch.stack([thumbnail.flip(axes) for axes in mirrors])
        for axis in range(1, dims + 1):
            windows = windows.unfold(axis, _SIDES[dims] - 2 * _SHIFTS[dims], 1)
        signs = (_every(2, windows, dims).flatten(dims + 1) @ _projections(dims) > 0) * 2.0 - 1
        if len(rows) > 2 * _SHORTLIST:
            some = _every(_SHIFTS[dims] // 2, signs[..., :_FIRST_BITS].movedim(-1, 0), dims).flatten(1).T
            rows = torch.cat([(some @ each.T).amax(0) for each in self.starts]).topk(_SHORTLIST).indices
        distances = BITS - (signs.flatten(0, -2) @ self.real[rows].float().T).amax(0)
        near = distances.topk(min(_NEIGHBOURS, math.ceil((len(rows) + 1) / 2)), largest=False)
        return rows[near.indices[0]], near.values[0] / near.values[-1].clamp(min=1)


def _every(step: int, x: Tensor, dims: int) -> Tensor:
    """Along each of the last `dims` axes."""
    return x[(slice(None),) * (x.ndim - dims) + (slice(None, None, step),) * dims]


def _thumbnails(images: Tensor, kept: slice = slice(None)) -> Tensor:
    """Their `kept` pixels along each axis."""
    grey, blurred = images.float().cpu().mean(1), []
    for deviation in _BAND:
        x = grey
        for side in grey.shape[1:]:
            x = x.movedim(1, -1) @ _resized_and_blurred(side, _SIDES[grey.ndim - 1], deviation)[:, kept]
        blurred.append(x)
    return blurred[0] - blurred[1]


@functools.cache
def _resized_and_blurred(old: int, new: int, deviation: float) -> Tensor:
    """The matrix, (old, new), that does both to one axis."""
    places = torch.arange(new) / deviation
    kernel = (-((places[:, None] - places) ** 2) / 2).softmax(0)
    kernel[kernel < 1e-12] = 0  # Denormal numbers would make each product many times slower.
    return torch.matmul(functional.adaptive_avg_pool1d(torch.eye(old), new), kernel)


@functools.cache
def _projections(dims: int) -> Tensor:
    """NumPy promises that this generator's numbers never change, and saved runs depend on them."""
    values = (_SIDES[dims] // 2 - _SHIFTS[dims]) ** dims
    return torch.from_numpy(np.random.RandomState(0).standard_normal((values, BITS))).float()
