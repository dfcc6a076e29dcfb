"""A model that is ready to train: a new one, or one that starts from a trained run."""

import base64
import hashlib
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from evae.config import SELF_TESTING, Config
from evae.data import holdout, traits
from evae.data.dataset import Dataset
from evae.data.images import Images
from evae.data.intensity import value_range
from evae.data.preprocessing import Preprocessing
from evae.errors import EvaeError
from evae.methods import REGISTRY, growth, inheritance
from evae.methods import recipe as recipes
from evae.methods.features import Features
from evae.methods.model import Model
from evae.methods.networks import Custom, Networks
from evae.methods.recipe import Facts, Glimpse
from evae.run import Run
from evae.training.loop import Position

_GLIMPSED_IMAGES = 2000
_GLIMPSED_VALUES = 2**24


def create(
    config: Config, data: Dataset, device: torch.device, own: tuple[Custom, Custom], parent: Model | None = None
) -> tuple[Model, Images]:
    """Also returns the training images as the model takes them. Draws on the global random state."""
    if config.backbone and not REGISTRY[config.method].takes_features:
        raise EvaeError(f"The method {config.method} works on pixels, so it takes no backbone.")
    if parent is None:
        preprocessing, registered = preprocessing_for(config, data)
        features = Features.of(config.backbone) if config.backbone else None
    else:
        preprocessing, registered, features = parent.preprocessing, parent.method.recipe.registered, parent.features
    images = Images(data.images, preprocessing, torch.device("cpu"))
    images.features = features(images, device) if features else None

    held: list[int] = []
    if config.method in SELF_TESTING and config.preset != "paper":
        held = holdout.choose(data, config.seed, parent.taught(data) if parent else np.zeros(len(data), bool))
    inputs, pixels = images.seen(_glimpsed(np.arange(len(data)), images.array, config))

    def glimpse_with(labelled: np.ndarray) -> Glimpse:
        rows = _glimpsed(labelled, images.array, config)
        return Glimpse(pixels, inputs, images.seen(rows)[0], torch.from_numpy(data.labels[rows]))

    labelled = np.flatnonzero(data.labels >= 0)
    facts = Facts(len(data), tuple(np.bincount(data.labels[labelled]).tolist()), len(held), registered)
    glimpse = glimpse_with(labelled)
    recipe = growth.grown(recipes.choose(config, preprocessing, glimpse, facts), config, device)
    if parent is not None:
        recipe = inheritance.with_networks_of(parent.method.recipe, recipe)
    method = REGISTRY[config.method](Networks(recipe, *own))
    glimpse = glimpse_with(np.setdiff1d(labelled, holdout.Holdout.of(data, held).kept_away))
    with torch.no_grad():
        method.adapt(glimpse)
        if parent is not None:
            inheritance.copy_weights(parent, method, data.classes, glimpse)
    images.move(device)
    described = _describe(data, parent) | {"held_out": held}
    state = Run({"position": asdict(Position())}, method.state_dict())
    return Model(config, preprocessing, features, data.classes, described, method.to(device), device, state), images


def preprocessing_for(config: Config, data: Dataset) -> tuple[Preprocessing, bool]:
    """Also says whether the data counts as registered."""
    registered = config.registered
    if registered is None:
        sample = data.images[_glimpsed(np.arange(len(data)), data.images, config)].astype(np.float32)
        registered = data.registered or traits.is_registered(torch.from_numpy(sample.clip(*value_range(sample))))
    binarise = recipes.binarisation(config, data.channels_last.shape[-1])
    return Preprocessing.fit(data, size=config.size, binarise=binarise, registered=registered), registered


def fingerprint(data: Dataset) -> str:
    return hashlib.sha256(data.digests.tobytes() + data.labels.tobytes()).hexdigest()


def _glimpsed(rows: np.ndarray, images: np.ndarray, config: Config) -> np.ndarray:
    count = max(20, min(_GLIMPSED_IMAGES, _GLIMPSED_VALUES // images[0].size))
    return np.random.default_rng(config.seed).permutation(rows)[:count]


def _describe(data: Dataset, parent: Model | None) -> dict[str, Any]:
    """`labels` goes with the first of `labelled_digests`. The rest are images that only a parent was taught."""
    labelled = data.labels >= 0
    digests, withheld = data.digests[labelled], data.withheld
    if parent is not None:
        withheld = np.union1d(withheld, parent.withheld_digests)
        digests = np.concatenate([digests, np.setdiff1d(parent.taught_digests, digests)])
    return {
        "images": len(data),
        "labelled": int(labelled.sum()),
        "skipped": data.skipped,
        "continued": parent is not None,
        "withheld_digests": base64.b64encode(withheld.tobytes()).decode(),
        "fingerprint": fingerprint(data),
        "labelled_digests": base64.b64encode(digests.tobytes()).decode(),
        "labels": base64.b64encode(data.labels[labelled].astype("<i2").tobytes()).decode(),
    }
