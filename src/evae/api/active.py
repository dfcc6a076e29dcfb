"""Active learning: the classifier of `fit`, the picks of `suggest` and `estimate_`, on the images seen so far."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evae.analysis import intervals, label_choice
from evae.analysis.intervals import Sample
from evae.analysis.metrics import Results
from evae.api import viewing
from evae.config import ALPHA_RATIOS, Config
from evae.data.dataset import Dataset
from evae.data.holdout import FEWEST, units_of
from evae.data.images import Images
from evae.data.targets import Targets
from evae.inference.evaluation import Predictions
from evae.inference.outputs import DOUBTFUL
from evae.methods.two_views import CoupledViews
from evae.nets import features as frozen
from evae.nets.views import BackboneView
from evae.recipes import presets, view_choice
from evae.tasks import Task, task_for
from evae.tasks.task import Operating
from evae.training.cross_validation import CrossValidation, Folds
from evae.training.device import choose_device
from evae.training.precision import lowest_dtype

_GROWTH = 1.25  # Of the images seen, after which the views are coupled again.
_FEWEST_SCORED = 20  # With fewer labels, whole classes are still missing.
_PIXEL_VALUES = 1024  # In each view, without backbones.


@dataclass(frozen=True)
class Pool:
    rows: np.ndarray
    z: Tensor


@dataclass(frozen=True)
class Advice:
    picks: list[int]
    pool: Pool
    answers: Targets | None  # For the pool, once there is a model.


@dataclass(frozen=True)
class Estimate:
    results: Results
    with_half: float | None  # The headline, had half the labels not been given.
    doubts: dict[int, tuple[float, str]]  # For labels that look wrong: how much, and what is likelier.


class ActiveLearner:
    """One thread calls `see`. Others may ask meanwhile, and get answers for the pool as it was."""

    def __init__(self, data: Dataset, config: Config) -> None:
        self.data, self.config, device = data, config, choose_device(config.device)
        prep, registered = presets.preprocessing_for(config, data)
        self.images = Images(data.images, prep, device)
        self.view, self.notes = viewing.chosen(config, prep, registered, False)
        if isinstance(self.view, BackboneView):
            self.view = view_choice.sized(self.view, config, self.images, np.arange(0), 0, math.inf)
        self.pool: Pool | None = None
        self.seen = np.zeros(len(data), bool)
        self._digests = np.zeros(len(data), np.uint64)  # Of the images seen: hashing all would hold up the first picks.
        self._rows: list[np.ndarray] = []
        self._features: list[Tensor] = []
        self._pair: CoupledViews | None = None
        self._coupled_on = 0

    def see(self, rows: np.ndarray, until: float = math.inf) -> None:
        """Adds these images to the pool: all that are cached, and the others `until` that time."""
        if isinstance(self.view, BackboneView):
            rows, views = frozen.features(
                self.view.networks, self.images, lowest_dtype(self.images.device), rows, until
            )
        else:
            parts = map(self._of_pixels, np.array_split(rows, 1 + len(rows) // 16))
            views = [*map(torch.cat, zip(*parts, strict=True))]
        self._digests[rows] = self.data.take(rows).digests
        self._rows.append(rows)
        self._features.append(features := torch.cat(views, 1))
        self.seen[rows] = True
        if self._pair and self.pool and self.seen.sum() < _GROWTH * self._coupled_on:
            self.pool = Pool(np.append(self.pool.rows, rows), torch.cat([self.pool.z, self._pair.of_all(features)]))
        elif self.seen.sum() > 1:
            rows, features = np.concatenate(self._rows), torch.cat(self._features)
            self._pair = CoupledViews(presets.views_for(self.config, tuple(each.shape[1] for each in views)))
            self._pair.couple(features, ALPHA_RATIOS["align"])
            self.pool, self._coupled_on = Pool(rows, self._pair.of_all(features)), len(rows)

    def _of_pixels(self, rows: np.ndarray) -> list[Tensor]:
        """Two views of a thumbnail: its intensities, and how much they vary around each pixel."""
        x = self.images.scaled(self.images.given[rows]).cpu()
        side = round((_PIXEL_VALUES / x.shape[1]) ** (1 / (x.ndim - 2)))
        space = [min(side, max(1, each // 2)) for each in x.shape[2:]]
        means, squares = (functional.interpolate(each, space, mode="area").flatten(1) for each in (x, x.square()))
        return [means.half(), (squares - means.square()).clamp(min=0).sqrt().half()]

    def advise(self, targets: Targets, groups: np.ndarray | None, free: np.ndarray, count: int) -> Advice | None:
        """Which of the `free` images to label next."""
        if (pool := self.pool) is None:
            return None
        part, units = self._of_pool(pool, targets, groups)
        task, answers, weights = _task(part), None, np.ones(len(pool.rows))
        if task:
            head = CrossValidation(task, pool.z, part, Folds(units, [])).best(True, None)
            probabilities = task.probabilities(pool.z @ head.weight.T + head.bias).numpy()
            answers, weights = replace(part, values=task.decided(probabilities)), task.worth_labelling(probabilities)
        open_, z = np.flatnonzero(free[pool.rows]), pool.z.numpy()
        chosen = label_choice.choose(weights[open_], z[open_], z[part.known], count)
        return Advice(pool.rows[open_[chosen]].tolist(), pool, answers)

    def estimate(self, targets: Targets, groups: np.ndarray | None) -> Estimate | None:
        if (pool := self.pool) is None:
            return None
        part, units = self._of_pool(pool, targets, groups)
        folds = Folds.of(part, units, self.config.seed).first(len(part.names))
        if len(folds.rows) < _FEWEST_SCORED or not (task := _task(part)):
            return None
        validation = CrossValidation(task, pool.z, part, folds)
        head, labels = validation.best(True, None), part.values[folds.rows]
        unseen, others = head.unseen.numpy(), task.probabilities(pool.z[~part.known] @ head.weight.T + head.bias)
        weights = intervals.post_stratified(
            task.margin(unseen), task.margin(others.numpy()), float(targets.known.mean())
        )
        operating, sample = task.operating(unseen, labels, Operating()), Sample.of(units[folds.rows], weights)
        results = Predictions(task, operating, [*map(str, part.names)], unseen, labels, sample).results()
        with_half = None
        if sample.count >= FEWEST:
            hidden = Folds.of(part, units, self.config.seed + 1, 2).scored[0]
            fewer = validation.scored_without(hidden, True).numpy()
            with_half = float(task.score(fewer, labels, weights[None])[0])
        doubt, likelier = task.doubt(unseen, labels, operating), replace(part, values=task.decided(unseen))
        flagged, rows = np.flatnonzero(doubt > DOUBTFUL).tolist(), pool.rows[folds.rows]
        doubts = {int(rows[each]): (float(doubt[each]), str(likelier.text(each))) for each in flagged}
        return Estimate(results, with_half, doubts)

    def _of_pool(self, pool: Pool, targets: Targets, groups: np.ndarray | None) -> tuple[Targets, np.ndarray]:
        units = units_of(self._digests[pool.rows], None if groups is None else groups[pool.rows])
        return replace(targets, values=targets.values[pool.rows]).without_unused_names(), units


def _task(targets: Targets) -> Task | None:
    """If the labels leave anything to learn."""
    known = targets.values[targets.known]
    return task_for(targets.statistics, balanced=True) if len(np.unique(known, axis=0)) > 1 else None
