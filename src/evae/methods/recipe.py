"""Every choice of a run, settled from the options and the data. It is saved, so a run outlives the defaults."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from evae.config import Config
from evae.data import traits
from evae.data.augment import ANY_TURN, Augmentation
from evae.data.preprocessing import Preprocessing
from evae.errors import EvaeError

_TABLE1_SIGMA = 0.2
_FEATURE_NOISE = 0.7  # In units of the features' own deviation.
_PASSES_OVER_LABELS = 20
SMALL = 20_000  # Images. Training goes over fewer so often that it needs guarding against its own guesses.
_FEW_LABELS = 1000
_REMEMBERED_GUESSES = 2**21
_MOST_CLUSTERS = 32
_PATCHES_A_SIDE = 14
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
    stride: int  # Of the classifier's first layer, or between S3C's patches.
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
    threshold: float
    noise: float
    held_out: int  # Labels.
    features: int  # Of the backbone, or 0.
    remembers: bool  # Whether guesses are averaged over the run.
    mix: float  # How far an image may be blended toward another.
    vae_kind: str  # "dense", "conv" or "residual".
    kept: float  # Share of a batch's guesses that are trained on.
    clusters: int  # Gaussians of the prior that is fitted without labels, or 0 for N(0, I).

    @property
    def paper(self) -> bool:
        return self.preset == "paper"

    @property
    def classes(self) -> int:
        return len(self.label_counts)

    @property
    def guesses(self) -> bool:
        """Whether the classifier learns from unlabelled images."""
        return self.consistency and self.images > sum(self.label_counts)

    @property
    def steps_to_learn_labels(self) -> int:
        """Until then, a step on the labels gains more than one on guesses."""
        return _PASSES_OVER_LABELS * sum(self.label_counts) // self.batch_size

    @property
    def vae_share(self) -> float:
        """Of each batch. Beside a classifier that needs most of the time, the VAEs make do with a part."""
        shares = {"dense": 1 / 2, "conv": 1 / 4, "residual": 1 / 8}
        return 1.0 if self.paper or not self.classes else shares[self.vae_kind]

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of what encoders and classifiers take."""
        return (self.features,) if self.features else self.shape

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
    inputs: Tensor  # The same images, or a backbone's features of them.
    labelled: Tensor  # Likewise.
    labels: Tensor


@dataclass(frozen=True)
class Facts:
    images: int
    label_counts: tuple[int, ...]
    held_out: int
    registered: bool


def binarisation(config: Config, channels: int) -> str | None:
    return config.binarise or ("fixed" if config.preset == "paper" and channels == 1 else None)


def choose(config: Config, prep: Preprocessing, glimpse: Glimpse, facts: Facts) -> Recipe:
    x, shape, paper = glimpse.images, prep.shape, config.preset == "paper"
    variance = float(x.var(0, correction=0).sum())
    if not variance > 0:
        raise EvaeError("The training images are all identical, so there is nothing to learn.")
    colour, pixels, side = shape[0] > 1, math.prod(shape), max(shape[1:])
    stride = 1 if side <= 14 else 2 if side <= 48 else 4
    widths = [48, 96, 192] if colour else [32, 64, 128] if len(shape) == 3 else [16, 32, 64]
    while side / stride > 6 * 2 ** (len(widths) - 1):
        widths = [widths[0] // 2, *widths]
    features, registered = glimpse.inputs.shape[1] * bool(config.backbone), facts.registered
    if paper:
        augmentation = Augmentation(flip=bool(config.flip))
    elif features:
        augmentation = Augmentation(noise=_FEATURE_NOISE * float(glimpse.inputs.var(0).mean().sqrt()))
    else:
        augmentation = traits.augmentation_for(
            x, glimpse.labelled, glimpse.labels, registered=registered, two_valued=prep.two_valued, flip=config.flip
        )
    floor = 5e-4
    if augmentation.turn >= ANY_TURN:  # Solid shapes have no texture to bring out, and few features to learn.
        widths, floor = [width // 2 for width in widths[:-1]], 3.0
    batch_size = 192 if colour else 128
    while batch_size > 32 and batch_size * math.prod(shape[1:]) > 2**20:
        batch_size //= 2
    vae_kind, small = _vae_kind(config, shape, facts), facts.images <= SMALL
    convolves = not (paper or features or registered)
    # Freely turned shapes are learned so slowly that early guesses at them would hold the classifier back, and
    # blending them did not help.
    drifts = convolves and augmentation.turn < ANY_TURN
    recipe = Recipe(
        method=config.method,
        preset=config.preset,
        shape=shape,
        images=facts.images,
        label_counts=facts.label_counts,
        pixel_variance=variance,
        registered=registered,
        augmentation=augmentation,
        stride=max(1, side // _PATCHES_A_SIDE) if config.method == "s3c" else stride,
        whitening_floor=floor,
        classifier_widths=tuple(max(8, round(width * config.width)) for width in widths),
        width=config.width,
        batch_size=batch_size,
        latent_dim=8 if pixels <= 256 else 16 if pixels <= 1024 and vae_kind != "residual" else 32,
        likelihood="bernoulli" if prep.binarise or prep.two_valued else "gaussian",
        sigmoid=paper or traits.is_saturated(x),
        sigma=math.sqrt(variance / pixels) / 2,
        kernel="scaled",
        alpha=config.alpha,
        update="joint",
        samples=config.samples,
        consistency=True,
        beta=config.beta,
        epsilon=0.2 * math.sqrt(glimpse.inputs.var(0, correction=0).sum()),
        threshold=config.threshold,
        noise=config.noise,
        held_out=facts.held_out,
        features=features,
        remembers=drifts and 0 < facts.images * len(facts.label_counts) <= _REMEMBERED_GUESSES,
        mix=0.5 if features or (drifts and (small or sum(facts.label_counts) <= _FEW_LABELS)) else 0.0,
        vae_kind=vae_kind,
        kept=1.0 if features else 0.7,
        clusters=0,
    )
    if paper:
        recipe = replace(
            recipe, batch_size=100, latent_dim=32 if colour else 2, likelihood="gaussian", sigma=_TABLE1_SIGMA,
            kernel="paper", update="alternating", consistency=False, epsilon=1.0,
        )  # fmt: skip
    recipe = replace(recipe, **{name: value for name in _OPEN_OPTIONS if (value := getattr(config, name)) is not None})
    if vae_kind == "residual" and not facts.label_counts:  # Each Gaussian needs images for its whole covariance.
        recipe = replace(recipe, clusters=min(_MOST_CLUSTERS, facts.images // (2 * recipe.latent_dim**2)))
    return replace(recipe, consistency=True) if config.method == "consistency" else recipe


def _vae_kind(config: Config, shape: tuple[int, ...], facts: Facts) -> str:
    fits = len(shape) == 3 and min(shape[1:]) >= 8 and config.preset != "paper"
    if config.residual and not fits:
        raise EvaeError("Residual VAEs need flat images of at least 8 pixels a side, and the default preset.")
    pays = not (facts.label_counts or facts.registered) and facts.images >= 5000 and max(shape[1:]) >= 16
    if fits and (pays if config.residual is None else config.residual):
        return "residual"
    # Up to about 32×32 grey pixels, dense layers learn more per second than plain convolutions.
    return "dense" if facts.registered or math.prod(shape) <= 1024 else "conv"
