"""What to expect on new images, from a run's predictions for labels that it had not seen."""

from dataclasses import replace

import numpy as np
import torch

from evae.analysis import intervals, shortcuts
from evae.analysis.intervals import Sample
from evae.analysis.label_choice import shuffled
from evae.analysis.metrics import Results
from evae.data.dataset import Dataset
from evae.data.holdout import independent_units
from evae.data.images import Inputs
from evae.data.targets import PICKED
from evae.inference.evaluation import Predictions
from evae.inference.model import Model
from evae.progress import log
from evae.training.selection import HoldOutSelection

_FEWEST_COMPARED, _COMPARED_VALUES = 300, 2**21  # Of the images whose margins the labelled ones' are compared with.


def complete(model: Model, data: Dataset, inputs: Inputs) -> None:
    """Once the classifier is whole: its bias, its labels' weights, its operating point, and what else predicts them."""
    if model.data.weights or model.selection is None or not (model.recipe.views or model.snapshot.state.finished):
        return
    count = len(data) if model.recipe.views else max(_FEWEST_COMPARED, _COMPARED_VALUES // model.recipe.data.pixels)
    others = (order := shuffled(len(data)))[~data.targets.known[order]][:count]
    unlabelled = model.probabilities(inputs, others) if len(others) else np.empty((0, model.task.outputs), np.float32)
    if isinstance(model.selection, HoldOutSelection):
        model.selection.bias.copy_(bias := torch.from_numpy(model.task.bias_for(unlabelled)).float())
        model.snapshot = replace(model.snapshot, weights=model.snapshot.weights | {"selection.bias": bias})
        unlabelled = model.task.calibrated(torch.from_numpy(unlabelled), torch.ones(()), bias).numpy()
    found, margins = _as_scored(model), model.task.margin(unlabelled)
    assert found
    share = data.targets.known.mean()
    weights = intervals.post_stratified(model.task.margin(found.probabilities), margins, float(share))
    model.data.weights = (weights / weights.mean()).round(4).tolist()
    model.operating = model.task.operating(found.probabilities, found.targets, model.operating)
    if data.targets.has_classes and model.operating.background is None:
        right, known = model.task.misses(found.probabilities, found.targets) == 0, data.targets.known
        columns = {title: cells[known] for title, cells in data.columns.items() if title != PICKED}
        warnings = shortcuts.warnings(columns, data.labels[known], independent_units(data)[known], right, found.targets)
        for warning in warnings:
            log.warning(warning)
        model.data.shortcuts = warnings


def unseen(model: Model, *, labels_only: bool = False) -> Predictions | None:
    """Out of fold or held out, and of whole groups where the labels are theirs."""
    found = _as_scored(model, labels_only)
    return found.per_group() if found and model.operating.background is not None else found


def results(model: Model) -> Results | None:
    found = unseen(model)
    return found.results(plots=True) if found else None


def estimate(model: Model) -> dict[str, tuple[float, float, float]]:
    found = results(model) or {}
    return {name: (value, *found[f"{name}_interval"]) for name, value in found.items() if found.get(f"{name}_interval")}


def _as_scored(model: Model, labels_only: bool = False) -> Predictions | None:
    if (record := model.selection) is None:
        return None
    scored = record.probabilities[0] if labels_only else record.calibrated(record.of_winner())
    probabilities, labels, groups = (each.cpu().numpy() for each in (scored, record.labels, record.groups))
    sample = Sample.of(groups, np.array(model.data.weights) if model.data.weights else None)
    return Predictions(model.task, model.operating, [*map(str, model.classes)], probabilities, labels, sample)
