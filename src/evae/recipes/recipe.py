"""Every choice of a run, as typed records. A run saves them, so it outlives the defaults that chose them."""

import math
from dataclasses import dataclass
from typing import Literal

from evae.data.augment import Augmentation
from evae.data.targets import LabelStatistics
from evae.nets.latent_autoencoder import PretrainedAutoencoder
from evae.tasks import Task, task_for


@dataclass(frozen=True)
class DataStatistics:
    shape: tuple[int, ...]  # (channels, *space)
    images: int
    labels: LabelStatistics
    pixel_variance: float  # Summed over pixels: the scaled kernel's h_x.
    registered: bool
    features: int  # Of the backbones, or 0.

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of the view that encoders and classifiers get."""
        return (self.features,) if self.features else self.shape

    @property
    def pixels(self) -> int:
        return math.prod(self.shape)

    @property
    def labelled(self) -> int:
        return self.labels.labelled


@dataclass(frozen=True)
class ClassifierRecipe:
    trunk: Literal["conv", "voxels", "mlp", "encoder"]  # With `encoder`, the EVAE's q(y|x) shares the scaffold's.
    widths: tuple[int, ...]
    stride: int
    whitening_floor: float  # As a share of the pixels' variance. Weaker patterns are not amplified further.
    label_smoothing: float = 0.1
    logit_scale: float = 1.4  # Smoothed labels leave a network too unsure, so its logits are scaled up for use.
    ema: bool = True
    balanced: bool = False  # Whether its answers give rare classes the same weight as common ones.


@dataclass(frozen=True)
class VAERecipe:
    kind: Literal["dense", "conv", "residual", "table1"]
    latent_dim: int
    likelihood: str
    sigmoid: bool
    sigma: float
    batch_share: float = 1.0  # Beside a classifier that needs most of the time, the VAEs make do with a part.
    samples: int = 1
    beta: float = 1.0
    clusters: int = 0  # Gaussians of the prior that is fitted without labels, or 0 for N(0, I).


@dataclass(frozen=True)
class CouplingRecipe:
    alpha: float | str = "align"
    kernel: str = "scaled"
    update: str = "joint"


@dataclass(frozen=True)
class ViewsRecipe:
    """The linear VAEs on the backbones' features."""

    widths: tuple[int, int]  # Of the base's view and the scaffold's.
    latent_dim: int


@dataclass(frozen=True)
class FlowRecipe:
    """The decoder that draws at a higher resolution. Its pairs are of a VAE's view and then of its pixels."""

    autoencoder: PretrainedAutoencoder
    latents: tuple[int, int]
    components: tuple[int, int]  # Of those latents, that it is told.
    kinds: int
    width: int
    blocks: int
    batch_size: int


@dataclass(frozen=True)
class PseudoLabelRecipe:
    consistency: bool = True  # Whether they are used at all.
    temporal_ensemble: bool = False
    recency: float = 0.0  # In the ensemble, a prediction weighs as the run's progress to this power.
    kept: float = 0.7  # Share of a batch.
    mixup: float = 0.0  # How far an image may be blended toward another.


@dataclass(frozen=True)
class OptimiserRecipe:
    batch_size: int
    name: Literal["muon", "adam", "rmsprop"] = "muon"  # Muon takes the filters, and leaves the rest to Adam.
    learning_rate: float = 2e-3
    scheduled: bool = True
    epochs: int | None = None  # The budget where none is given. None leaves that to the data's size.


@dataclass(frozen=True)
class BaselineRecipe:
    epsilon: float  # VAT's.
    xi: float | None = None  # VAT's, in float32. None is ε / 4, which survives bfloat16.
    threshold: float = 0.95  # FixMatch's.
    noise: float = 0.3  # The ladder's.
    patch_stride: int = 1  # S3C's.


@dataclass(frozen=True)
class Recipe:
    method: str
    data: DataStatistics
    augmentation: Augmentation
    classifier: ClassifierRecipe
    vae: VAERecipe
    coupling: CouplingRecipe
    pseudo_labels: PseudoLabelRecipe
    optimiser: OptimiserRecipe
    baselines: BaselineRecipe
    width: float
    held_out: int | None  # Labels that are scored, held out or out of fold. None where there is no such step.
    views: ViewsRecipe | None = None  # With these, the classifier is linear, and the other VAEs see pixels.

    @property
    def task(self) -> Task:
        return task_for(self.data.labels, balanced=self.classifier.balanced)

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        """Of what the encoders that draw images get."""
        return self.data.shape if self.views else self.data.input_shape

    @property
    def classes(self) -> int:
        """The head's outputs: 0 without labels."""
        return len(self.data.labels.counts)

    @property
    def self_trains(self) -> bool:
        """Whether the classifier learns from unlabelled images."""
        return self.pseudo_labels.consistency and self.data.images > self.data.labelled
