"""Batches as a function of the seed and the step alone, so that a resumed run draws the same ones."""

import numpy as np
import torch
from torch import Tensor

from evae.data.preprocessing import Images
from evae.training.stages import Batch, Stage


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


class Batches:
    def __init__(self, images: Images, labels: np.ndarray, seed: int, stage: Stage) -> None:
        self.images, self.labels, self.stage = images, labels, stage
        self.pool = np.random.default_rng((seed, 0)).permutation(len(images))[: stage.pool]
        self.labelled = np.flatnonzero(labels >= 0)
        self.pool_epochs = _Epochs(len(self.pool), (seed, 1))
        self.labelled_epochs = _Epochs(len(self.labelled), (seed, 2))

    def draw(self, step: int) -> Batch:
        slots = self.pool_epochs.draw(step, self.stage.images)
        rows = np.concatenate([self.pool[slots], self.labelled[self.labelled_epochs.draw(step, self.stage.labelled)]])
        x, y, split = self.images[rows], self._tensor(self.labels[rows]), len(slots)
        return Batch(x[:split], y[:split], self._tensor(slots), x[split:], y[split:])

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.images.device, non_blocking=True)
