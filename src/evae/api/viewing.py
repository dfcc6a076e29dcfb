"""The view of a new model, and the training images that it has time to see."""

import time
from dataclasses import dataclass, replace

import numpy as np
import torch

from evae.config import Config
from evae.data.dataset import Dataset
from evae.data.images import Images, Inputs
from evae.data.preprocessing import Preprocessing
from evae.errors import EvaeError
from evae.inference.model import Model
from evae.methods import method_named
from evae.nets.features import features
from evae.nets.hub import UnavailableError
from evae.nets.views import BackboneView, PixelView, View
from evae.progress import log
from evae.recipes import presets, view_choice
from evae.training.precision import lowest_dtype

_TEST_SHARE = 0.6  # Of the time that the training images' features have left.
_SCRATCH_SHARE, _VALUES_BY_STEPS, _FEWEST_TESTED = 0.02, 30_000_000, 200
_BY_STEPS = 2500


@dataclass(frozen=True)
class Seen:
    view: View
    data: Dataset
    inputs: Inputs
    rows: np.ndarray  # Of all that were given.
    widths: tuple[int, ...] = ()  # Of each backbone's features.
    notes: tuple[str, ...] = ()


def may_use_backbones(config: Config) -> bool:
    """`auto` is for the default EVAE alone."""
    if config.backbone == "auto":
        return config.method == "evae" and presets.PRESETS[config.preset].takes_backbone
    return config.backbone is not None


def chosen(config: Config, prep: Preprocessing, registered: bool, own_encoder: bool) -> tuple[View, tuple[str, ...]]:
    """Also returns what the user must be told."""
    if config.backbone == "auto":
        if own_encoder or not (may_use_backbones(config) and view_choice.pays(prep, registered)):
            return PixelView(), ()
        try:
            return view_choice.named("auto"), ()
        except UnavailableError as error:
            log.debug(str(error))
            return PixelView(), (
                "Trained from scratch, which is less accurate: the pretrained networks are not on this machine, and "
                "could not be downloaded. Train once with a network connection.",
            )
    if config.backbone is None:
        return PixelView(), ()
    if not method_named(config.method).takes_backbone:
        raise EvaeError(f"The method {config.method} works on pixels, so it takes no backbone.")
    if not presets.PRESETS[config.preset].takes_backbone:
        raise EvaeError(f"The {config.preset} preset has Table 1's encoders, so it takes no backbone.")
    channels = prep.input_shape[-1]
    lost = f"A backbone takes grey or colour, so it sees only {3 if channels > 3 else 1} of the {channels} channels."
    return view_choice.named(config.backbone), () if channels in (1, 3) else (lost,)


def seen_through(
    view: View,
    data: Dataset,
    prep: Preprocessing,
    config: Config,
    started: float | None,
    device: torch.device,
    new: bool,
) -> Seen:
    """The images stay on the CPU. A `new` view has yet to be given its input size."""
    cpu = torch.device("cpu")
    if not isinstance(view, BackboneView):
        return Seen(view, data, Inputs(Images(data.images, prep, cpu)), np.arange(len(data)))
    images, until = Images(data.images, prep, device), view_choice.deadline(config, started or time.monotonic())
    order, least = view_choice.priority(data.targets, config)
    if new:
        view = view_choice.sized(view, config, images, order, int(data.targets.known.sum()), until)
    rows, found = features(view.networks, images, lowest_dtype(device), order, until, least)
    notes: tuple[str, ...] = ()
    if len(rows) < len(data):
        labels = f"{data.targets.known[rows].sum():,} of {data.targets.known.sum():,} labels"
        remedy = "Give a budget in minutes" if config.steps else "Give it more minutes, or run it again,"
        notes = (f"The budget allowed {len(rows):,} of {len(data):,} images, with {labels}. {remedy} to use more.",)
    part = only(data, rows)
    inputs = Inputs(Images(part.images, prep, cpu), torch.cat(found, 1))
    return Seen(view, part, inputs, rows, tuple(each.shape[1] for each in found), notes)


def affordable(model: Model, test: Dataset, config: Config, started: float) -> Dataset:
    """A random part of a test split, for which there is time. Any backbones' features of it are cached."""
    order = np.random.default_rng(0).permutation(len(test))
    if not len(test):
        return test
    if not isinstance(model.view, BackboneView):
        count = _VALUES_BY_STEPS // model.recipe.data.pixels
        if config.minutes:
            count = model.images_within(_SCRATCH_SHARE, model.prepare(test.images[:_FEWEST_TESTED]))
        return test.take(np.sort(order[: max(_FEWEST_TESTED, count)]))
    images, until = (
        Images(test.images, model.preprocessing, model.device),
        view_choice.deadline(config, started, _TEST_SHARE),
    )
    order = order[: _BY_STEPS if config.steps else None]
    return test.take(features(model.backbones, images, lowest_dtype(model.device), order, until, 32)[0])


def only(data: Dataset, rows: np.ndarray) -> Dataset:
    return data if len(rows) == len(data) else replace(data.take(rows), skipped=data.skipped)
