"""From a user's arrays to the networks' tensors and back. Fitted once, and kept in the run."""

import base64
import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from evae.data import axes, intensity, storage
from evae.data.dataset import Dataset, Reading
from evae.data.intensity import Units
from evae.errors import EvaeError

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
    reading: Reading  # How files are read for this model.
    clips: bool = True  # Whether values past `low` and `high` count as those.

    @classmethod
    def fit(cls, data: Dataset, *, size: int | None, binarise: str | None, registered: bool) -> Preprocessing:
        images = data.channels_last
        space, (low, high) = images.shape[1:-1], intensity.value_range(images)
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
        pictures = images.dtype == np.uint8 and white == 255
        units = data.reading.units or (Units("uint8", 0, 255, True) if pictures else Units("float32", low, high))
        reading = replace(data.reading, shape=images.shape[1:], units=units, contrasts=data.reading.contrasts or ())
        reading = replace(reading, standardise=bool(reading.standardise))
        return cls(data.images.shape[1:], shape, low, high, white, two_valued, binarise, mask, reading)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """(*space, channels)"""
        assert self.reading.shape is not None
        return self.reading.shape

    @property
    def channel_axis(self) -> int | None:
        """Of arrays as the user gives them."""
        return -1 if self.given_shape == self.input_shape else axes.channel_axis((1, *self.given_shape))

    @cached_property
    def mask(self) -> Tensor | None:
        if self.packed_mask is None:
            return None
        inside = zlib.decompressobj().decompress(base64.b64decode(self.packed_mask), math.prod(self.shape[1:]))
        return torch.tensor(np.frombuffer(inside, bool).reshape(self.shape[1:]))

    def channels_last(self, images: np.ndarray) -> np.ndarray:
        """A view of shape (N, *space, C). Images of another shape than the training ones are refused."""
        view = images if images.shape[1:] == self.input_shape else axes.channels_last(images)
        if view.shape[1:] != self.input_shape:
            raise EvaeError(
                f"The model takes arrays of shape (N, {', '.join(map(str, self.given_shape))}), "
                f"but this array has shape {images.shape}. Resize or reshape it."
            )
        return view

    def in_units(self, images: np.ndarray) -> np.ndarray:
        """An array in the training images' one of 0-1, 0-255 and 0-65535. One in other units is refused."""
        gain = self._gain(self.channels_last(images)) if len(images) else 1
        if gain != 1:
            images = storage.copy(images, np.float32)
            images *= gain
        return images

    def clipped(self, x: Tensor) -> Tensor:
        """Comes before resizing, which would smear a no-data code over its neighbours."""
        return x.clamp(self.low, self.high) if self.clips else x

    def scaled(self, x: Tensor) -> Tensor:
        """From the user's units to 0-1, in place."""
        span = self.high - self.low
        return x.mul_(_LEVELS / span).sub_(self.low * _LEVELS / span).round_().div_(_LEVELS)

    def masked(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """The last steps, for scaled images of the networks' size. `mask` is this one's, on their device."""
        if mask is not None:
            x = x.where(mask, min(max(-self.low / (self.high - self.low), 0), 1))
        return (x > 0.5).float() if self.binarise == "fixed" else x

    def restore(self, x: Tensor) -> np.ndarray:
        """Generated images, (N, channels, *space) in 0-1, in the shape and units of the user's."""
        images = axes.resize(x.clamp(0, 1).movedim(1, -1).cpu().numpy(), self.input_shape[:-1])
        images = (images * (self.high - self.low) + self.low).clip(self.low, self.high).astype(np.float32)
        if self.channel_axis == 1:
            images = np.moveaxis(images, -1, 1)
        return np.asarray(images.reshape(len(x), *self.given_shape))

    def _gain(self, images: np.ndarray) -> float:
        """The factor that takes pictures in another of 0-1, 0-255 and 0-65535 to the training images' one."""
        span = self.high - self.low
        if images.dtype == np.uint8 and self.white == 255 and not self.two_valued and 8 * span > 255:
            return 1  # No 8-bit value could be refused, so the pixels need not be read.
        low, high = intensity.value_range(images)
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
