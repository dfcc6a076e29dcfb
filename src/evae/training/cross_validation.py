"""A linear head on a frozen representation, fitted, chosen and calibrated by grouped cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from evae.analysis.metrics import members
from evae.data.holdout import FEWEST
from evae.data.images import as_tensor
from evae.data.targets import Targets
from evae.tasks import Task, bags
from evae.tasks.ridge import Ridge
from evae.tasks.task import Operating
from evae.training.validation import Validation

_FOLDS = 10
_NO_ROWS = np.arange(0)
_FEWEST_BAGS, _BACKGROUNDS = 16, 3  # Of the commonest classes, so many are tried as the background.
_CLEAR_LEAD, _LEAD_OVER_IMAGES = 0.05, 0.2  # Over the usual head, for whole groups and for single images.
_POOL, _POOL_VALUES = 20_000, 2**25  # Images, and their pseudo-labels' values.
_SCORED, _SCORED_VALUES = 5000, 2**22  # Past so many labels or their outputs, further folds would add little.


@dataclass(frozen=True)
class Folds:
    units: np.ndarray  # For each image, a number that its group and its copies share.
    scored: list[np.ndarray]  # The labelled rows of each fold.

    @classmethod
    def of(cls, targets: Targets, units: np.ndarray, seed: int, count: int = _FOLDS) -> Folds:
        """Groups are dealt out in the order of their targets, so that each fold gets its share of each."""
        rows = np.random.default_rng((seed, 5)).permutation(np.flatnonzero(targets.known))
        _, first, members = np.unique(units.take(rows), return_index=True, return_inverse=True)
        if len(rows) < FEWEST or len(first) < 2:
            return cls(units, [])
        strata = targets.strata.take(rows[first])
        turn = np.argsort(np.lexsort((first, strata))) % count
        folds = [np.sort(rows[turn[members] == fold]) for fold in range(min(count, len(first)))]
        return cls(units, folds)

    def first(self, outputs: int) -> Folds:
        """As many as are worth scoring."""
        before = np.cumsum([0, *map(len, self.scored[:-1])])
        return replace(self, scored=self.scored[: (before < min(_SCORED, _SCORED_VALUES // max(1, outputs))).sum()])

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate([np.arange(0), *self.scored])


@dataclass(frozen=True)
class Head:
    """From a representation to the task's calibrated logits."""

    weight: Tensor  # (outputs, d)
    bias: Tensor
    unseen: Tensor  # The out-of-fold probabilities.
    background: int | None = None  # The class of the images that show nothing, where labels are whole groups'.


class CrossValidation:
    def __init__(self, task: Task, z: Tensor, targets: Targets, folds: Folds) -> None:
        self.task, self.z, self.folds = task, z, folds
        values, labelled = as_tensor(targets.values), np.flatnonzero(targets.known)
        pool = torch.randperm(len(z))[: min(_POOL, _POOL_VALUES // task.outputs)].numpy()
        gram, self.labels = z[pool].T @ z[pool], values[folds.rows]
        self.groups = torch.from_numpy(folds.units[folds.rows]).unique(return_inverse=True)[1]

        def without(barred: np.ndarray) -> tuple[Ridge, np.ndarray]:
            """The problem without the groups of these rows, and the groups of the labels that are left."""
            away = np.isin(folds.units, folds.units[barred])
            rows, left_out = labelled[~away[labelled]], away[pool]
            gone, usable = z[pool[left_out]], z[pool[~left_out]]
            return Ridge(z[rows], values[rows], usable, (gram - gone.T @ gone) / len(usable)), folds.units[rows]

        self.without = without

    def best(self, self_trains: bool, record: Validation | None) -> Head:
        """`record` gets the out-of-fold predictions from labels only and from all images, and chooses."""
        task = self.task
        heads = [
            self._head(lambda problem, _: task.linear(problem, self_trains=each), task.calibration)  # noqa: B023
            for each in (False, True)[: 1 + self_trains]
        ]
        if record is None:
            return heads[-1]
        record.probabilities.copy_(torch.stack([heads[0].unseen, heads[-1].unseen]))
        record.choose(self.labels, self.groups, contested=self_trains)
        head = heads[0 if record.labels_only_won else -1]
        if self._are_bags():
            counts = self.labels.bincount(minlength=task.outputs)
            rival = max(map(self._of_bags, counts.argsort(descending=True)[:_BACKGROUNDS].tolist()), key=self._score)
            pooled, each = self._score(head), self._headline(head.unseen.numpy(), self.labels)
            if self._score(rival) >= max(pooled, min(pooled + _CLEAR_LEAD, each + _LEAD_OVER_IMAGES)):
                record.probabilities.copy_(rival.unseen)
                record.choose(self.labels, self.groups, contested=False)
                return rival
        return head

    def scored_without(self, hidden: np.ndarray, self_trains: bool) -> Tensor:
        """The out-of-fold probabilities that fewer labels would have given."""
        task = self.task
        return self._head(lambda each, _: task.linear(each, self_trains=self_trains), task.calibration, hidden).unseen

    def _head(
        self,
        fit: Callable[[Ridge, np.ndarray], Tensor],
        calibration: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
        hidden: np.ndarray = _NO_ROWS,
    ) -> Head:
        weights, *others = (fit(*self.without(np.append(rows, hidden))) for rows in (_NO_ROWS, *self.folds.scored))
        parts = [
            pad(self.z[rows], (0, 1), value=1) @ each for rows, each in zip(self.folds.scored, others, strict=True)
        ]
        scores = torch.cat([weights[:0], *parts])
        matrix, bias = calibration(scores, self.labels)
        weights = weights @ matrix
        return Head(weights[:-1].T, weights[-1] + bias, self.task.probabilities(scores @ matrix + bias))

    def _are_bags(self) -> bool:
        """Whether there are enough groups, of several images each, that have one class throughout."""
        count = int(self.groups.max()) + 1
        if self.task.labels.task != "multiclass" or count < _FEWEST_BAGS or len(self.groups) < 2 * count:
            return False
        return bool((self._bag_labels()[self.groups] == self.labels).all())

    def _bag_labels(self) -> Tensor:
        return bags.highest(self.labels[:, None], self.groups)[:, 0]

    def _of_bags(self, background: int) -> Head:
        def fit(problem: Ridge, units: np.ndarray) -> Tensor:
            groups = torch.from_numpy(units).unique(return_inverse=True)[1]
            return bags.weights(problem, groups, self.task.outputs, background)

        def calibration(scores: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
            return bags.calibration(bags.highest(scores, self.groups), self._bag_labels(), background)

        return replace(self._head(fit, calibration), background=background)

    def _score(self, head: Head) -> float:
        """The headline, over whole groups."""
        operating = Operating(background=head.background)
        pooled = np.stack(
            [self.task.pooled(head.unseen[rows].numpy(), operating) for rows in members(self.groups.numpy())]
        )
        return self._headline(pooled, self._bag_labels())

    def _headline(self, probabilities: np.ndarray, labels: Tensor) -> float:
        return float(self.task.score(probabilities, labels.numpy(), np.ones((1, len(labels))))[0])
