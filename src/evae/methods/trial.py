"""The test on held-out labels: did the unlabelled images help, and how sure should the classifier be?"""

import copy
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from evae.nets.classifiers import Classifier
from evae.training.stages import HeldOut

Predict = Callable[[Tensor], Tensor]

_PRIOR_SPREAD = 0.4  # Of the log sharpness. It keeps a few labels that are all right from meaning certainty.
_UNSEEN_DISAGREEMENTS = 2  # Added to the variance, so that a few labels on which both agree do not prove a tie.


class Trial(nn.Module):
    probabilities: Tensor  # (2, held-out images, classes): from labels only, and from all images.
    labels: Tensor
    groups: Tensor
    steps_alone: Tensor  # That the labels-only classifier was trained for.
    sharpness: Tensor  # The inverse of a temperature.
    outcome: Tensor  # 0 until judged; then 1, or 2 if labels only won.

    def __init__(self, held_out: int, classifier: Classifier) -> None:
        super().__init__()
        self.labels_only = copy.deepcopy(classifier).requires_grad_(False).eval()
        self.register_buffer("probabilities", torch.zeros(2, held_out, classifier.head.out_features))
        self.register_buffer("labels", torch.zeros(held_out, dtype=torch.long))
        self.register_buffer("groups", torch.zeros(held_out, dtype=torch.long))
        self.register_buffer("steps_alone", torch.zeros((), dtype=torch.long))
        self.register_buffer("sharpness", torch.ones(()))
        self.register_buffer("outcome", torch.zeros((), dtype=torch.long))

    def train(self, mode: bool = True) -> Self:
        return self  # It only keeps the labels-only classifier, whose statistics must stay as they are.

    @property
    def labels_only_won(self) -> bool:
        return int(self.outcome) == 2

    def enter_labels_only(self, classifier: Classifier, predict: Predict, held_out: HeldOut) -> None:
        self.labels_only.load_state_dict(classifier.state_dict())
        self.steps_alone.fill_(held_out.step)
        self.probabilities[0] = torch.cat([predict(x) for x in held_out.batches()])

    def judge(self, predict: Predict, held_out: HeldOut, *, contested: bool) -> None:
        """Labels only wins if it leads by a standard error. A smaller lead is more often luck than not.

        It also wins if it has taken all the time so far.
        """
        self.probabilities[1] = torch.cat([predict(x) for x in held_out.batches()])
        self.labels.copy_(held_out.labels)
        self.groups.copy_(held_out.groups.cpu().unique(return_inverse=True)[1])
        (alone, helped), error = self.balanced_accuracies()
        wins = helped < alone - error or held_out.step == int(self.steps_alone)
        self.outcome.fill_(2 if contested and wins else 1)
        self.sharpness.fill_(best_sharpness(self.of_winner().cpu(), self.labels.cpu()))

    def of_winner(self) -> Tensor:
        return self.probabilities[0 if self.labels_only_won else 1]

    def balanced_accuracies(self) -> tuple[list[float], float]:
        """Of both classifiers, and the standard error of their difference, in which a group counts as one draw."""
        labels, groups = self.labels.cpu(), self.groups.cpu()
        right = (self.probabilities.cpu().argmax(2) == labels).double()
        weights = 1 / (labels.bincount()[labels] * len(labels.unique())).double()
        gains = right[1] - right[0]
        sums = groups.bincount(weights * (gains - gains @ weights))
        variance = sums.square().sum() * len(sums) / max(1, len(sums) - 1)
        return (right @ weights).tolist(), float(variance + _UNSEEN_DISAGREEMENTS * weights.square().mean()) ** 0.5

    def calibrated(self, probabilities: Tensor) -> Tensor:
        return _sharpened(probabilities, self.sharpness).softmax(-1)


def best_sharpness(probabilities: Tensor, labels: Tensor) -> float:
    """Temperature scaling, at the mode of the posterior."""
    candidates, rows = torch.linspace(-3, 1.5, 91), torch.arange(len(labels))
    fits = [_sharpened(probabilities, each.exp()).log_softmax(1)[rows, labels].sum() for each in candidates]
    return float(candidates[(torch.stack(fits) - 0.5 * (candidates / _PRIOR_SPREAD).square()).argmax()].exp())


def _sharpened(probabilities: Tensor, sharpness: Tensor) -> Tensor:
    return probabilities.clamp(min=1e-30).log() * sharpness
