"""Least squares on a frozen representation, with the unlabelled images beside the labels."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

PSEUDO_WEIGHT = 4  # All pseudo-labels together weigh as much as the labels, times this.
ROUNDS = 5
_PENALTY = 1.0
_PSEUDO_PENALTY = 1e-3  # For each unit of weight.
_FAIRNESS_AXES, _UNFAIR = 16, 32.0  # The 99th percentile of χ² with so many degrees of freedom.


@dataclass(frozen=True)
class Ridge:
    """Rows are of unit length, and centred nearly enough."""

    labelled: Tensor  # (n, d)
    targets: Tensor
    pool: Tensor  # (N, d): labelled and unlabelled images, which count as the latter.
    pool_moments: Tensor  # E[zzᵀ] over the pool.

    @cached_property
    def gram(self) -> Tensor:
        return self.labelled.T @ self.labelled

    def solved(self, targets: Tensor, penalty: float = _PENALTY) -> Tensor:
        """Weights, (d, outputs), from the labels alone."""
        return _solve(_root(self.gram, penalty), self.labelled.T @ targets)

    @cached_property
    def _pseudo_root(self) -> Tensor:
        weight = PSEUDO_WEIGHT * len(self.labelled)
        return _root(self.gram + weight * self.pool_moments, _PSEUDO_PENALTY * (weight + len(self.labelled)))

    def with_pseudo_labels(self, targets: Tensor, pseudo: Tensor) -> tuple[Tensor, Tensor]:
        """The weights, and the weighted sums of the rows that they were solved for."""
        sums = self.labelled.T @ targets + PSEUDO_WEIGHT * len(self.labelled) / len(self.pool) * self.pool.T @ pseudo
        return _solve(self._pseudo_root, sums), sums

    def labels_are_fair(self) -> bool:
        """Whether the labelled images may be a random sample of the pool, by Hotelling's test on its main axes."""
        centred = self.pool - self.pool.mean(0)
        _, spreads, axes = torch.svd_lowrank(centred, min(_FAIRNESS_AXES, *centred.shape))
        gap = (self.labelled.mean(0) - self.pool.mean(0)) @ axes / (spreads / len(centred) ** 0.5 + 1e-4)
        return bool(len(self.labelled) * gap.square().sum() < _UNFAIR)


def _root(gram: Tensor, penalty: float) -> Tensor:
    root: Tensor = torch.linalg.cholesky(gram + penalty * torch.eye(len(gram)))
    return root


def _solve(root: Tensor, sums: Tensor) -> Tensor:
    return torch.cholesky_solve(sums, root)
