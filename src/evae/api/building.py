"""A model that is ready to train: a new one, or one that starts from a trained run."""

import hashlib
from dataclasses import replace
from datetime import date

import numpy as np
import torch

from evae.api import viewing, warm_start
from evae.config import Config, grades
from evae.data import holdout, statistics
from evae.data.dataset import Dataset
from evae.data.images import Inputs
from evae.data.statistics import DataSample
from evae.data.targets import BY_MODEL, PICKED
from evae.inference.generated_examples import hashes_of
from evae.inference.learner import Learner
from evae.inference.model import Model, TrainingSet, label_type
from evae.methods import method_named
from evae.nets import hashing
from evae.recipes import presets, scaling
from evae.recipes.networks import Custom, Networks
from evae.recipes.recipe import DataStatistics
from evae.tasks.task import Operating
from evae.training.cross_validation import Folds
from evae.training.loop import Snapshot, TrainingState


def build(
    config: Config,
    given: Dataset,
    device: torch.device,
    own: tuple[Custom, Custom],
    parent: Model | None = None,
    started: float | None = None,
) -> tuple[Model, Dataset, Inputs]:
    """Also returns the images that it will train on, as data and as the model takes them.

    It draws on the global random state. A budget in minutes counts from `started`.
    """
    if parent is None:
        preprocessing, registered = presets.preprocessing_for(config, given)
        view, notes = viewing.chosen(config, preprocessing, registered, own[0] is not None)
    else:
        view, notes, preprocessing, registered = parent.view, (), parent.preprocessing, parent.recipe.data.registered
    seen = viewing.seen_through(view, given, preprocessing, config, started, device, new=parent is None)
    data, inputs = seen.data, seen.inputs

    two_views = bool(parent.recipe.views if parent else seen.widths and config.method == "evae" and own[0] is None)
    holds_out = method_named(config.method).holds_out and presets.PRESETS[config.preset].holds_out
    barred = parent.was_labelled(data) if parent else np.zeros(len(data), bool)
    held = holdout.choose(data, config.seed, barred) if holds_out and not two_views else []
    folds = (
        Folds.of(data.targets, holdout.independent_units(data), config.seed).first(len(data.classes))
        if two_views
        else None
    )

    sample = DataSample.of(inputs, data.targets, config.seed)
    variance = statistics.summed_variance(sample.pixels)
    labels = replace(data.targets.statistics, order=grades(config.order))
    found = DataStatistics(preprocessing.shape, len(data), labels, variance, registered, sum(seen.widths))
    recipe = presets.choose(config, preprocessing, sample, found, seen.widths if two_views else ())
    recipe = replace(recipe, held_out=len(folds.rows if folds else held) if holds_out else None)
    recipe = scaling.for_budget(recipe, config, device)
    learner = Learner(Networks(warm_start.with_networks_of(parent.recipe, recipe) if parent else recipe, *own))

    sample = DataSample.of(inputs, data.targets.without(holdout.Holdout.of(data, held).kept_away), config.seed)
    with torch.no_grad():
        learner.method.adapt(sample)
        if parent is not None:
            warm_start.copy_weights(parent, learner.method, data.classes, sample)
        operating = learner.fit_two_views(inputs, data.targets, folds) if folds else Operating()
    inputs.images.move(device)
    used = np.packbits(np.isin(np.arange(len(given)), seen.rows)).tobytes() if len(data) < len(given) else None
    described = replace(
        _described(data, folds.rows.tolist() if folds else held, parent), fingerprint=fingerprint(given), used=used
    )
    described.notes = [*notes, *seen.notes]
    snapshot = Snapshot(TrainingState(), learner.state_dict())
    model = Model(config, preprocessing, seen.view, data.classes, described, learner.to(device), snapshot, device)
    large = max(preprocessing.shape[1:]) >= hashing.SMALLEST
    if learner.method.vaes and presets.PRESETS[config.preset].redraws_copies and large:
        model.hashes = hashes_of(inputs.images, np.arange(len(data)))
        if parent and parent.hashes is not None:
            model.hashes = torch.cat([model.hashes, parent.hashes]).unique(dim=0)
    return replace(model, operating=operating), data, inputs


def fingerprint(data: Dataset) -> str:
    return hashlib.sha256(data.digests.tobytes() + data.labels.tobytes()).hexdigest()


def _described(data: Dataset, held: list[int], parent: Model | None) -> TrainingSet:
    known, count = data.targets.known, data.targets.statistics.labelled
    labelled, withheld = data.digests[known], data.withheld
    if parent is not None:
        withheld = np.union1d(withheld, np.frombuffer(parent.data.withheld_digests, "<u8"))
        labelled = np.append(labelled, np.setdiff1d(np.frombuffer(parent.data.labelled_digests, "<u8"), labelled))
    digests, labels = (
        (labelled.tobytes(), withheld.tobytes()),
        data.labels[known].astype(label_type(data.task)).tobytes(),
    )
    described = TrainingSet(len(data), count, bool(parent), "", held, *digests, labels, data.skipped)
    picked = data.columns.get(PICKED, np.full(len(data), ""))[known]
    described.suggested, described.groups = (
        int((picked == BY_MODEL).sum()),
        len({*(() if data.groups is None else data.groups)} - {""}),
    )
    return replace(
        described, held_out_digests=data.digests[held].tobytes(), name=data.name, date=date.today().isoformat()
    )
