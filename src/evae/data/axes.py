"""Which axis of an array of images is which, and resizing along them."""

import math
from collections.abc import Sequence

import numpy as np

from evae.errors import EvaeError

MOST_CHANNELS = 8
_SURELY_CHANNELS = 4  # A longer last axis of (N, a, b, c) makes volumes.


def channel_axis(shape: Sequence[int]) -> int | None:
    """Where an array of this shape, with one row per image, keeps its channels."""
    if len(shape) == 3:
        return None
    if len(shape) in (4, 5):
        if shape[-1] <= _SURELY_CHANNELS:
            return -1
        if shape[1] in (1, 3) and min(shape[2:]) > shape[1]:
            return 1
        if len(shape) == 4:
            return None
        if shape[-1] <= MOST_CHANNELS:
            return -1
    raise EvaeError(
        f"An array of shape {tuple(shape)} is not a set of images. Give (N, height, width), "
        "(N, height, width, channels) or (N, depth, height, width); reshape flat rows first."
    )


def channels_last(images: np.ndarray) -> np.ndarray:
    """A view of shape (N, *space, C)."""
    axis = channel_axis(images.shape)
    return images[..., None] if axis is None else np.moveaxis(images, axis, -1)


def plain(images: np.ndarray) -> np.ndarray:
    """Drops the single channel of (N, *space, 1), unless the result would be read as something else."""
    return images[..., 0] if images.shape[-1] == 1 and channel_axis(images.shape[:-1]) is None else images


def fitted(space: Sequence[int], longest: int) -> tuple[int, ...]:
    """The same proportions with the given longest side."""
    return tuple(max(1, round(side * longest / max(space))) for side in space)


def resize(images: np.ndarray, space: Sequence[int]) -> np.ndarray:
    """Antialiased linear resampling of (N, *space, C), in any number of dimensions."""
    for axis, new in enumerate(space, start=1):
        old = images.shape[axis]
        if old != new:
            weights, before, after = resampling(old, new), images.shape[:axis], images.shape[axis + 1 :]
            images = images.astype(np.float32, copy=False)
            if math.prod(after) > _SURELY_CHANNELS:  # Long rows are mixed where they lie, with no transposed copy.
                images = (weights.T @ images.reshape(*before, old, math.prod(after))).reshape(*before, new, *after)
            else:
                images = np.moveaxis(np.tensordot(images, weights, (axis, 0)), -1, axis)
    return images


def resampling(old: int, new: int) -> np.ndarray:
    """The matrix, (old, new), that resizes one axis."""
    distance = np.abs((np.arange(old) + 0.5)[:, None] - (np.arange(new) + 0.5) * old / new)
    weights = np.clip(1 - distance / max(1, old / new), 0, None)
    return np.asarray((weights / weights.sum(0)).astype(np.float32))
