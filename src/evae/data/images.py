"""A user's array as the tensors that networks take."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from evae.data import axes, storage
from evae.data.preprocessing import Preprocessing

_BATCH_VALUES = 2**18  # Per forward pass at prediction. Larger activations would get fresh memory pages each time.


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
        return self._fitted(self.given)

    def _fitted(self, given: np.ndarray) -> np.ndarray:
        space = list(self.preprocessing.shape[1:])
        return given if list(given.shape[1:-1]) == space else _resized(given, space, self.preprocessing.clipped)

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
            # Training asks for `array`, and so resizes each image once. One pass is faster without it.
            array = self.array[rows] if "array" in vars(self) else self._fitted(storage.take(self.given, rows))
            x = self._converted(array)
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
        for axis, new in enumerate(space, start=1):
            x = _along(x, axis, new)
        result[part] = x.numpy()
    return result


def _along(x: Tensor, axis: int, new: int) -> Tensor:
    """Each new row is a weighted sum of a few old ones. `interpolate` takes three times as long, and no volumes."""
    before, old, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if old == new:
        return x
    if after.numel() == 1 < before[-1]:  # Only rows of several values are vectorised.
        return _along(x.transpose(axis - 1, axis), axis - 1, new).transpose(axis - 1, axis)
    rows, weights = _taps(before.numel(), old, new)
    mixed = embedding_bag(rows, x.contiguous().view(-1, after.numel()), mode="sum", per_sample_weights=weights)
    return mixed.view(*before, new, *after)


@lru_cache(maxsize=8)
def _taps(count: int, old: int, new: int) -> tuple[Tensor, Tensor]:
    """For `count` blocks of `old` rows: which rows each new one is made of, and their weights."""
    matrix = torch.from_numpy(axes.resampling(old, new)).T
    weights, rows = matrix.topk(int(matrix.count_nonzero(1).max()))
    return (rows + old * torch.arange(count)[:, None, None]).flatten(0, 1), weights.repeat(count, 1)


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

    def parts(self, count: int) -> list[slice]:
        """Of so many rows, each for one forward pass."""
        values = _BATCH_VALUES * (1 if self.images.device.type == "cpu" else 16)
        step = max(1, values // math.prod(self.images.preprocessing.shape))
        return [slice(start, start + step) for start in range(0, count, step)]

    def batches(self, rows: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        return (self[rows[part]] for part in self.parts(len(rows)))

    def without_draws(self) -> Inputs:
        """The same, with any dynamic binarisation as a threshold."""
        if self.images.preprocessing.binarise != "dynamic":
            return self
        fixed = copy.copy(self.images)
        fixed.preprocessing, fixed.resident = replace(fixed.preprocessing, binarise="fixed"), None
        return replace(self, images=fixed)
