"""What a model sees of an image: its pixels, or pretrained networks' features."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from evae.data.images import Images, Inputs
from evae.errors import EvaeError
from evae.nets import hub
from evae.nets.backbone import Backbone
from evae.nets.features import features
from evae.progress import log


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
    def named(cls, name: str) -> Pretrained:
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

    @cached_property
    def quantised(self) -> Backbone:
        from evae.nets import int8

        return int8.converted(self.load())

    def __getstate__(self) -> dict[str, object]:
        """The networks cannot be pickled, and are loaded again when they are needed."""
        return {name: value for name, value in vars(self).items() if not isinstance(value, Backbone)}

    @property
    def cache_name(self) -> str:
        return f"{self.fingerprint}-{self.side or 'own'}"

    @property
    def batch_side(self) -> int:
        return self.side or 224

    def on(self, device: torch.device, dtype: torch.dtype) -> Backbone:
        """At its fastest, and without gradients. Only the default networks have a `side`, and known error in int8."""
        if self.side and runs_in_int8(device, dtype):
            return self.quantised
        if self.side and (device.type, dtype) == ("cpu", torch.bfloat16) and not _has_amx():
            self.backbone.model.set_attn_implementation("eager")  # There it takes half the time of the fused kernel.
        return self.backbone.to(device, dtype)


def runs_in_int8(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether a default network does, where `dtype` is the lowest floating-point type that the device is fast in."""
    return (device.type, dtype) == ("cpu", torch.float32)


def _has_amx() -> bool:
    return bool(torch.cpu.get_capabilities().get("amx_bf16"))


@dataclass
class BackboneView:
    networks: list[Pretrained]

    def inputs(self, images: Images, dtype: torch.dtype) -> Inputs:
        return Inputs(images, torch.cat(features(self.networks, images, dtype)[1], 1))


View = PixelView | BackboneView
