"""From a user's arrays to the networks' tensors and back. Fitted once, and kept in the run."""

import base64
import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evae.data import axes, storage
from evae.data.dataset import Dataset, Reading
from evae.errors import EvaeError
from evae.run import rebuilt

_WHITES = (1, 255, 65535)  # The conventions that pictures come in.
_LEVELS = 65535  # Rounding to this grid makes the three conventions give identical tensors.
_LONGEST = {2: 64, 3: 32}  # What the networks see by default, for images and for volumes.
_REGISTERED_VOXELS = 2**17


@dataclass(frozen=True)
class Preprocessing:
    given_shape: tuple[int, ...]  # Of one image, as the user gave it.
    shape: tuple[int, ...]  # (channels, *space), as the networks see it.
    low: float
    high: float
    white: int | None  # None for measured units, which are never rescaled.
    two_valued: bool
    binarise: str | None
    packed_mask: str | None
    spacing: tuple[float, ...] | None
    reading: Reading

    @classmethod
    def fit(cls, data: Dataset, *, size: int | None, binarise: str | None, registered: bool) -> "Preprocessing":
        images = axes.channels_last(data.images)
        space, (low, high) = images.shape[1:-1], _range(images)
        if low == high:
            raise EvaeError(f"Every pixel of every image is {low:g}, so there is nothing to learn.")
        two_valued = all(((images[part] == low) | (images[part] == high)).all() for part in storage.chunks(images))
        whites = [white for white in _WHITES if low >= 0 and white / 4 < high <= white]
        white = 255 if images.dtype == np.uint8 and high > 1 else next(iter(whites), None)
        longest = _LONGEST[len(space)]
        if registered:
            longest = int(max(space) * (_REGISTERED_VOXELS / math.prod(space)) ** (1 / len(space)))
        space = axes.fitted(space, size or min(max(space), longest))
        mask = None
        if data.mask is not None:
            inside = axes.resize(data.mask[None, ..., None], space) > 0.5
            mask = base64.b64encode(zlib.compress(inside.tobytes())).decode()
        shape = (images.shape[-1], *space)
        return cls(
            data.images.shape[1:], shape, low, high, white, two_valued, binarise, mask, data.spacing, data.reading
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Preprocessing":
        return rebuilt(cls, fields, reading=rebuilt(Reading, fields["reading"]))

    @property
    def input_shape(self) -> tuple[int, ...]:
        """(*space, channels)"""
        return axes.channels_last(np.empty((0, *self.given_shape))).shape[1:]

    @property
    def file_reading(self) -> Reading:
        return Reading(self.input_shape, self.reading.slices, bool(self.reading.standardise))

    @cached_property
    def mask(self) -> Tensor | None:
        if self.packed_mask is None:
            return None
        inside = np.frombuffer(zlib.decompress(base64.b64decode(self.packed_mask)), bool)
        return torch.tensor(inside.reshape(self.shape[1:]))

    def prepare(self, images: np.ndarray, device: torch.device) -> "Images":
        """Checks new images against the training ones, and brings them to the networks' size."""
        given, images = images.shape, axes.channels_last(images)
        if images.shape[1:] != self.input_shape:
            raise EvaeError(
                f"The model takes arrays of shape (N, {', '.join(map(str, self.given_shape))}), "
                f"but this array has shape {given}. Resize or reshape it."
            )
        gain = self._gain(images) if len(images) else 1.0
        if images.shape[1:-1] != self.shape[1:]:
            resized = storage.scratch((len(images), *self.shape[1:], self.shape[0]), np.float32)
            for part in storage.chunks(images):
                resized[part] = axes.resize(images[part], self.shape[1:])
            images = resized
        return Images(images, self, gain, device)

    def restore(self, x: Tensor) -> np.ndarray:
        """Generated images, (N, channels, *space) in 0-1, in the shape and units of the user's."""
        images = axes.resize(x.clamp(0, 1).movedim(1, -1).cpu().numpy(), self.input_shape[:-1])
        images = (images * (self.high - self.low) + self.low).clip(self.low, self.high).astype(np.float32)
        if axes.channel_axis((1, *self.given_shape)) == 1:
            images = np.moveaxis(images, -1, 1)
        return images.reshape(len(x), *self.given_shape)

    def _gain(self, images: np.ndarray) -> float:
        """The factor that takes pictures in another of 0-1, 0-255 and 0-65535 to the training images' one."""
        low, high = _range(images)
        span = self.high - self.low
        white = self.white
        if images.dtype == np.uint8 and not (self.two_valued and high <= 1):
            white = 255
        elif white and high > 16 * white:
            white = 255 if high <= 400 else 65535 if high > 65535 / 4 else white
        elif white and 0.25 < high <= 1.5 and (images.dtype.kind in "fb" or self.two_valued):
            white = 1
        elif white == 65535 and 64 <= high <= 255 and images.dtype not in (np.uint16, np.int16):
            white = 255
        gain = self.white / white if self.white and white else 1.0
        pictures_for_measurements = white and not self.white and not 64 < span <= 512
        if pictures_for_measurements or high * gain > self.high + 8 * span or low * gain < self.low - 8 * span:
            raise EvaeError(
                f"These {images.dtype} images range from {low:g} to {high:g}, but the model was trained on "
                f"{self.low:g} to {self.high:g}. Convert them to the same units."
            )
        return gain


class Images:
    """Rows on demand, as float tensors of shape (n, channels, *space) in 0-1, from memory or from disk."""

    def __init__(self, array: np.ndarray, preprocessing: Preprocessing, gain: float, device: torch.device) -> None:
        self.array, self.preprocessing, self.gain, self.device = array, preprocessing, gain, device
        self.mask = None if preprocessing.mask is None else preprocessing.mask.to(device)
        self.resident: Tensor | None = None

    def __len__(self) -> int:
        return len(self.array)

    def to(self, device: torch.device) -> "Images":
        return Images(self.array, self.preprocessing, self.gain, device)

    def keep_on_device(self, most_bytes: int) -> None:
        """Converts every image once, if the result fits."""
        if 4 * self.array.size <= most_bytes:
            self.resident = torch.empty(len(self), *self.preprocessing.shape, device=self.device)
            for part in storage.chunks(self.array):
                self.resident[part] = self._converted(self.array[part])

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        if self.resident is None:
            x = self._converted(self.array[rows])
        else:
            x = self.resident.index_select(0, torch.from_numpy(rows).to(self.device, non_blocking=True))
        return x.gt_(torch.rand_like(x)) if self.preprocessing.binarise == "dynamic" else x

    def _converted(self, array: np.ndarray) -> Tensor:
        low, span = self.preprocessing.low, self.preprocessing.high - self.preprocessing.low
        array = np.require(array, np.uint8 if array.dtype == np.uint8 else np.float32, ["C", "W", "E"])
        raw = torch.from_numpy(array).to(self.device, non_blocking=True).movedim(-1, 1)
        x = raw.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        x.mul_(self.gain * _LEVELS / span).sub_(low * _LEVELS / span).round_().div_(_LEVELS)
        if self.mask is not None:
            x = x.where(self.mask, min(max(-low / span, 0), 1))
        return x.gt_(0.5) if self.preprocessing.binarise == "fixed" else x


def _range(images: np.ndarray) -> tuple[float, float]:
    extremes = [(images[part].min(), images[part].max()) for part in storage.chunks(images)]
    return float(np.min(extremes)), float(np.max(extremes))
