"""A linear head on a frozen representation, fitted, chosen and calibrated by grouped cross-validation."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from evae.data.dataset import Targets
from evae.data.holdout import FEWEST
from evae.tasks import Task
from evae.tasks.ridge import Ridge
from evae.training.validation import Validation

_FOLDS = 10
_POOL, _POOL_VALUES = 20_000, 2**25  # Images, and their pseudo-labels' values.
_SCORED, _SCORED_VALUES = 5000, 2**22  # Past so many labels or their outputs, further folds would add little.


@dataclass(frozen=True)
class Folds:
    units: np.ndarray  # For each image, a number that its group and its copies share.
    scored: list[np.ndarray]  # The labelled rows of each fold.

    @classmethod
    def of(cls, targets: Targets, units: np.ndarray, seed: int) -> "Folds":
        """Groups are dealt out in the order of their targets, so that each fold gets its share of each."""
        rows = np.random.default_rng((seed, 5)).permutation(np.flatnonzero(targets.known))
        _, first, members = np.unique(units[rows], return_index=True, return_inverse=True)
        if len(rows) < FEWEST or len(first) < 2:
            return cls(units, [])
        turn = np.argsort(np.lexsort((first, targets.strata[rows[first]]))) % _FOLDS
        folds = [np.sort(rows[turn[members] == fold]) for fold in range(min(_FOLDS, len(first)))]
        before = np.cumsum([0, *map(len, folds[:-1])])
        return cls(units, folds[: (before < min(_SCORED, _SCORED_VALUES // len(targets.names))).sum()])

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate([np.arange(0), *self.scored])


def linear_head(task: Task, z: Tensor, targets: Targets, folds: Folds, self_trains: bool, record: Validation | None
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Its weights and bias, for the task's calibrated logits. `record` gets the out-of-fold predictions."""
    values, labelled = torch.from_numpy(targets.values), np.flatnonzero(targets.known)
    pool = torch.randperm(len(z))[: min(_POOL, _POOL_VALUES // task.outputs)].numpy()
    gram = z[pool].T @ z[pool]

    def candidates(barred: np.ndarray) -> Tensor:
        """From labels only and from all images, (2, d + 1, scores), without the groups of the `barred` rows."""
        away = np.isin(folds.units, folds.units[barred])
        rows, gone = labelled[~away[labelled]], z[pool[away[pool]]]
        usable = z[pool[~away[pool]]]
        problem = Ridge(z[rows], values[rows], usable, (gram - gone.T @ gone) / len(usable))
        alone = task.linear(problem, self_trains=False)
        return torch.stack([alone, task.linear(problem, self_trains=True) if self_trains else alone])

    heads, unseen = candidates(np.arange(0)), values[folds.rows]
    parts = [pad(z[rows], (0, 1), value=1) @ candidates(rows) for rows in folds.scored]
    scores = torch.cat([heads[:, :0], *parts], 1)
    maps = [task.calibration(each, unseen) for each in scores]
    chosen = 1
    if record is not None:
        logits = torch.stack([each @ weight + bias for each, (weight, bias) in zip(scores, maps, strict=True)])
        record.probabilities.copy_(torch.stack([*map(task.probabilities, logits)]))
        record.choose(unseen, torch.from_numpy(folds.units[folds.rows]), contested=self_trains)
        chosen = int(not record.labels_only_won)
    head, bias = heads[chosen] @ maps[chosen][0], maps[chosen][1]
    return head[:-1].T, head[-1] + bias
