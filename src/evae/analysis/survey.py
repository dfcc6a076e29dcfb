"""What a model makes of each of many images, from which suggestions and doubts are worked out."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from evae.data import splits
from evae.data.dataset import Dataset
from evae.data.images import Images
from evae.methods.generative import Generative
from evae.methods.model import Model

MOST = 20_000  # Images that one is compared with, or that are clustered.
_WIDEST = 256


@dataclass(frozen=True)
class Survey:
    """What the model makes of some rows of a data set."""

    rows: np.ndarray
    probabilities: np.ndarray  # (N, classes); one column of ones without labels.
    features: np.ndarray  # Of unit length.
    latents: np.ndarray  # The VAEs' or, without any, the features again.

    @classmethod
    def of(cls, model: Model, images: Images, rows: np.ndarray) -> "Survey":
        method = model.method
        widths: list[int] = []

        def of_batch(x: Tensor, _: Tensor) -> Tensor:
            probabilities, features = method.read(x)
            latents = method.embed(x) if isinstance(method, Generative) else features
            parts = [probabilities, normalize(_narrowed(features)), _narrowed(latents)]
            widths[:] = [part.shape[1] for part in parts]
            return torch.cat(parts, 1)

        values = model.map(of_batch, images, rows)
        return cls(rows, *np.split(values, np.cumsum(widths)[:-1], 1))


def _narrowed(rows: Tensor) -> Tensor:
    """Sums columns with random signs, which keeps distances about as they are. A voxel per column would not fit."""
    if rows.shape[1] <= _WIDEST:
        return rows
    signs = torch.randint(2, rows.shape[1:], generator=torch.Generator().manual_seed(0)).to(rows) * 2 - 1
    return torch.nn.functional.pad(rows * signs, (0, -rows.shape[1] % _WIDEST)).view(len(rows), -1, _WIDEST).sum(1)


def has_label(model: Model, data: Dataset) -> np.ndarray:
    """Labels that the run was told to hide stay hidden."""
    if model.config.keep_labels is not None:
        return model.taught(data)
    return model.taught(data) | np.isin(data.digests, data.digests[data.labels >= 0])


def is_held_out(model: Model, data: Dataset) -> np.ndarray:
    """By the data's own splits, or by the run's memory of them."""
    return np.asarray(model.withheld(data) | (splits.resolved(data) != "train"))


def shuffled(count: int) -> np.ndarray:
    """A fixed order of rows, whose start is a fair sample. It is not the order in which labels are drawn."""
    return np.random.default_rng((0, 4)).permutation(count)
