"""Arrays that may be larger than memory, and the folder that holds them."""

import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

IN_MEMORY_BYTES = 2**28
_CHUNK_VALUES = 2**20


def cache_folder(name: str) -> Path | None:
    """Only its owner can read it: decoded scans are as private as their files. None if it cannot be written to."""
    root = os.environ.get("EVAE_CACHE")
    if not root:
        import platformdirs

        root = platformdirs.user_cache_dir("evae")
    folder = Path(root) / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


def scratch(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """An array to fill. A large one lives in a file that vanishes with it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile(dir=cache_folder("scratch")) as file:
        # Writing the zeros makes a full disk an error here, where a sparse file would crash the process later.
        for start in range(0, size, _CHUNK_VALUES):
            file.write(bytes(min(_CHUNK_VALUES, size - start)))
        file.flush()
        return np.memmap(file, dtype, "r+", shape=tuple(shape))


def copy(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    result = scratch(array.shape, dtype or array.dtype)
    result[...] = array
    return result


def chunks(array: np.ndarray, count: int | None = None) -> Iterator[slice]:
    """Slices of a few megabytes each, over the array's rows or over `count` rows like them."""
    count = len(array) if count is None else count
    step = max(1, _CHUNK_VALUES // max(1, math.prod(array.shape[1:])))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def take(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if len(rows) and (np.diff(rows) == 1).all():
        return array[rows[0] : rows[-1] + 1]
    result = scratch((len(rows), *array.shape[1:]), array.dtype)
    for part in chunks(result):
        chosen = rows[part]
        result[part] = array[chosen]
    return result


def concatenate(arrays: Sequence[np.ndarray]) -> np.ndarray:
    if len(arrays) == 1:
        return arrays[0]
    result = scratch((sum(map(len, arrays)), *arrays[0].shape[1:]), np.result_type(*arrays))
    return np.concatenate(arrays, out=result)
