"""A user's array as the tensors that networks take."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from evae.data import axes, storage
from evae.data.preprocessing import Preprocessing

_BATCH_VALUES = 2**17  # Per forward pass at prediction. Larger activations would get fresh memory pages each time.


class Images:
    """Rows on demand, as float tensors of shape (n, channels, *space) in 0-1, from memory or from disk."""

    def __init__(self, images: np.ndarray, preprocessing: Preprocessing, device: torch.device) -> None:
        self.preprocessing = preprocessing
        self.given = preprocessing.channels_last(images)
        self.resident: Tensor | None = None
        self.move(device)

    def __len__(self) -> int:
        return len(self.given)

    @cached_property
    def array(self) -> np.ndarray:
        """At the size that the networks see."""
        space = list(self.preprocessing.shape[1:])
        fits = list(self.given.shape[1:-1]) == space
        return self.given if fits else _resized(self.given, space, self.preprocessing.clipped)

    def move(self, device: torch.device) -> None:
        self.device, mask = device, self.preprocessing.mask
        self.mask = None if mask is None else mask.to(device)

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
            x = self.resident.index_select(0, moved(torch.from_numpy(rows), self.device))
        return x.gt_(torch.rand_like(x)) if self.preprocessing.binarise == "dynamic" else x

    def scaled(self, array: np.ndarray) -> Tensor:
        """Rows of `array` or of `given`, with channels first and in 0-1."""
        raw = moved(_tensor(array), self.device).movedim(-1, 1)
        x = raw.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        return self.preprocessing.scaled(self.preprocessing.clipped(x))

    def _converted(self, array: np.ndarray) -> Tensor:
        return self.preprocessing.masked(self.scaled(array), self.mask)


def as_tensor(array: np.ndarray) -> Tensor:
    """Numbers in single precision, since MPS has no other."""
    return torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array)


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """Only CUDA copies without waiting: MPS may read a temporary after it has been freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.require(array, np.uint8 if array.dtype == np.uint8 else np.float32, ["C", "W", "E"]))


def _resized(images: np.ndarray, space: list[int], clipped: Callable[[Tensor], Tensor]) -> np.ndarray:
    """The filter of `axes.resize`, which is for the readers that do without PyTorch, and several times slower."""
    result = storage.scratch((len(images), *space, images.shape[-1]), np.float32)
    for part in storage.chunks(images):
        x = _tensor(images[part]).float() if images.dtype == np.uint8 else clipped(_tensor(images[part]))
        if len(space) == 2:
            result[part] = interpolate(x.movedim(-1, 1), space, mode="bilinear", antialias=True).movedim(1, -1).numpy()
        else:  # PyTorch antialiases only flat images.
            result[part] = axes.resize(x.numpy(), space)
    return result


@dataclass(frozen=True)
class Inputs:
    """Images as a model's view shows them, beside their pixels."""

    images: Images
    features: Tensor | None = None  # The backbones', one row for each image. Without them the view is the pixels.

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        pixels = self.images[rows]
        return pixels if self.features is None else moved(self.features[rows], self.images.device).float(), pixels

    def batches(self, rows: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        step = max(1, _BATCH_VALUES * (1 if self.images.device.type == "cpu" else 32) // self.images.array[0].size)
        return (self[rows[start : start + step]] for start in range(0, len(rows), step))

    def without_draws(self) -> Inputs:
        """The same, with any dynamic binarisation as a threshold."""
        if self.images.preprocessing.binarise != "dynamic":
            return self
        fixed = copy.copy(self.images)
        fixed.preprocessing, fixed.resident = replace(fixed.preprocessing, binarise="fixed"), None
        return replace(self, images=fixed)
