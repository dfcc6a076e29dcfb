"""Every choice of a run, settled from the options and the data. It is saved, so a run outlives the defaults."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from evae.config import Config
from evae.data import traits
from evae.data.augment import ANY_TURN, Augmentation
from evae.data.preprocessing import Preprocessing
from evae.errors import EvaeError
from evae.run import rebuilt

_TABLE1_SIGMA = 0.2
_OPEN_OPTIONS = (
    "batch_size", "latent_dim", "likelihood", "sigmoid", "sigma", "kernel", "update", "consistency", "epsilon",
)  # fmt: skip


@dataclass(frozen=True)
class Recipe:
    method: str
    preset: str
    shape: tuple[int, ...]  # (channels, *space)
    images: int
    label_counts: tuple[int, ...]  # Per class; empty without labels.
    pixel_variance: float  # Summed over pixels: the scaled kernel's h_x.
    registered: bool
    augmentation: Augmentation
    stride: int  # Of the classifier's first layer.
    whitening_floor: float  # As a share of the pixels' variance. Weaker patterns are not amplified further.
    classifier_widths: tuple[int, ...]
    width: float
    batch_size: int
    latent_dim: int
    likelihood: str
    sigmoid: bool
    sigma: float
    kernel: str
    alpha: float | str
    update: str
    samples: int
    consistency: bool
    beta: float
    epsilon: float

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Recipe":
        return rebuilt(cls, fields, augmentation=Augmentation(**fields["augmentation"]))

    @property
    def paper(self) -> bool:
        return self.preset == "paper"

    @property
    def classes(self) -> int:
        return len(self.label_counts)

    @property
    def pixels(self) -> int:
        return math.prod(self.shape)

    @property
    def shares(self) -> Tensor:
        """Of the classes among the labels. Data without labels is one class."""
        counts = torch.tensor(self.label_counts or (1,))
        return counts / counts.sum()


@dataclass(frozen=True)
class Glimpse:
    """Random samples of the training images, from which the recipe is chosen."""

    images: Tensor
    labelled: Tensor
    labels: Tensor


def binarisation(config: Config, channels: int) -> str | None:
    return config.binarise or ("fixed" if config.preset == "paper" and channels == 1 else None)


def choose(
    config: Config, prep: Preprocessing, glimpse: Glimpse, images: int, label_counts: list[int], registered: bool
) -> Recipe:
    x, shape, paper = glimpse.images, prep.shape, config.preset == "paper"
    variance = float(x.var(0, correction=0).sum())
    if not variance > 0:
        raise EvaeError("The training images are all identical, so there is nothing to learn.")
    colour, pixels, side = shape[0] > 1, math.prod(shape), max(shape[1:])
    stride = 1 if side <= 14 else 2 if side <= 48 else 4
    widths = [48, 96, 192] if colour else [32, 64, 128] if len(shape) == 3 else [16, 32, 64]
    while side / stride > 6 * 2 ** (len(widths) - 1):
        widths = [widths[0] // 2, *widths]
    if paper:
        augmentation = Augmentation(flip=bool(config.flip))
    else:
        augmentation = traits.augmentation_for(
            x, glimpse.labelled, glimpse.labels, registered=registered, flip=config.flip
        )
    floor = 5e-4
    if augmentation.turn >= ANY_TURN:  # Solid shapes have no texture to bring out, and few features to learn.
        widths, floor = [width // 2 for width in widths[:-1]], 3.0
    batch_size = 192 if colour else 128
    while batch_size > 32 and batch_size * math.prod(shape[1:]) > 2**20:
        batch_size //= 2
    recipe = Recipe(
        method=config.method,
        preset=config.preset,
        shape=shape,
        images=images,
        label_counts=tuple(label_counts),
        pixel_variance=variance,
        registered=registered,
        augmentation=augmentation,
        stride=stride,
        whitening_floor=floor,
        classifier_widths=tuple(max(8, round(width * config.width)) for width in widths),
        width=config.width,
        batch_size=batch_size,
        latent_dim=8 if pixels <= 256 else 16 if pixels <= 1024 else 32,
        likelihood="bernoulli" if prep.binarise or prep.two_valued else "gaussian",
        sigmoid=paper or traits.is_drawing(x),
        sigma=math.sqrt(variance / pixels) / 2,
        kernel="scaled",
        alpha=config.alpha,
        update="joint",
        samples=config.samples,
        consistency=True,
        beta=config.beta,
        epsilon=0.2 * math.sqrt(variance),
    )
    if paper:
        recipe = replace(
            recipe, batch_size=100, latent_dim=32 if colour else 2, likelihood="gaussian", sigma=_TABLE1_SIGMA,
            kernel="paper", update="alternating", consistency=False, epsilon=1.0,
        )  # fmt: skip
    return replace(recipe, **{name: value for name in _OPEN_OPTIONS if (value := getattr(config, name)) is not None})


def default_budget(recipe: Recipe, device: torch.device) -> tuple[int | None, float | None]:
    """Steps or minutes, for a user who gave neither."""
    if recipe.paper:
        epochs = 100 if recipe.shape[0] == 1 else 50  # Table 1's "num of batch".
        return epochs * math.ceil(recipe.images / recipe.batch_size), None
    minutes = min(10.0, max(0.5, math.sqrt(recipe.images * recipe.pixels / 1.5e6)))
    return None, round(max(0.5, minutes / 3) if device.type == "cuda" else minutes, 1)
