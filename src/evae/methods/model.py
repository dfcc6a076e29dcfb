"""A method together with all that is needed to use it on a user's images, and its form as a saved run."""

import base64
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from evae import __version__
from evae.config import SIZES, Config
from evae.data import limits, splits
from evae.data.dataset import Dataset
from evae.data.images import Images
from evae.data.preprocessing import Preprocessing
from evae.errors import EvaeError
from evae.methods import REGISTRY
from evae.methods.features import Features
from evae.methods.generative import Generative
from evae.methods.method import Method
from evae.methods.networks import Custom, Networks
from evae.methods.recipe import Recipe
from evae.methods.trial import Trial
from evae.nets.allowance import Allowance
from evae.run import Run
from evae.training.device import computing

Rows = np.ndarray | None  # Positions, or None for all.
_NO_RECORDS: dict[str, Any] = {"skipped": {}, "warnings": [], "labels": None}  # What names images, or their labels.
_STATE = ("position", "summary", "norms")


@dataclass
class Model:
    config: Config
    preprocessing: Preprocessing
    features: Features | None
    classes: list[Any]
    data: dict[str, Any]  # What it was trained on.
    method: Method
    device: torch.device
    state: Run  # The last snapshot. Its description holds the position and, at the end, what was found.

    @classmethod
    def from_run(cls, run: Run, own: tuple[Custom, Custom]) -> "Model":
        """On the CPU."""
        saved = run.description
        recipe = msgspec.convert(saved["recipe"], Recipe)
        preprocessing, position = msgspec.convert(saved["preprocessing"], Preprocessing), saved["position"]
        consistent = len(saved["classes"]) == recipe.classes and preprocessing.shape == recipe.shape
        if not (consistent and 0 <= position["progress"] <= 1 and position["finished"] in (True, False)):
            raise ValueError("its description contradicts itself")
        limits.check(max(recipe.shape), max(SIZES[1], 2**17 * recipe.registered), "the networks' longest side")
        limits.check(math.prod(preprocessing.given_shape), limits.VOXELS, "the size of an image")
        # Besides the weights, a few blank images are sent through each network to learn its output's shape.
        allowance = 4 * sum(each.numel() for each in run.weights.values()) + 16 * min(recipe.pixels, 2**26) + 2**20
        with computing(0, torch.device("cpu")), Allowance(allowance):
            method = REGISTRY[recipe.method](Networks(recipe, *own))
        method.load_state_dict(run.weights)
        return cls(
            Config(**saved["config"]),
            preprocessing,
            saved["backbone"] and Features(**saved["backbone"]),
            saved["classes"],
            _NO_RECORDS | saved["data"] | run.records,
            method,
            torch.device("cpu"),
            replace(run, description={name: saved[name] for name in _STATE if name in saved}),
        )

    def on(self, device: torch.device) -> "Model":
        with computing(0, device):
            return replace(self, method=self.method.to(device), device=device)

    def to_run(self) -> Run:
        networks = self.method.networks
        description = {
            "evae": __version__,
            "config": asdict(self.config),
            "own_networks": {"encoder": networks.own_encoder is not None, "decoder": networks.own_decoder is not None},
            "backbone": self.features and self.features.to_json(),
            "classes": self.classes,
            "recipe": asdict(self.method.recipe),
            "preprocessing": asdict(self.preprocessing),
            **self.state.description,
            "data": {name: value for name, value in self.data.items() if name not in _NO_RECORDS},
        }
        return replace(self.state, description=description, records={name: self.data[name] for name in _NO_RECORDS})

    def to_export(self) -> Run:
        """The run without a pixel, id or label of any image."""
        run = self.to_run()
        return replace(run, description=run.description | {"exported": True}, records={}, findings={}, pictures={})

    @property
    def generative(self) -> Generative:
        if not isinstance(self.method, Generative):
            raise EvaeError(f"The method {self.config.method} has no decoder. Train with the method evae or vae.")
        return self.method

    @property
    def trial(self) -> Trial | None:
        """The test on held-out labels, if one has been made."""
        return next((each for each in self.method.modules() if isinstance(each, Trial) and each.outcome), None)

    def prepare(self, images: np.ndarray, *, draws: bool = False) -> Images:
        """Dynamic binarisation is a threshold, but for training and likelihoods, which ask for `draws`."""
        prepared = Images(images, self.preprocessing, self.device)
        if self.features:
            prepared.features = self.features(prepared, self.device)
        return prepared if draws else prepared.without_draws()

    def map(
        self, function: Callable[[Tensor, Tensor], Tensor], images: np.ndarray | Images, rows: Rows = None
    ) -> np.ndarray:
        """`function` of each batch, in float32 and repeatably. It gets what encoders take, and the pixels."""
        prepared = images if isinstance(images, Images) else self.prepare(images)
        self.method.eval()
        with torch.no_grad(), computing(0, self.device):
            rows, done = np.arange(len(prepared)) if rows is None else rows, 0
            for batch in prepared.batches(rows):
                values = function(*batch).cpu().numpy()
                if not done:  # One array for all: many small ones between the large, passing ones would pin the heap.
                    results = np.empty((len(rows), *values.shape[1:]), values.dtype)
                results[done : done + len(values)] = values
                done += len(values)
        return results

    def probabilities(self, images: np.ndarray | Images, rows: Rows = None) -> np.ndarray:
        if not self.classes:
            raise EvaeError("This model was trained without labels, so it cannot classify. It can embed and generate.")
        return self.map(lambda x, _: self.method.probabilities(x), images, rows)

    def embed(self, images: np.ndarray | Images, rows: Rows = None) -> np.ndarray:
        return self.map(lambda x, _: self.method.embed(x), images, rows)

    @property
    def taught_digests(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.data["labelled_digests"]), "<u8")

    @property
    def withheld_digests(self) -> np.ndarray:
        """Of the validation and test images that this run, or one that it continues, was kept from."""
        return np.frombuffer(base64.b64decode(self.data["withheld_digests"]), "<u8")

    def withheld(self, data: Dataset) -> np.ndarray:
        """Which of these images are such, or belong to the group of one."""
        return splits.withheld_rows(data, self.withheld_digests)

    def taught(self, data: Dataset) -> np.ndarray:
        """Which of these images the model was given a label for."""
        return np.isin(data.digests, self.taught_digests)
