"""What a model sees of an image: its pixels, or pretrained networks' features."""

import hashlib
import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from evae.data.feature_cache import FeatureCache
from evae.data.images import Images, Inputs
from evae.errors import EvaeError
from evae.nets import hub
from evae.nets.backbone import Backbone
from evae.progress import bar, log

_PIXELS_AT_ONCE = {"cpu": 2 * 224**2, "cuda": 128 * 224**2, "mps": 32 * 224**2}
_BATCHES_PER_WRITE = 4  # For each worker.
_WORTH_A_WORD = 500  # Images.


class PixelView:
    def inputs(self, images: Images, dtype: torch.dtype) -> Inputs:
        return Inputs(images)


@dataclass
class Pretrained:
    """One frozen network, as a run records it. `fingerprint` is a hash of its files or, with `last_layer`, tensors."""

    source: str
    fingerprint: str
    revision: str | None = None
    side: int | None = None
    last_layer: bool = False

    @classmethod
    def named(cls, name: str) -> "Pretrained":
        source = hub.source_of(name)
        folder = hub.folder_of(source)
        return cls(source, hub.fingerprint(folder), None if Path(source).is_dir() else folder.name)

    @property
    def name(self) -> str:
        """Without the path of a folder."""
        return self.source if self.revision else Path(self.source).name

    def load(self) -> Backbone:
        folder = hub.folder_of(self.source, self.revision)
        if not self.last_layer and hub.fingerprint(folder) != self.fingerprint:
            raise EvaeError(f"The backbone {self.source} has changed since this run. Restore it, or train again.")
        with torch.autocast("cpu", enabled=False):
            backbone = Backbone(folder, self.side, last_layer=self.last_layer)
        if self.last_layer and backbone.hash_of_tensors != self.fingerprint:
            # That hash follows the order in which transformers lists tensors, which its versions change.
            log.warning(f"Cannot confirm that {self.source} is still the backbone that this run was trained on.")
        return backbone

    @cached_property
    def backbone(self) -> Backbone:
        return self.load()

    def __getstate__(self) -> dict[str, object]:
        """The network holds hooks that cannot be pickled, and is loaded again when it is needed."""
        return {name: value for name, value in vars(self).items() if name != "backbone"}

    def cache(self, keys: list[bytes]) -> FeatureCache:
        return FeatureCache(f"{self.fingerprint}-{self.side or 'own'}", keys)


@dataclass
class BackboneView:
    """The networks are frozen, so their features are cached, and they load only if some image is new to the cache."""

    networks: list[Pretrained]

    def inputs(self, images: Images, dtype: torch.dtype) -> Inputs:
        return Inputs(images, torch.cat(self.features(images, dtype)[1], 1))

    def uncached(self, images: Images, rows: np.ndarray) -> int:
        keys = _keys(images, rows)
        with ExitStack() as stack:
            return len(_missing(keys, [stack.enter_context(closing(each.cache(keys))) for each in self.networks]))

    def features(
        self,
        images: Images,
        dtype: torch.dtype,
        rows: np.ndarray | None = None,
        until: float = math.inf,
        least: int = 0,
    ) -> tuple[np.ndarray, list[Tensor]]:
        """The rows that have features, in ascending order, and each network's for them, in float16.

        `rows` are computed in their order, until the clock reads `until` and the first `least` are done. The networks
        see the images at the size that they were given in.
        """
        rows = np.arange(len(images)) if rows is None else rows
        keys = _keys(images, rows)
        with ExitStack() as stack:
            caches = [stack.enter_context(closing(each.cache(keys))) for each in self.networks]
            if missing := _missing(keys, caches):
                if len(missing) >= _WORTH_A_WORD:
                    log.info(f"Running the backbones on up to {len(missing):,} images. Later runs reuse the features.")
                for places, found in self._computed(images, rows, missing, dtype):
                    for cache, values in zip(caches, found, strict=True):
                        cache.add({keys[place]: each.tobytes() for place, each in zip(places, values, strict=True)})
                    if time.monotonic() > until and places[-1] >= least:
                        break
        done = [place for place in np.argsort(rows) if all(keys[place] in cache.found for cache in caches)]
        joined = (bytearray().join(cache.found[keys[place]] for place in done) for cache in caches)
        return rows[done], [torch.frombuffer(each, dtype=torch.float16).view(len(done), -1) for each in joined]

    def _computed(
        self, images: Images, rows: np.ndarray, places: list[int], dtype: torch.dtype
    ) -> Iterator[tuple[list[int], list[np.ndarray]]]:
        """Places among the rows, and each network's features for them."""
        device = images.device
        backbones = [each.backbone.to(device, dtype) for each in self.networks]
        side = max(each.side or 224 for each in self.networks)
        size = max(1, _PIXELS_AT_ONCE[device.type] // side**2)

        @torch.no_grad()
        def of_batch(batch: list[int]) -> list[np.ndarray]:
            x = images.scaled(images.given[rows[batch]])
            return [backbone(x).half().cpu().numpy() for backbone in backbones]

        with _one_worker_per_core(device) as (pool, workers), bar("Backbones") as show:
            for start in range(0, len(places), step := size * workers * _BATCHES_PER_WRITE):
                part = places[start : start + step]
                found = pool.map(of_batch, (part[first : first + size] for first in range(0, len(part), size)))
                yield part, [*map(np.concatenate, zip(*found, strict=True))]
                show(start / len(places))


@contextmanager
def _one_worker_per_core(device: torch.device) -> Iterator[tuple[ThreadPoolExecutor, int]]:
    """A small batch on each core is a third faster than one batch shared by all."""
    threads = torch.get_num_threads()
    workers = threads if device.type == "cpu" else 1
    try:
        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads // workers,)) as pool:
            yield pool, workers
    finally:
        torch.set_num_threads(threads)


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


View = PixelView | BackboneView
