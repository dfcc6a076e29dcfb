"""Multiple-instance learning: a group has a class if any of its images shows it, and the others are background.

It alternates between least squares and finding the images that show the class, as mi-SVM does (Andrews et al., 2002).
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot, pad

from evae.tasks.ridge import ROUNDS, Ridge

_SHARPNESS = 3.0


def weights(problem: Ridge, groups: Tensor, classes: int, background: int) -> Tensor:
    """(d + 1, classes), for scores against the background. `groups` numbers the labelled images' groups."""
    labels = one_hot(problem.targets, classes).float().index_fill(1, torch.tensor(background), 0)
    shares = torch.ones(len(groups), 1)
    for _ in range(ROUNDS):
        targets = labels * shares
        found = problem.solved(targets - targets.mean(0))
        found = found / (problem.pool @ found).std(0, correction=0).clamp(min=1e-9)
        own = (_SHARPNESS * problem.labelled @ found * labels).sum(1).double().exp()
        shares = (own / groups.bincount(own)[groups]).float()[:, None]
    return pad(found, (0, 0, 0, 1))


def highest(scores: Tensor, groups: Tensor) -> Tensor:
    """Of each group."""
    blank = scores.new_zeros(int(groups.max()) + 1, scores.shape[1])
    return blank.scatter_reduce(0, groups[:, None].expand_as(scores), scores, "amax", include_self=False)


def calibration(scores: Tensor, labels: Tensor, background: int) -> tuple[Tensor, Tensor]:
    """For whole groups' scores: one slope, and a bias for each class, by logistic regression."""
    slope, bias = torch.ones((), requires_grad=True), torch.zeros(scores.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([slope, bias], line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = cross_entropy(slope * scores + bias, labels, reduction="sum") + (slope**2 + bias @ bias / 4) / 10
        value.backward()
        return value

    with torch.enable_grad():
        optimiser.step(loss)
    return slope.detach().clamp(min=0.01) * torch.eye(len(bias)), (bias - bias[background]).detach()
