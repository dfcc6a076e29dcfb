"""Batches as a function of the seed and the step alone, so that a resumed run draws the same ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from evae.data.holdout import Holdout
from evae.data.images import Images, moved
from evae.training.stages import Batch, HeldOut, Stage

_SAMPLED_VALUES = 2**24


class _Epochs:
    """An endless sequence of shuffles of range(count)."""

    def __init__(self, count: int, seed: tuple[int, ...]) -> None:
        self.count, self.seed = count, seed
        self.epoch, self.order = -1, np.arange(0)

    def draw(self, step: int, size: int) -> np.ndarray:
        parts, position, end = [np.arange(0)], step * size, (step + 1) * size
        while position < end:
            epoch, offset = divmod(position, self.count)
            if epoch != self.epoch:
                self.epoch, self.order = epoch, np.random.default_rng((*self.seed, epoch)).permutation(self.count)
            parts.append(self.order[offset : offset + end - position])
            position += len(parts[-1])
        return np.concatenate(parts)


@dataclass(frozen=True)
class Material:
    """All that a method is trained on."""

    images: Images
    labels: np.ndarray
    holdout: Holdout

    def tensor(self, array: np.ndarray) -> Tensor:
        return moved(torch.from_numpy(array), self.images.device)

    def held_out(self, step: int) -> HeldOut:
        def batches() -> Iterator[Tensor]:
            return (inputs for inputs, _ in self.images.batches(self.holdout.rows))

        def every_label() -> tuple[Tensor, Tensor]:
            rows = np.random.default_rng(0).permutation(np.flatnonzero(self.labels >= 0))
            rows = rows[: max(20, _SAMPLED_VALUES // self.images.array[0].size)]
            return self.images.seen(rows)[0], self.tensor(self.labels[rows])

        labels = self.tensor(self.labels[self.holdout.rows])
        return HeldOut(step, batches, labels, self.tensor(self.holdout.groups), every_label)


class Batches:
    """Each of `ranks` processes takes its own part of the same batch."""

    def __init__(self, material: Material, seed: int, stage: Stage, rank: int = 0, ranks: int = 1) -> None:
        self.material, self.stage, self.part = material, stage, slice(rank, None, ranks)
        usable = np.ones(len(material.labels), bool)
        usable[material.holdout.kept_away] = not stage.holds_out
        self.pool = np.random.default_rng((seed, 0)).permutation(np.flatnonzero(usable))[: stage.pool]
        self.labelled = np.flatnonzero(usable & (material.labels >= 0))
        self.pool_epochs = _Epochs(len(self.pool), (seed, 1))
        self.labelled_epochs = _Epochs(len(self.labelled), (seed, 2))

    def draw(self, step: int) -> Batch:
        material, slots = self.material, self.pool_epochs.draw(step, self.stage.images)[self.part]
        labelled = self.labelled[self.labelled_epochs.draw(step, self.stage.labelled)[self.part]]
        rows, split = np.concatenate([self.pool[slots], labelled]), len(slots)
        (x, pixels), y = material.images.seen(rows), material.tensor(material.labels[rows])
        places = material.tensor(rows[:split]), material.tensor(slots)
        return Batch(x[:split], pixels[:split], y[:split], *places, x[split:], y[split:])
