"""A method together with all that is needed to use it on a user's images, and its form as a saved run."""

import base64
import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evae import __version__
from evae.config import Config
from evae.data import axes, traits
from evae.data.dataset import Dataset
from evae.data.preprocessing import Images, Preprocessing
from evae.errors import EvaeError
from evae.methods import REGISTRY
from evae.methods import recipe as recipes
from evae.methods.generative import Generative
from evae.methods.method import Method
from evae.methods.networks import Custom, Networks
from evae.methods.recipe import Glimpse, Recipe
from evae.run import Run
from evae.training.device import seeded

_GLIMPSED_IMAGES = 2000
_GLIMPSED_VALUES = 2**24
_BATCH_VALUES = 2**18  # Per forward pass at prediction, which keeps activations in the processor's cache.


@dataclass
class Model:
    config: Config
    preprocessing: Preprocessing
    classes: list[Any]
    data: dict[str, Any]  # What it was trained on.
    method: Method
    device: torch.device
    state: Run  # The last snapshot. Its description holds the position and, at the end, the summary.

    @classmethod
    def create(
        cls, config: Config, data: Dataset, device: torch.device, own: tuple[Custom, Custom]
    ) -> tuple["Model", Images]:
        """An untrained model, and the training images as it takes them. Draws on the global random state."""
        preprocessing, registered = preprocessing_for(config, data)
        images = preprocessing.prepare(data.images, torch.device("cpu"))
        rows, labelled = (_glimpsed(np.flatnonzero(data.labels >= least), images.array, config) for least in (-1, 0))
        glimpse = Glimpse(images[rows], images[labelled], torch.from_numpy(data.labels[labelled]))
        counts = np.bincount(data.labels[data.labels >= 0]).tolist()
        recipe = recipes.choose(config, preprocessing, glimpse, len(data), counts, registered)
        method = REGISTRY[config.method](Networks(recipe, *own))
        with torch.no_grad():
            method.adapt(glimpse)
        model = cls(config, preprocessing, data.classes, describe(data), method.to(device), device, Run({}, {}, {}, []))
        return model, images.to(device)

    @classmethod
    def from_run(cls, run: Run, device: torch.device, own: tuple[Custom, Custom]) -> "Model":
        saved = run.description
        recipe = Recipe.from_json(saved["recipe"])
        if len(saved["classes"]) != recipe.classes or "finished" not in saved["position"]:
            raise ValueError("its description contradicts itself")
        with seeded(0, torch.device("cpu")):
            method = REGISTRY[recipe.method](Networks(recipe, *own))
        method.load_state_dict(run.weights)
        state = replace(run, description={name: saved[name] for name in ("position", "summary") if name in saved})
        preprocessing = Preprocessing.from_json(saved["preprocessing"])
        return cls(
            Config(**saved["config"]), preprocessing, saved["classes"], saved["data"], method.to(device), device, state
        )

    def to_run(self) -> Run:
        networks = self.method.networks
        description = {
            "evae": __version__,
            "config": asdict(self.config),
            "own_networks": {"encoder": networks.own_encoder is not None, "decoder": networks.own_decoder is not None},
            "classes": self.classes,
            "recipe": asdict(self.method.recipe),
            "preprocessing": asdict(self.preprocessing),
            **self.state.description,
            "data": self.data,
        }
        return replace(self.state, description=description)

    @property
    def generative(self) -> Generative:
        if not isinstance(self.method, Generative):
            raise EvaeError(f"The method {self.config.method} has no decoder. Train with the method evae or vae.")
        return self.method

    def map(self, function: Callable[[Tensor], Tensor], images: np.ndarray, *, draws: bool = False) -> np.ndarray:
        """`function` of each batch of a user's images, in float32 and repeatably.

        Dynamic binarisation is drawn only with `draws`, for likelihoods. Otherwise it is a threshold.
        """
        preprocessing = self.preprocessing
        if preprocessing.binarise and not draws:
            preprocessing = replace(preprocessing, binarise="fixed")
        prepared = preprocessing.prepare(images, self.device)
        step = max(1, _BATCH_VALUES * (1 if self.device.type == "cpu" else 16) // self.method.recipe.pixels)
        self.method.eval()
        with torch.no_grad(), seeded(0, self.device):
            batches = (
                prepared[np.arange(start, min(start + step, len(images)))] for start in range(0, len(images), step)
            )
            return np.concatenate([function(batch).cpu().numpy() for batch in batches])

    def taught(self, data: Dataset) -> np.ndarray:
        """Which of these images the model was given a label for."""
        return np.isin(data.digests, np.frombuffer(base64.b64decode(self.data["labelled_digests"]), "<u8"))


def preprocessing_for(config: Config, data: Dataset) -> tuple[Preprocessing, bool]:
    """Also says whether the data counts as registered."""
    registered = config.registered
    if registered is None:
        sample = data.images[_glimpsed(np.arange(len(data)), data.images, config)]
        registered = data.registered or traits.is_registered(torch.from_numpy(sample.astype(np.float32)))
    binarise = recipes.binarisation(config, axes.channels_last(data.images).shape[-1])
    return Preprocessing.fit(data, size=config.size, binarise=binarise, registered=registered), registered


def _glimpsed(rows: np.ndarray, images: np.ndarray, config: Config) -> np.ndarray:
    count = max(20, min(_GLIMPSED_IMAGES, _GLIMPSED_VALUES // images[0].size))
    return np.random.default_rng(config.seed).permutation(rows)[:count]


def describe(data: Dataset) -> dict[str, Any]:
    digests = data.digests
    return {
        "images": len(data),
        "labelled": int((data.labels >= 0).sum()),
        "skipped": data.skipped,
        "fingerprint": hashlib.sha256(digests.tobytes() + data.labels.tobytes()).hexdigest(),
        "labelled_digests": base64.b64encode(digests[data.labels >= 0].tobytes()).decode(),
    }
