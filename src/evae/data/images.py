"""A user's array as the tensors that networks take."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from evae.data import axes, storage
from evae.data.preprocessing import Preprocessing

_BATCH_VALUES = 2**17  # Per forward pass at prediction. Larger activations would get fresh memory pages each time.


class Images:
    """Rows on demand, as float tensors of shape (n, channels, *space) in 0-1, from memory or from disk."""

    def __init__(self, images: np.ndarray, preprocessing: Preprocessing, device: torch.device) -> None:
        self.preprocessing = preprocessing
        self.given = self.array = preprocessing.channels_last(images)
        space = list(preprocessing.shape[1:])
        if list(self.given.shape[1:-1]) != space:
            self.array = _resized(self.given, space, preprocessing.clipped)
        self.features: Tensor | None = None  # A backbone's, one row for each image.
        self.resident: Tensor | None = None
        self.move(device)

    def __len__(self) -> int:
        return len(self.array)

    def without_draws(self) -> "Images":
        """The same, with any dynamic binarisation as a threshold."""
        if self.preprocessing.binarise != "dynamic":
            return self
        fixed = copy.copy(self)
        fixed.preprocessing, fixed.resident = replace(self.preprocessing, binarise="fixed"), None
        return fixed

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

    def seen(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """What encoders take, and the pixels. Without a backbone the two are one."""
        pixels = self[rows]
        return pixels if self.features is None else moved(self.features[rows], self.device), pixels

    def batches(self, rows: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        step = max(1, _BATCH_VALUES * (1 if self.device.type == "cpu" else 32) // self.array[0].size)
        return (self.seen(rows[start : start + step]) for start in range(0, len(rows), step))

    def scaled(self, array: np.ndarray) -> Tensor:
        """Rows of `array` or of `given`, with channels first and in 0-1."""
        raw = moved(_tensor(array), self.device).movedim(-1, 1)
        x = raw.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        return self.preprocessing.scaled(self.preprocessing.clipped(x))

    def _converted(self, array: np.ndarray) -> Tensor:
        return self.preprocessing.masked(self.scaled(array), self.mask)


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """Only CUDA copies without waiting: MPS may read a temporary after it has been freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.require(array, np.uint8 if array.dtype == np.uint8 else np.float32, ["C", "W", "E"]))


def _resized(images: np.ndarray, space: list[int], clipped: Callable[[Tensor], Tensor] = lambda x: x) -> np.ndarray:
    """What `axes.resize` gives, several times faster: each new row is summed from only the rows that count in it."""
    first, *others = (torch.from_numpy(axes.resampling(*sides)) for sides in zip(images.shape[1:], space, strict=False))
    weights, rows = first.T.topk(int(first.count_nonzero(0).max()))
    result = storage.scratch((len(images), *space, images.shape[-1]), np.float32)
    for part in storage.chunks(images):
        x = _tensor(images[part])
        x = x.float() if x.dtype == torch.uint8 else clipped(x)
        bags = (rows + len(first) * torch.arange(len(x))[:, None, None]).flatten(0, 1)
        sums = embedding_bag(bags, x.flatten(2).flatten(0, 1), mode="sum", per_sample_weights=weights.repeat(len(x), 1))
        x = sums.view(len(x), -1, *x.shape[2:])
        for axis, matrix in enumerate(others, start=2):
            x = torch.tensordot(x, matrix, ([axis], [0])).movedim(-1, axis)
        torch.from_numpy(result[part]).copy_(x)
    return result
