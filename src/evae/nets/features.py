"""Frozen networks over many images: from the cache where they have been there before, and within a deadline."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from evae.data.feature_cache import FeatureCache
from evae.data.images import Images
from evae.progress import bar, log

_PIXELS_AT_ONCE = {"cpu": 2 * 224**2, "cuda": 128 * 224**2, "mps": 32 * 224**2}
_BATCHES_PER_WRITE = 4  # For each worker.
_WORTH_A_WORD = 500  # Images.


class Frozen(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def cache_name(self) -> str:
        """Differs wherever the features would."""

    @property
    def batch_side(self) -> int:
        """Of an image that would take a backbone as much memory."""

    def on(self, device: torch.device, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        """From images in 0-1, at the size that they were given in, to (N, features)."""


def batch_size(side: int, device: torch.device) -> int:
    return max(1, _PIXELS_AT_ONCE[device.type] // side**2)


def uncached(networks: Sequence[Frozen], images: Images, rows: np.ndarray) -> int:
    keys = _keys(images, rows)
    with _caches(networks, keys) as caches:
        return len(_missing(keys, caches))


def features(
    networks: Sequence[Frozen],
    images: Images,
    dtype: torch.dtype,
    rows: np.ndarray | None = None,
    until: float = math.inf,
    least: int = 0,
) -> tuple[np.ndarray, list[Tensor]]:
    """The rows that have features, in ascending order, and each network's for them, in float16.

    `rows` are computed in their order, until the clock reads `until` and the first `least` are done. A network loads
    only if some image is new to the cache.
    """
    rows = np.arange(len(images)) if rows is None else rows
    keys = _keys(images, rows)
    with _caches(networks, keys) as caches:
        if missing := _missing(keys, caches):
            if len(missing) >= _WORTH_A_WORD:
                names = " and ".join(each.name for each in networks)
                log.info(f"Running {names} on up to {len(missing):,} images. Later runs reuse the features.")
            for places, found in _computed(networks, images, rows, missing, dtype):
                for cache, values in zip(caches, found, strict=True):
                    cache.add({keys[place]: each.tobytes() for place, each in zip(places, values, strict=True)})
                if time.monotonic() > until and places[-1] >= least:
                    break
    done = [place for place in np.argsort(rows) if all(keys[place] in cache.found for cache in caches)]
    joined = (bytearray().join(cache.found[keys[place]] for place in done) for cache in caches)
    return rows[done], [torch.frombuffer(each, dtype=torch.float16).view(len(done), -1) for each in joined]


def _computed(
    networks: Sequence[Frozen], images: Images, rows: np.ndarray, places: list[int], dtype: torch.dtype
) -> Iterator[tuple[list[int], list[np.ndarray]]]:
    """Places among the rows, and each network's features for them."""
    device = images.device
    functions = [each.on(device, dtype) for each in networks]
    size = batch_size(max(each.batch_side for each in networks), device)

    @torch.no_grad()
    def of_batch(batch: list[int]) -> list[np.ndarray]:
        x = images.scaled(images.given[rows[batch]])
        return [function(x).half().cpu().numpy() for function in functions]

    with one_worker_per_core(device) as (pool, workers), bar("Features") as show:
        for start in range(0, len(places), step := size * workers * _BATCHES_PER_WRITE):
            part = places[start : start + step]
            found = pool.map(of_batch, (part[first : first + size] for first in range(0, len(part), size)))
            yield part, [*map(np.concatenate, zip(*found, strict=True))]
            show(start / len(places))


@contextmanager
def one_worker_per_core(device: torch.device) -> Iterator[tuple[ThreadPoolExecutor, int]]:
    """A small batch on each core is a third faster than one batch shared by all."""
    threads = torch.get_num_threads()
    workers = threads if device.type == "cpu" else 1
    try:
        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads // workers,)) as pool:
            yield pool, workers
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _caches(networks: Sequence[Frozen], keys: list[bytes]) -> Iterator[list[FeatureCache]]:
    with ExitStack() as stack:
        yield [stack.enter_context(closing(FeatureCache(each.cache_name, keys))) for each in networks]


def _keys(images: Images, rows: np.ndarray) -> list[bytes]:
    prep, given = images.preprocessing, images.given
    salt = repr((given.shape[1:], given.dtype.name, prep.clips, prep.low, prep.high)).encode()
    return [hashlib.sha256(salt + given[row].tobytes()).digest()[:16] for row in rows]


def _missing(keys: list[bytes], caches: list[FeatureCache]) -> list[int]:
    """The first place of each key that some cache lacks."""
    first: dict[bytes, int] = {}
    for place, key in enumerate(keys):
        if not all(key in cache.found for cache in caches):
            first.setdefault(key, place)
    return [*first.values()]
