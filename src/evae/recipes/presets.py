"""The recipe that each preset chooses for the data. No other code asks which preset it runs under."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Literal

import numpy as np
import torch

from evae.config import Config
from evae.data import statistics
from evae.data.augment import ANY_TURN, Augmentation
from evae.data.dataset import Dataset
from evae.data.intensity import value_range
from evae.data.preprocessing import Preprocessing
from evae.data.statistics import DataSample
from evae.errors import EvaeError
from evae.recipes import recipe as records
from evae.recipes.recipe import DataStatistics, Recipe

SMALL = 20_000  # Images. Training goes over fewer so often that it needs more regularising.
_FEW_LABELS = 1000
_ELASTIC = 0.04  # Nearly the strongest bend that is ever measured.
_ENSEMBLED_VALUES = 2**21
_FEATURE_NOISE = 0.7  # In units of the features' own deviation.
_MOST_CLUSTERS = 32
_VIEW_LATENTS = 128
_GENERATOR_BATCH = 32
_PATCHES_A_SIDE = 14


def _common(config: Config, prep: Preprocessing, sample: DataSample, data: DataStatistics) -> Recipe:
    """What follows from the images' shape and spread alone."""
    colour, side = data.shape[0] > 1, max(data.shape[1:])
    stride = 1 if side <= 14 else 2 if side <= 48 else 4
    widths = [48, 96, 192] if colour else [32, 64, 128] if len(data.shape) == 3 else [16, 32, 64]
    while side / stride > 6 * 2 ** (len(widths) - 1):
        widths = [widths[0] // 2, *widths]
    batch_size = 192 if colour else 128
    while batch_size > 32 and batch_size * math.prod(data.shape[1:]) > 2**20:
        batch_size //= 2
    likelihood = "bernoulli" if prep.binarise or prep.two_valued else "gaussian"
    sigma = math.sqrt(data.pixel_variance / data.pixels) / 2
    epsilon = 0.2 * math.sqrt(statistics.summed_variance(sample.inputs))
    return Recipe(
        config.method,
        data,
        Augmentation(flip=bool(config.flip)),
        records.ClassifierRecipe("conv", tuple(widths), stride, 5e-4),
        records.VAERecipe("dense", 32, likelihood, statistics.is_saturated(sample.pixels), sigma),
        records.CouplingRecipe(),
        records.PseudoLabelRecipe(),
        records.OptimiserRecipe(batch_size),
        records.BaselineRecipe(epsilon, patch_stride=max(1, side // _PATCHES_A_SIDE)),
        config.width,
        None,
    )


def _default(recipe: Recipe, config: Config, prep: Preprocessing, sample: DataSample) -> Recipe:
    data, classifier = recipe.data, recipe.classifier
    if data.features:
        augmentation = Augmentation(noise=_FEATURE_NOISE * float(sample.inputs.var(0).mean().sqrt()))
        classifier, pseudo_labels = replace(classifier, trunk="mlp"), records.PseudoLabelRecipe(kept=1.0, mixup=0.5)
    else:
        augmentation = statistics.augmentation_for(sample, data.registered, prep.two_valued, config.flip)
        pseudo_labels = recipe.pseudo_labels
        if data.registered:
            classifier = replace(classifier, trunk="voxels")
        elif augmentation.turn >= ANY_TURN:
            # Solid shapes have no texture to bring out, and are learned so slowly that early pseudo-labels would hold
            # the classifier back.
            widths = tuple(each // 2 for each in classifier.widths[:-1])
            classifier = replace(classifier, widths=widths, whitening_floor=3.0)
        elif _learns_quickly(data, augmentation):
            classifier = replace(classifier, widths=tuple(each // 2 for each in classifier.widths), logit_scale=2.2)
            pseudo_labels = replace(_against_drift(data), recency=8.0, kept=0.95, mixup=0.0)
            # Stray strokes, so that a style of writing which no label shows is not given another class.
            augmentation = replace(augmentation, cutmix=0.4)
        else:
            pseudo_labels = _against_drift(data)
    classifier = replace(classifier, widths=tuple(max(8, round(each * config.width)) for each in classifier.widths))
    classifier = replace(classifier, balanced=config.method in ("evae", "consistency", "supervised"))
    kind = _vae_kind(config, data)
    usual = 8 if data.pixels <= 256 else 16 if data.pixels <= 1024 and kind != "residual" else 32
    latent_dim = config.latent_dim or usual
    share = {"dense": 1 / 2, "conv": 1 / 4, "residual": 1 / 8}[kind] if recipe.classes else 1.0
    # Each Gaussian needs images for its whole covariance.
    clusters = min(_MOST_CLUSTERS, data.images // (2 * latent_dim**2)) * (kind == "residual" and not recipe.classes)
    vae = replace(recipe.vae, kind=kind, latent_dim=latent_dim, batch_share=share, clusters=clusters)
    return replace(recipe, augmentation=augmentation, classifier=classifier, vae=vae, pseudo_labels=pseudo_labels)


def _learns_quickly(data: DataStatistics, augmentation: Augmentation) -> bool:
    """Where bending covers what varies within a class, a few labels already make a good teacher.

    Its latest pseudo-labels can then be trusted, and many passes over the images gain more than a wide network.
    """
    few = data.labels.task == "multiclass" and 0 < data.labelled <= _FEW_LABELS
    return few and data.images > SMALL and augmentation.bend >= _ELASTIC


def _against_drift(data: DataStatistics) -> records.PseudoLabelRecipe:
    """With many images and labels, time limits the classifier, and its latest predictions are its best."""
    if data.images > SMALL and data.labelled > _FEW_LABELS:
        return records.PseudoLabelRecipe()
    ensemble = 0 < data.images * len(data.labels.counts) <= _ENSEMBLED_VALUES
    recency = max(0.0, data.images / 5000 - 1) * (data.labelled > _FEW_LABELS)
    return records.PseudoLabelRecipe(temporal_ensemble=ensemble, recency=recency, mixup=0.5)


def _vae_kind(config: Config, data: DataStatistics) -> Literal["dense", "conv", "residual"]:
    fits = len(data.shape) == 3 and min(data.shape[1:]) >= 8
    if config.residual and not fits:
        raise EvaeError("Residual VAEs need flat images of at least 8 pixels a side.")
    pays = not (data.labels.counts or data.registered) and data.images >= 5000 and max(data.shape[1:]) >= 16
    if fits and (pays if config.residual is None else config.residual):
        return "residual"
    # Up to about 32×32 grey pixels, dense layers learn more per second than plain convolutions.
    return "dense" if data.registered or data.pixels <= 1024 else "conv"


def _paper(recipe: Recipe, config: Config, prep: Preprocessing, sample: DataSample) -> Recipe:
    """Table 1, whose "num of batch" is read as epochs."""
    if config.residual:
        raise EvaeError("Residual VAEs need the default preset.")
    grey = recipe.data.shape[0] == 1
    return replace(
        recipe,
        classifier=replace(recipe.classifier, trunk="encoder", label_smoothing=0.0, logit_scale=1.0, ema=False),
        vae=records.VAERecipe("table1", 2 if grey else 32, "gaussian", sigmoid=True, sigma=0.2),
        coupling=records.CouplingRecipe(kernel="paper", update="alternating"),
        pseudo_labels=records.PseudoLabelRecipe(consistency=False),
        optimiser=records.OptimiserRecipe(100, "rmsprop" if grey else "adam", 1e-3, False, 100 if grey else 50),
        baselines=replace(recipe.baselines, epsilon=1.0, xi=1e-4),
    )


@dataclass(frozen=True)
class Preset:
    adapt: Callable[[Recipe, Config, Preprocessing, DataSample], Recipe]
    holds_out: bool = True
    takes_backbone: bool = True
    redraws_copies: bool = True
    binarise_grey: str | None = None


PRESETS = {
    "default": Preset(_default),
    "paper": Preset(_paper, holds_out=False, takes_backbone=False, redraws_copies=False, binarise_grey="fixed"),
}


def preprocessing_for(config: Config, data: Dataset) -> tuple[Preprocessing, bool]:
    """Also says whether the data counts as registered."""
    registered = config.registered
    if registered is None:
        sample = data.images[statistics.sampled(np.arange(len(data)), data.images, config.seed)].astype(np.float32)
        registered = data.registered or statistics.is_registered(torch.from_numpy(sample.clip(*value_range(sample))))
    binarise = config.binarise or (PRESETS[config.preset].binarise_grey if data.channels_last.shape[-1] == 1 else None)
    return Preprocessing.fit(data, size=config.size, binarise=binarise, registered=registered), registered


def views_for(config: Config, widths: tuple[int, ...]) -> records.ViewsRecipe:
    """Of one backbone, the earlier and the later layers are the two views."""
    first = widths[0] if len(widths) == 2 else widths[0] // 2
    return records.ViewsRecipe((first, sum(widths) - first), config.latent_dim or _VIEW_LATENTS)


def choose(
    config: Config, prep: Preprocessing, sample: DataSample, data: DataStatistics, views: tuple[int, ...]
) -> Recipe:
    """The preset's recipe, in which an option replaces the field of its name. `views` are the backbones' widths."""
    if not data.pixel_variance > 0:
        raise EvaeError("The training images are all identical, so there is nothing to learn.")
    recipe = PRESETS[config.preset].adapt(_common(config, prep, sample, data), config, prep, sample)
    if data.labels.task != "multiclass":  # Smoothing, and averaging over the run, are for classes without an order.
        recipe = replace(recipe, classifier=replace(recipe.classifier, label_smoothing=0.0, logit_scale=1.0))
        recipe = replace(recipe, pseudo_labels=replace(recipe.pseudo_labels, temporal_ensemble=False, mixup=0.0))
    if data.labels.task in ("multilabel", "regression"):  # A cut could hide the finding, and a zoom change the size.
        recipe = replace(recipe, augmentation=replace(recipe.augmentation, cutout=0.0, stretch=0.0))
    if views:
        recipe = replace(recipe, views=views_for(config, views), vae=replace(recipe.vae, batch_share=1.0))
        recipe = replace(recipe, optimiser=replace(recipe.optimiser, batch_size=_GENERATOR_BATCH))
    config = replace(config, consistency=True) if config.method == "consistency" else config
    for name in ("vae", "coupling", "pseudo_labels", "optimiser", "baselines"):
        part = getattr(recipe, name)
        given = {each.name: value for each in fields(part) if (value := getattr(config, each.name, None)) is not None}
        recipe = replace(recipe, **{name: replace(part, **given)})
    return recipe
