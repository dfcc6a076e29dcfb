"""Batches as a function of the seed and the step alone, so that a resumed run draws the same ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from evae.data.holdout import Holdout
from evae.data.images import Inputs, as_tensor, moved
from evae.data.statistics import sampled
from evae.data.targets import Targets
from evae.training.stages import Batch, HeldOut, Stage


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
class TrainingData:
    """All that a method is trained on."""

    inputs: Inputs
    targets: Targets
    holdout: Holdout

    def tensor(self, array: np.ndarray) -> Tensor:
        return moved(as_tensor(array), self.inputs.images.device)

    def held_out(self, step: int) -> HeldOut:
        def batches() -> Iterator[Tensor]:
            return (inputs for inputs, _ in self.inputs.batches(self.holdout.rows))

        def every_label() -> tuple[Tensor, Tensor]:
            rows = sampled(np.flatnonzero(self.targets.known), self.inputs.images.array, 0)
            return self.inputs[rows][0], self.tensor(self.targets.strata[rows])

        labels = self.tensor(self.targets.values[self.holdout.rows])
        return HeldOut(step, batches, labels, self.tensor(self.holdout.groups), every_label)


class Batches:
    """Each of `ranks` processes takes its own part of the same batch."""

    def __init__(self, data: TrainingData, seed: int, stage: Stage, rank: int = 0, ranks: int = 1) -> None:
        self.data, self.stage, self.part = data, stage, slice(rank, None, ranks)
        usable = np.ones(len(data.inputs), bool)
        usable[data.holdout.kept_away] = not stage.holds_out
        self.pool = np.random.default_rng((seed, 0)).permutation(np.flatnonzero(usable))[: stage.pool]
        self.labelled = np.flatnonzero(usable & data.targets.known)
        self.pool_epochs = _Epochs(len(self.pool), (seed, 1))
        self.labelled_epochs = _Epochs(len(self.labelled), (seed, 2))

    def draw(self, step: int) -> Batch:
        data, slots = self.data, self.pool_epochs.draw(step, self.stage.images)[self.part]
        labelled = self.labelled[self.labelled_epochs.draw(step, self.stage.labelled)[self.part]]
        rows, split = np.concatenate([self.pool[slots], labelled]), len(slots)
        (x, pixels), y = data.inputs[rows], data.tensor(data.targets.values[rows])
        known, own, places = map(data.tensor, (data.targets.known[rows[:split]], rows[:split], slots))
        return Batch(x[:split], pixels[:split], y[:split], known, own, places, x[split:], y[split:])
