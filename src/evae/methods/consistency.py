"""The default EVAE's classifier: confident guesses on clean images become targets for distorted ones."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from evae.methods.method import Classifying
from evae.methods.networks import Networks
from evae.methods.supervised import Supervised
from evae.nets.classifiers import Classifier
from evae.training.stages import Batch, Losses

_LABELS_ONLY_UNTIL = 0.1
_KEPT = 0.7  # Share of a batch's guesses that are trained on.
_SURE = 0.8


class Consistency(Supervised):
    shares: Tensor
    taught_weight: Tensor  # Per class and batch, as a moving average.

    def __init__(self, networks: Networks, classifier: Classifier | None = None) -> None:
        super().__init__(networks, classifier)
        self.register_buffer("shares", self.recipe.shares, persistent=False)
        self.register_buffer("taught_weight", torch.zeros(self.recipe.classes))

    def forward(self, batch: Batch, progress: float) -> Losses:
        with torch.no_grad():
            guesses = self.logits(batch.images).softmax(1)
        return self.taught(batch, progress, guesses)

    def taught(self, batch: Batch, progress: float, guesses: Tensor) -> Losses:
        if progress < _LABELS_ONLY_UNTIL:
            return super().forward(batch, progress)
        confidence, guess = guesses.max(1)
        confidence, guess = confidence.where(batch.known < 0, _SURE), guess.where(batch.known < 0, batch.known)
        kept = self._surest(confidence, guess)
        guess, weight = guess[kept], (confidence[kept] / _SURE).clamp(max=1) ** 4
        labelled, strong = self.both(self.augment(batch.labelled), self.augment(batch.images[kept]))
        self.taught_weight.lerp_((one_hot(guess, len(self.shares)) * weight[:, None]).sum(0), 0.05)
        # Whatever shares the guesses have, this offset accounts for them, so the network keeps the labels' own.
        offset = (self.taught_weight / self.shares / len(kept) + 0.01).log()
        losses = {
            "labels": cross_entropy(labelled, batch.labels, label_smoothing=self.smoothing, reduction="none"),
            "consistency": weight
            * cross_entropy(strong + offset, guess, label_smoothing=self.smoothing, reduction="none"),
        }
        return {name: loss.sum() / (len(labelled) + len(strong)) for name, loss in losses.items()}

    def _surest(self, confidence: Tensor, guess: Tensor) -> Tensor:
        """The most confident of each class, in proportion to its labels, so that no class feeds on its own errors."""
        members = one_hot(guess, len(self.shares))
        order = confidence.argsort(descending=True, stable=True)
        rank = (members[order].cumsum(0) * members[order]).sum(1) - 0.5
        return order[(rank / self.shares[guess[order]]).topk(round(_KEPT * len(guess)), largest=False).indices]

    def batch_sizes(self) -> tuple[int, int]:
        return Classifying.batch_sizes(self)
