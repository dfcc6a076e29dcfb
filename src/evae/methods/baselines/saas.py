"""Speed as a Supervisor (Cicek, Fawzi and Soatto, 2018): the labels that are fastest to learn are the true ones."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from evae.methods.method import ClassifierMethod, entropy
from evae.recipes.networks import Networks
from evae.training.stages import Batch, HeldOut, Losses, Objective, Stage, Update

ROUNDS = 4
POOL = 4096  # Unlabelled images that get a row of P. Each must be seen several times in a round.
WEIGHT_NOISE = 1e-4
STEP = 0.3


class SaaS(ClassifierMethod):
    p: Tensor  # (pool, classes)
    gradient: Tensor
    visits: Tensor
    pooled = ("gradient", "visits")  # Only their ratio counts, so averages serve as well as sums.

    def __init__(self, networks: Networks) -> None:
        super().__init__(networks, ema=False)
        rows, classes = min(POOL, self.recipe.data.images), self.recipe.classes
        self.floor = min(0.05, 0.5 / classes)
        self.register_buffer("p", torch.full((rows, classes), 1 / classes))
        self.register_buffer("gradient", torch.zeros(rows, classes))
        self.register_buffer("visits", torch.zeros(rows))

    def forward(self, batch: Batch, progress: float) -> Losses:
        labelled, others = self.both(self.augment(batch.labelled), self.augment(batch.inputs))
        self.gradient.index_add_(0, batch.slots, -others.detach().log_softmax(1))  # ∂ cross-entropy / ∂P
        self.visits.index_add_(0, batch.slots, torch.ones_like(others[:, 0]))
        return {
            "labels": cross_entropy(labelled, batch.labels),
            "posterior": cross_entropy(others, self.p[batch.slots]),
            "entropy": entropy(others),
        }

    def final(self, batch: Batch, progress: float) -> Losses:
        labelled, others = self.both(self.augment(batch.labelled), self.augment(batch.inputs))
        pseudo_labels = batch.targets.where(batch.known, self.p[batch.slots].argmax(1))
        seen = self.p[batch.slots].std(1) > 0  # A very short run leaves some rows uniform.
        return {
            "labels": cross_entropy(labelled, batch.labels),
            "consistency": (cross_entropy(others, pseudo_labels, reduction="none") * seen).mean(),
        }

    def next_round(self, held_out: HeldOut) -> None:
        """One descent step on P, and a fresh network."""
        self.p.copy_(onto_simplex(self.p - STEP * self.gradient / self.visits.clamp(min=1e-6)[:, None], self.floor))
        self.gradient.zero_()
        self.visits.zero_()
        for mine, fresh in zip(self.classifier.parameters(), self.networks.classifier().parameters(), strict=True):
            if mine.requires_grad:
                mine.copy_(fresh)

    def after_step(self, step: int) -> None:
        for parameter in self.classifier.parameters():
            if parameter.requires_grad:
                parameter.add_(torch.randn_like(parameter), alpha=WEIGHT_NOISE)

    def stages(self) -> list[Stage]:
        def stage(objective: Objective, share: float) -> Stage:
            update = Update(objective, self.networks.groups(self.classifier))
            return Stage([update], *self.batch_sizes(), share, len(self.p), self.next_round)

        return [*(stage(self, 0.7 / ROUNDS) for _ in range(ROUNDS)), stage(self.final, 0.3)]


def onto_simplex(rows: Tensor, floor: float) -> Tensor:
    """The nearest rows that sum to 1 and have no entry below `floor`."""
    classes = rows.shape[1]
    ordered = (rows - floor).sort(1, descending=True).values
    counts = torch.arange(1, classes + 1, device=rows.device)
    threshold = ((ordered.cumsum(1) - (1 - floor * classes)) / counts).amax(1, keepdim=True)
    return (rows - threshold).clamp(min=floor)
