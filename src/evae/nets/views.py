"""What encoders see of an image: its pixels, or a pretrained network's features."""

import hashlib
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from evae.data.feature_cache import FeatureCache
from evae.data.images import Images, Inputs
from evae.errors import EvaeError
from evae.nets.backbone import Backbone
from evae.progress import bar, log

_BATCH = {"cpu": 8, "cuda": 128, "mps": 32}
_WORTH_A_WORD = 500  # Images.


class PixelView:
    backbone = None

    def inputs(self, images: Images, device: torch.device) -> Inputs:
        return Inputs(images)


@dataclass
class BackboneView:
    """The backbone is frozen, so its features are cached, and it is loaded only if some image is new to the cache."""

    source: str
    fingerprint: str
    revision: str | None = None
    stretches: bool = False

    @classmethod
    def named(cls, name: str) -> "BackboneView":
        backbone = Backbone(name)
        view = cls(backbone.source, backbone.fingerprint, backbone.revision)
        view.backbone = backbone
        return view

    @cached_property
    def backbone(self) -> Backbone:
        with torch.autocast("cpu", enabled=False):
            backbone = Backbone(self.source, self.revision, stretches=self.stretches)
        if backbone.fingerprint != self.fingerprint and self.stretches:
            # That hash follows the order in which transformers lists tensors, which its versions change.
            log.warning(f"Cannot confirm that {self.source} is still the backbone that this run was trained on.")
        elif backbone.fingerprint != self.fingerprint:
            raise EvaeError(f"The backbone {self.source} has changed since this run. Restore it, or train again.")
        return backbone

    def inputs(self, images: Images, device: torch.device) -> Inputs:
        """The backbone sees the images at the size they were given in."""
        if images.given.ndim != 4:
            raise EvaeError("A backbone takes flat images, and these are volumes. Drop --backbone, or add --slices.")
        prep, step = images.preprocessing, _BATCH[device.type]
        salt = repr((images.given.shape[1:], images.given.dtype.name, prep.clips, prep.low, prep.high)).encode()
        keys = [hashlib.sha256(salt + image.tobytes()).digest()[:16] for image in images.given]
        with closing(FeatureCache(self.fingerprint, keys)) as cache, bar("Backbone") as show, torch.no_grad():
            missing = list({key: row for row, key in enumerate(keys) if key not in cache.found}.values())
            if len(missing) >= _WORTH_A_WORD:
                log.info(f"Running the backbone on {len(missing):,} images. Later runs reuse its features.")
            backbone = self.backbone.to(device) if missing else torch.nn.Identity()
            for start in range(0, len(missing), step):
                rows = missing[start : start + step]
                values: Tensor = backbone(images.scaled(images.given[rows]).to(device))
                cache.add({keys[row]: value.tobytes() for row, value in zip(rows, values.cpu().numpy(), strict=True)})
                show(start / len(missing))
        content = bytearray().join(map(cache.found.__getitem__, keys))
        return Inputs(images, torch.frombuffer(content, dtype=torch.float32).view(len(keys), -1))


View = PixelView | BackboneView
