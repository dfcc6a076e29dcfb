"""The default EVAE's classifier: confident guesses on clean images become targets for distorted ones."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot, pad

from evae.methods.alignment import DistributionAlignment
from evae.methods.method import Classifying
from evae.methods.networks import Networks
from evae.methods.supervised import Supervised
from evae.methods.trial import Trial
from evae.nets.classifiers import Classifier
from evae.nets.whitening import VoxelWhitening
from evae.training.stages import Batch, HeldOut, Losses, Stage

_LABELS_ONLY = 0.1  # Shares of the budget.
_EVERY_LABEL = 0.45
_SURE = 0.8
_EVEN_MEMORY_UP_TO = 5000  # Images. With more, later guesses weigh more, since each image is seen less often.


class Consistency(Supervised):
    """Three stages: labels only; with guesses; and, after a trial on held-out labels, the better way on all labels."""

    shares: Tensor  # Of the classes among the labels.
    taught_weight: Tensor  # Per class and batch, as a moving average.
    votes: Tensor | None  # Each image's guesses, summed over the run.
    pooled = ("taught_weight", "votes")

    def __init__(self, networks: Networks, classifier: Classifier | None = None) -> None:
        super().__init__(networks, classifier)
        recipe = self.recipe
        self.register_buffer("shares", recipe.shares, persistent=False)
        self.alignment = DistributionAlignment(recipe.shares)
        self.register_buffer("taught_weight", torch.zeros(recipe.classes))
        self.register_buffer("votes", torch.zeros(recipe.images, recipe.classes) if recipe.remembers else None)
        self.trial = Trial(recipe.held_out, self.predictor()) if recipe.held_out else None

    def forward(self, batch: Batch, progress: float) -> Losses:
        with torch.no_grad():
            guesses = self.logits(batch.images).softmax(1) if len(batch.images) else None
        return self.taught(batch, progress, guesses)

    def taught(self, batch: Batch, progress: float, guesses: Tensor | None) -> Losses:
        if guesses is None:
            return super().taught(batch, progress, None)
        split, classes, labelled = len(batch.labels), len(self.shares), batch.known >= 0
        guesses = self.alignment(self._remembered(guesses, batch.rows, progress))
        guesses = one_hot(batch.known.clamp(min=0), classes).where(labelled[:, None], guesses)
        confidence, guess = guesses.max(1)
        kept = self._surest(confidence.masked_fill(labelled, _SURE), guess)
        weight = (confidence[kept, None] / _SURE).clamp(max=1) ** 4
        self.taught_weight.lerp_((one_hot(guess[kept], classes) * weight).sum(0), 0.05)
        # Whatever shares the guesses have, this offset accounts for them, so the network keeps the labels' own.
        offset = (self.taught_weight / self.shares / len(kept) + 0.01).log()
        offsets = pad(offset.expand(len(kept), -1), (0, 0, split, 0))
        x = self.augment(torch.cat([batch.labelled, batch.images[kept]]))
        targets = torch.cat([one_hot(batch.labels, classes), guesses[kept]]) * (1 - self.smoothing)
        targets = (targets + self.smoothing / classes) * pad(weight, (0, 0, split, 0), value=1)
        if self.recipe.mix:
            x, targets, offsets = _mixed(self.recipe.mix, x, targets, offsets)
        losses = cross_entropy(self.classifier(x) + offsets, targets, reduction="none") / len(x)
        return {"labels": losses[:split].sum(), "consistency": losses[split:].sum()}

    def _remembered(self, guesses: Tensor, rows: Tensor, progress: float) -> Tensor:
        """The mean of each image's guesses so far.

        A network that goes over a small set again and again, learning its own latest guesses, drifts from the labels.
        """
        if self.votes is None:
            return guesses
        recency = max(1.0, self.recipe.images / _EVEN_MEMORY_UP_TO) - 1
        return normalize(
            self.votes.index_add_(0, rows, guesses, alpha=max(progress, 0.01) ** recency)[rows], p=1, eps=1e-37
        )

    def _surest(self, confidence: Tensor, guess: Tensor) -> Tensor:
        """The most confident of each class, in proportion to its share, so that no class feeds on its own errors."""
        members = one_hot(guess, len(self.shares))
        order = confidence.argsort(descending=True, stable=True)
        rank = (members[order].cumsum(0) * members[order]).sum(1) - 0.5
        count = round(self.recipe.kept * len(guess))
        return order[(rank / self.alignment.priors[guess[order]]).topk(count, largest=False).indices]

    def stages(self) -> list[Stage]:
        (alone,) = super().stages()
        images, labelled = Classifying.batch_sizes(self)
        guessing = replace(alone, images=images, labelled=labelled) if self.recipe.guesses else alone
        last = alone if self.trial is not None and self.trial.labels_only_won else guessing
        return [
            replace(alone, share=_LABELS_ONLY, holds_out=True, least_steps=self.recipe.steps_to_learn_labels),
            replace(guessing, share=1 - _LABELS_ONLY - _EVERY_LABEL, holds_out=True, continues=True, start=self._enter),
            replace(last, share=_EVERY_LABEL, continues=True, start=self._judge),
        ]

    def _enter(self, held_out: HeldOut) -> None:
        if self.trial is not None:
            self.trial.enter_labels_only(self.predictor(), super().probabilities, held_out)

    def _judge(self, held_out: HeldOut) -> None:
        if self.trial is None:
            return
        self.trial.judge(super().probabilities, held_out, contested=self.recipe.guesses)
        for network in (self.classifier, self.predictor()):
            if self.trial.labels_only_won:
                network.load_state_dict(self.trial.labels_only.state_dict())
            if isinstance(network.trunk, VoxelWhitening):
                network.trunk.adapt_to_labels(*held_out.every_label())

    def probabilities(self, x: Tensor) -> Tensor:
        raw = super().probabilities(x)
        return raw if self.trial is None else self.trial.calibrated(raw)


def _mixed(most: float, *tensors: Tensor) -> list[Tensor]:
    """Each row moved a random part of the way to another, in every tensor alike (mixup; Zhang et al., 2018)."""
    count, device = len(tensors[0]), tensors[0].device
    ways, partners = most * torch.rand(count, device=device), torch.randperm(count, device=device)
    return [each.lerp(each[partners], ways.view(-1, *[1] * (each.ndim - 1))) for each in tensors]
