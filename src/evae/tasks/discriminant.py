"""A linear classifier from few labels: discriminant analysis, refined by self-training with distribution alignment."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from evae.tasks.ridge import ROUNDS, Ridge

_SHARPNESS = 4.0  # Of pseudo-labels, as the deviation of their logits.
_SINKHORN_STEPS = 10
# How far pseudo-labels are held to the labels' class shares, and how much the labels-only classifier is added again.
_IF_FAIR, _IF_UNFAIR = (1.0, 0.3), (0.3, 1.0)


def weights(problem: Ridge, classes: int, *, self_trains: bool) -> Tensor:
    """(d + 1, classes). Scores have unit deviation, and do not favour common classes."""
    targets = one_hot(problem.targets, classes).float()
    found = alone = _balanced(problem, problem.solved(targets), problem.labelled.T @ targets)
    if self_trains:
        alignment, kept = _IF_FAIR if problem.labels_are_fair() else _IF_UNFAIR
        for _ in range(ROUNDS):
            pseudo = _aligned((_SHARPNESS * problem.pool @ found).softmax(1), targets.mean(0), alignment)
            found = _balanced(problem, *problem.with_pseudo_labels(targets, pseudo))
        found = _standardised(problem, found + kept * alone)
    # The origin moves from the mean image, which lies among the common classes, to the middle of the classes' means.
    evenly = normalize(normalize(targets, p=1, dim=0).sum(1), p=1, dim=0)
    return torch.cat([found, -(evenly @ problem.labelled @ found)[None]])


def _balanced(problem: Ridge, weights: Tensor, sums: Tensor) -> Tensor:
    """Each class's score becomes a cosine with its mean, in the whitened space, whatever its number of images."""
    return _standardised(problem, weights / (weights * sums).sum(0).clamp(min=1e-12).sqrt())


def _standardised(problem: Ridge, weights: Tensor) -> Tensor:
    weights = weights - weights.mean(1, keepdim=True)
    return weights / (problem.pool_moments @ weights * weights).sum(0).mean().clamp(min=1e-12).sqrt()


def _aligned(probabilities: Tensor, priors: Tensor, strength: float) -> Tensor:
    """Sinkhorn's scaling to the priors; with a strength under 1, its unbalanced form (Chizat et al., 2018)."""
    scale = priors.sign()
    for _ in range(_SINKHORN_STEPS):
        scale = (scale * priors / normalize(probabilities * scale, p=1).mean(0).clamp(min=1e-9)) ** strength
    return normalize(probabilities * scale, p=1)
