"""A model that is ready to train: a new one, or one that starts from a trained run."""

import hashlib
from dataclasses import replace

import numpy as np
import torch

from evae.api import warm_start
from evae.config import Config
from evae.data import holdout, statistics
from evae.data.dataset import Dataset
from evae.data.images import Images, Inputs
from evae.data.statistics import DataSample
from evae.errors import EvaeError
from evae.inference.learner import Learner
from evae.inference.model import Model, TrainingSet, seen_through
from evae.methods import method_named
from evae.nets.views import BackboneView, PixelView, View
from evae.recipes import presets, scaling
from evae.recipes.networks import Custom, Networks
from evae.recipes.recipe import DataStatistics
from evae.training.loop import Snapshot, TrainingState


def build(
    config: Config, data: Dataset, device: torch.device, own: tuple[Custom, Custom], parent: Model | None = None
) -> tuple[Model, Inputs]:
    """Also returns the training images as the model takes them. Draws on the global random state."""
    if parent is None:
        view, (preprocessing, registered) = _view_for(config), presets.preprocessing_for(config, data)
    else:
        view, preprocessing, registered = parent.view, parent.preprocessing, parent.recipe.data.registered
    inputs = seen_through(view, Images(data.images, preprocessing, torch.device("cpu")), device)

    holds_out = method_named(config.method).holds_out and presets.PRESETS[config.preset].holds_out
    seen = parent.was_labelled(data) if parent else np.zeros(len(data), bool)
    held = holdout.choose(data, config.seed, seen) if holds_out else []

    sample = DataSample.of(inputs, data.targets, config.seed)
    features, variance = sample.inputs.shape[1] * bool(config.backbone), statistics.summed_variance(sample.pixels)
    found = DataStatistics(preprocessing.shape, len(data), data.targets.counts, variance, registered, features)
    recipe = replace(presets.choose(config, preprocessing, sample, found), held_out=len(held) if holds_out else None)
    recipe = scaling.for_budget(recipe, config, device)
    learner = Learner(Networks(warm_start.with_networks_of(parent.recipe, recipe) if parent else recipe, *own))

    sample = DataSample.of(inputs, data.targets.without(holdout.Holdout.of(data, held).kept_away), config.seed)
    with torch.no_grad():
        learner.method.adapt(sample)
        if parent is not None:
            warm_start.copy_weights(parent, learner.method, data.classes, sample)
    inputs.images.move(device)
    snapshot, described = Snapshot(TrainingState(), learner.state_dict()), _described(data, held, parent)
    return Model(config, preprocessing, view, data.classes, described, learner.to(device), snapshot, device), inputs


def _view_for(config: Config) -> View:
    if config.backbone and not method_named(config.method).takes_backbone:
        raise EvaeError(f"The method {config.method} works on pixels, so it takes no backbone.")
    if config.backbone and not presets.PRESETS[config.preset].takes_backbone:
        raise EvaeError(f"The {config.preset} preset has Table 1's encoders, so it takes no backbone.")
    return BackboneView.named(config.backbone) if config.backbone else PixelView()


def fingerprint(data: Dataset) -> str:
    return hashlib.sha256(data.digests.tobytes() + data.labels.tobytes()).hexdigest()


def _described(data: Dataset, held: list[int], parent: Model | None) -> TrainingSet:
    known, count = data.targets.known, sum(data.targets.counts)
    labelled, withheld = data.digests[known], data.withheld
    if parent is not None:
        withheld = np.union1d(withheld, np.frombuffer(parent.data.withheld_digests, "<u8"))
        labelled = np.append(labelled, np.setdiff1d(np.frombuffer(parent.data.labelled_digests, "<u8"), labelled))
    digests, labels = (labelled.tobytes(), withheld.tobytes()), data.labels[known].astype("<i2").tobytes()
    return TrainingSet(len(data), count, bool(parent), fingerprint(data), held, *digests, labels, data.skipped)
