"""Images for the page: a thumbnail, or one plane at the file's own resolution and depth."""

import functools
import io
import threading
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from evae.data import thumbnails
from evae.data.dataset import Dataset
from evae.data.io.originals import original

_KEPT = 4  # The image on screen, and those that come next.
_THUMBNAIL_SIDE = 256
_LEVELS = 65535
_SAMPLED_VALUES = 2**16


class Pictures:
    def __init__(self, source: Path, data: Dataset) -> None:
        self.data, self._lock = data, threading.Lock()
        self._original = functools.lru_cache(_KEPT)(lambda row: _with_range(*original(source, data, row)))

    def thumbnail(self, row: int) -> bytes:
        image, content = self.data.channels_last[row], io.BytesIO()
        low, high = _window(image)
        tile = thumbnails.tiles(image[None], low, high, _THUMBNAIL_SIDE)[0]
        Image.fromarray(tile[..., 0] if tile.shape[-1] == 1 else tile).save(content, "png", compress_level=1)
        return content.getvalue()

    def plane(self, row: int, axis: int, position: int | None) -> tuple[bytes, dict[str, Any]]:
        """8- or 16-bit values, which run from `low` to `high` in the image's own units."""
        with self._lock:
            image, spacing, low, high, window = self._original(row)
        depth, sizes = 1, [*(spacing or (1.0,) * (image.ndim - 1))]
        if image.ndim == 4:
            depth = image.shape[axis]
            position = depth // 2 if position is None else min(max(position, 0), depth - 1)
            image = image[(slice(None),) * axis + (position,)][:: -1 if axis else 1]  # The head up.
            del sizes[axis]
        image = image[..., :3] if image.shape[-1] >= 3 else image[..., :1]
        if image.dtype != np.uint8:
            image = ((image.astype(np.float32) - low) * (_LEVELS / ((high - low) or 1))).round().astype("<u2")
        shape = dict(zip(("height", "width", "channels"), image.shape, strict=True))
        scale = {"bytes": image.itemsize, "low": low, "high": high, "window": window, "stretch": sizes[0] / sizes[1]}
        return image.tobytes(), shape | scale | {"depth": depth, "position": position or 0}


def _with_range(image: np.ndarray, spacing: tuple[float, ...] | None) -> tuple[Any, ...]:
    low, high = (0, 255) if image.dtype == np.uint8 else (float(image.min()), float(image.max()))
    return image, spacing, low, high, _window(image)


def _window(image: np.ndarray) -> list[float]:
    """A picture's whole range, or nearly all of the measured values."""
    if image.dtype == np.uint8:
        return [0, 255 if image.max() > 1 else 1]
    sample = image.flat[np.random.default_rng(0).integers(image.size, size=_SAMPLED_VALUES)].astype(np.float32)
    low, high = np.quantile(sample, [0.001, 0.999]).tolist()
    return [low, high] if low < high else [float(image.min()), float(image.max())]
