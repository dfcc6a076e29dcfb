"""Least squares on a frozen representation, with the unlabelled images beside the labels."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

PSEUDO_WEIGHT = 4  # All pseudo-labels together weigh as much as the labels, times this.
ROUNDS = 5
_PENALTY = 1.0
_PENALTIES = torch.logspace(-1.5, 1.5, 13)
_SHARPNESS = 3.0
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

    def of(self, rows: Tensor) -> Ridge:
        """With only these labels."""
        return self if rows.all() else replace(self, labelled=self.labelled[rows], targets=self.targets[rows])

    @cached_property
    def _spectrum(self) -> tuple[Tensor, Tensor, Tensor]:
        return torch.linalg.svd(self.labelled - self.labelled.mean(0), full_matrices=False)  # type: ignore[no-any-return]

    def regression(self, values: Tensor, *, self_trains: bool, binary: bool = False) -> Tensor:
        """Weights and then the intercept, (d + 1, 1), at the penalty with the least leave-one-out error.

        Self-training rounds `binary` answers, so that they draw the boundary away from the unlabelled images.
        """
        if len(values) < 2:
            return torch.zeros(self.pool.shape[1] + 1, 1)
        (left, spreads, right), mean = self._spectrum, values.mean()
        projected, shrunk = left.T @ (values - mean), spreads.square() / (spreads.square() + _PENALTIES[:, None])
        leverages = shrunk @ left.square().T + 1 / len(values)
        best = ((values - mean - (shrunk * projected) @ left.T) / (1 - leverages)).square().mean(1).argmin()
        weights = right.T @ (projected * spreads / (spreads.square() + _PENALTIES[best]))
        if self_trains and binary and (scale := (self.pool @ weights).std(correction=0)) > 0:
            alone = weights
            for _ in range(ROUNDS):
                scores = self.pool @ weights
                pseudo = (_SHARPNESS * (scores - scores.quantile(1 - mean)) / scores.std(correction=0)).sigmoid()
                weights = self.with_pseudo_labels((values - mean)[:, None], (pseudo - pseudo.mean())[:, None])[0][:, 0]
            weights = (alone + weights * scale / (self.pool @ weights).std(correction=0).clamp(min=1e-9)) / 2
        return torch.cat([weights, (mean - self.labelled.mean(0) @ weights)[None]])[:, None]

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
