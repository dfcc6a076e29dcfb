"""A backbone's features of a user's images, each computed once and then kept for every later run."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from evae.data import storage
from evae.data.images import Images
from evae.errors import EvaeError
from evae.nets.backbone import Backbone
from evae.progress import bar, log
from evae.training.precision import has_bfloat16

_BATCH = {"cpu": 8, "cuda": 128, "mps": 32}
_WORTH_A_WORD = 500  # Images.


@dataclass
class Features:
    """The backbone itself is loaded only if some image is new to the cache."""

    source: str
    fingerprint: str
    revision: str | None = None
    stretches: bool = False
    _backbone: Backbone | None = field(default=None, repr=False)

    @classmethod
    def of(cls, name: str) -> "Features":
        backbone = Backbone(name)
        return cls(backbone.source, backbone.fingerprint, backbone.revision, _backbone=backbone)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_backbone"}

    @property
    def backbone(self) -> Backbone:
        if self._backbone is None:
            backbone = Backbone(self.source, self.revision, stretches=self.stretches)
            if backbone.fingerprint != self.fingerprint and self.stretches:
                # That hash follows the order in which transformers lists tensors, which its versions change.
                log.warning(f"Cannot confirm that {self.source} is still the backbone that this run was trained on.")
            elif backbone.fingerprint != self.fingerprint:
                raise EvaeError(f"The backbone {self.source} has changed since this run. Restore it, or train again.")
            self._backbone = backbone
        return self._backbone

    def __call__(self, images: Images, device: torch.device) -> Tensor:
        """(N, F), on the CPU. The backbone sees the images at the size they were given in."""
        if images.given.ndim != 4:
            raise EvaeError("A backbone takes flat images, and these are volumes. Drop --backbone, or add --slices.")
        prep = images.preprocessing
        salt = repr((images.given.shape[1:], images.given.dtype.name, prep.clips, prep.low, prep.high)).encode()
        keys = [hashlib.sha256(salt + image.tobytes()).digest()[:16] for image in images.given]
        cache, found = self._cached(keys)
        with closing(cache):
            missing = list({key: row for row, key in enumerate(keys) if key not in found}.values())
            if len(missing) >= _WORTH_A_WORD:
                log.info(f"Running the backbone on {len(missing):,} images. Later runs reuse its features.")
            for part, values in self._computed(images, missing, device):
                new = {keys[row]: value.tobytes() for row, value in zip(part, values, strict=True)}
                with suppress(sqlite3.Error), cache:  # On a full disk, they are only not kept.
                    cache.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", new.items())
                found |= new
        return torch.frombuffer(bytearray().join(map(found.__getitem__, keys)), dtype=torch.float32).view(len(keys), -1)

    def _computed(self, images: Images, rows: list[int], device: torch.device) -> Iterator[tuple[list[int], Any]]:
        if not rows:
            return
        backbone, step = self.backbone.to(device), _BATCH[device.type]
        with (
            bar("Backbone") as show,
            torch.no_grad(),
            torch.autocast(device.type, torch.bfloat16, has_bfloat16(device)),
        ):
            for start in range(0, len(rows), step):
                part = rows[start : start + step]
                yield part, backbone(images.scaled(images.given[part]).to(device)).cpu().numpy()
                show(start / len(rows))

    def _cached(self, keys: list[bytes]) -> tuple[sqlite3.Connection, dict[bytes, bytes]]:
        """The cache, and what it holds of these. A damaged one is made anew, and one that is unusable done without."""
        folder = storage.cache_folder("features")
        for path in [folder / f"{self.fingerprint}.sqlite"] * 2 if folder else []:
            try:
                return _looked_up(path, keys)
            except sqlite3.Error:
                with suppress(OSError):
                    path.unlink()
        return _looked_up(":memory:", keys)


def _looked_up(path: Path | str, keys: list[bytes]) -> tuple[sqlite3.Connection, dict[bytes, bytes]]:
    cache = sqlite3.connect(path, timeout=600)
    try:
        cache.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB)")
        rows = [cache.execute("SELECT value FROM features WHERE key = ?", (key,)).fetchone() for key in keys]
    except sqlite3.Error:
        cache.close()
        raise
    return cache, {key: row[0] for key, row in zip(keys, rows, strict=True) if row}
