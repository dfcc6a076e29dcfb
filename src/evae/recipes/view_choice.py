"""Which backbones see the images, at what size, and how many images the budget allows."""

import math
import time
from dataclasses import replace

import numpy as np

from evae.config import Config
from evae.data.images import Images
from evae.data.preprocessing import Preprocessing
from evae.data.targets import Targets
from evae.errors import EvaeError
from evae.nets import hub
from evae.nets.features import uncached
from evae.nets.views import BackboneView, Pretrained, runs_in_int8
from evae.training.device import training_speed
from evae.training.precision import lowest_dtype

_SMALLEST_GREY, _SMALLEST_COLOUR = 64, 24  # Pixels a side, from which pretrained features beat training from scratch.
_SIDES = {"facebook/dinov2-small": (224, 168, 112), "timm/convnext_tiny.fb_in22k": (224, 160, 128)}
_OPERATIONS = 2.1e5  # For each pixel, in either of those networks.
_INT8_GAIN = 1.5
_SHARE = 0.7  # Of the time that is left. Most of the rest goes to the generator.
_SECONDS = 300  # Where no budget is given.
_ENOUGH_LABELLED, _ENOUGH_UNLABELLED = 2000, 500  # Sooner than see fewer, the images are made smaller.
_UNLABELLED_BY_STEPS = 2500
_FEW_LABELS = 300


def pays(prep: Preprocessing, registered: bool) -> bool:
    """Whether these images are better seen through the default backbones than learned from scratch."""
    *space, channels = prep.input_shape
    smallest = {1: _SMALLEST_GREY, 3: _SMALLEST_COLOUR}.get(channels, math.inf)
    special = registered or prep.two_valued or prep.binarise or prep.mask is not None
    return len(space) == 2 and max(space) >= smallest and not special


def named(backbone: str) -> BackboneView:
    names = [backbone] if hub.is_folder(backbone) else [name.strip() for name in backbone.split(",")]
    if len(names) > 2 or not all(names):
        raise EvaeError(f"Name one backbone, or two with a comma between them, not {backbone!r}.")
    return BackboneView([*map(Pretrained.named, hub.DEFAULTS if backbone == "auto" else names)])


def deadline(config: Config, started: float, share: float = _SHARE) -> float:
    """When the backbones must stop, as a reading of `time.monotonic`. Steps depend on no timing."""
    now = time.monotonic()
    if config.minutes is None:
        return math.inf if config.steps else now + _SECONDS * share / _SHARE
    return now + share * max(started + 60 * config.minutes - now, 60 * config.minutes / 6)


def priority(targets: Targets, config: Config) -> tuple[np.ndarray, int]:
    """Rows in the order in which they are wanted, and how many are needed whatever the time.

    The labelled ones come first, and any start of them has the classes in their shares.
    """
    order = np.random.default_rng((config.seed, 6)).permutation(len(targets.known))
    labelled, others = order[targets.known[order]], order[~targets.known[order]]
    firsts = np.unique(targets.strata[labelled], return_index=True)[1]
    labelled = np.concatenate([labelled[firsts], np.delete(labelled, firsts)])
    most = _UNLABELLED_BY_STEPS if config.steps and config.backbone == "auto" else None
    return np.concatenate([labelled, others[:most]]), max(2 * len(firsts), min(len(labelled), 100), 32)


def sized(view: BackboneView, config: Config, images: Images, rows: np.ndarray, labelled: int, until: float
) -> BackboneView:  # fmt: skip
    """With the default networks at the largest input size at which enough images are cached, or can be in time.

    On a CPU, `auto` leaves out the first size where labels are too few to gain from it: it takes twice as long.
    """
    wanted, device = rows[: min(labelled, _ENOUGH_LABELLED) + _ENOUGH_UNLABELLED], images.device
    speed = training_speed(device) * (_INT8_GAIN if runs_in_int8(device, lowest_dtype(device)) else 1)
    for level in range(config.backbone == "auto" and device.type == "cpu" and labelled <= _FEW_LABELS, 3):
        sides = [_SIDES.get(each.source, (None,) * 3)[level] for each in view.networks]
        view = BackboneView([replace(each, side=side) for each, side in zip(view.networks, sides, strict=True)])
        seconds = sum(_OPERATIONS * (side or 224) ** 2 for side in sides) / speed * 9 ** (images.given.ndim == 5)
        if until == math.inf or time.monotonic() + seconds * uncached(view.networks, images, wanted) <= until:
            break
    return view
