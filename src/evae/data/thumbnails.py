"""Images and volumes as small pictures to look at."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evae.data import axes


def tiles(
    images: np.ndarray, low: float, high: float, longest: int | None = None, at: Sequence[Any] = ()
) -> np.ndarray:
    """8-bit pictures, (N, height, width, 1 or 3), of (N, *space, C).

    A volume shows the three planes through the voxel `at`, or through its middle.
    """
    if images.ndim == 5:
        planes = [images.take(at[axis - 1] if at else images.shape[axis] // 2, axis) for axis in (1, 2, 3)]
        planes = [planes[0], planes[1][:, ::-1], planes[2][:, ::-1]]  # The head up.
        height = max(plane.shape[1] for plane in planes)
        images = np.concatenate(
            [np.pad(p, ((0, 0), (0, height - p.shape[1]), (0, 0), (0, 0)), constant_values=low) for p in planes], 2
        )
    images = images[..., :3] if images.shape[-1] >= 3 else images[..., :1]
    images = images.clip(low, high) if images.dtype.kind == "f" else images
    if longest and max(images.shape[1:3]) > longest:
        images = axes.resize(images, axes.fitted(images.shape[1:3], longest))
    return ((images.astype(np.float32) - low) * (255 / ((high - low) or 1))).clip(0, 255).round().astype(np.uint8)


def with_heat(images: np.ndarray, maps: np.ndarray, low: float, high: float, longest: int | None = None) -> np.ndarray:
    """Grey pictures with heat maps, (N, *space) in 0-1, over them. A volume is cut where its map peaks."""
    pictures, heat = [], []
    for image, each in zip(images, maps, strict=True):
        peak = np.unravel_index(each.argmax(), each.shape)
        pictures.append(tiles(image[None], low, high, longest, peak)[0].mean(-1, np.float32, keepdims=True))
        heat.append(tiles(each[None, ..., None], 0, 1, longest, peak)[0])
    strength = np.array(heat, np.float32) / 255
    colour = 255 * np.concatenate([np.ones_like(strength), strength**2 * 0.85, 0 * strength], -1)  # Red to yellow.
    return np.asarray(np.array(pictures) * (1 - 0.6 * strength) + 0.6 * strength * colour, np.uint8)


def difference(before: np.ndarray, after: np.ndarray, longest: int | None = None) -> np.ndarray:
    """White where nothing changes, red where an image gets brighter and blue where darker, each to its own scale."""
    change = (after - before.astype(np.float32)).mean(-1, keepdims=True)
    change /= np.abs(change).max(tuple(range(1, change.ndim)), keepdims=True) + 1e-12
    brighter, darker = (tiles(sign * change, 0, 1, longest) for sign in (1, -1))
    return np.asarray(255 - np.concatenate([darker, np.maximum(brighter, darker), brighter], -1))
