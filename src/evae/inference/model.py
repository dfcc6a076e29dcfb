"""A method together with all that is needed to use it on a user's images, and its form as a saved run."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from evae import __version__
from evae.analysis.outliers import ReferenceStatistics
from evae.checkpoint.run import Run
from evae.config import SIZES, Config
from evae.data import limits, splits
from evae.data.dataset import Dataset
from evae.data.images import Images, Inputs
from evae.data.names import counterparts
from evae.data.preprocessing import Preprocessing
from evae.errors import EvaeError
from evae.inference.flow import Flow, FlowDescription
from evae.inference.learner import Learner
from evae.methods.method import Method
from evae.nets.allowance import Allowance
from evae.nets.features import one_worker_per_core
from evae.nets.vae import VAE
from evae.nets.views import BackboneView, PixelView, Pretrained, View
from evae.recipes.networks import Custom, Networks
from evae.recipes.recipe import Recipe
from evae.tasks import Task
from evae.tasks.task import Operating
from evae.training.device import computing
from evae.training.loop import Snapshot, TrainingState
from evae.training.precision import lowest_dtype
from evae.training.validation import Validation

Rows = np.ndarray | None  # Positions, or None for all.
_TIMED_IMAGES = 32
# What names images or gives their labels, and so stays out of run.json.
_RECORDS = ("skipped", "warnings", "shortcuts", "labels", "held_out_digests", "name")


def label_type(task: str) -> str:
    """In which a run keeps the labels that it was given."""
    return "<f8" if task == "regression" else "<i2"


@dataclass
class TrainingSet:
    """What a run knows of the data that it was trained on. Digests are 64-bit hashes of images."""

    images: int
    labelled: int
    continued: bool
    fingerprint: str
    held_out: list[int]  # The rows that were scored: held out, or out of fold.
    labelled_digests: bytes  # Those that go with `labels`, and then those that only an earlier run had labels for.
    withheld_digests: bytes  # Of the validation and test images that this run or an earlier one was kept from.
    labels: bytes | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    shortcuts: list[str] = field(default_factory=list)
    name: str = ""
    date: str = ""
    groups: int = 0
    suggested: int = 0  # Labels of images that a model picked.
    held_out_digests: bytes = b""
    weights: list[float] = field(default_factory=list)  # Of the scored rows, so that they stand for all images.
    used: bytes | None = None  # A bit for each image that was given, where the budget allowed only some.
    notes: list[str] = field(default_factory=list)  # What limited the run. Unlike warnings, they name no image.


@dataclass
class Description:
    """`run.json`"""

    evae: str
    config: Config
    own_networks: dict[str, bool]
    backbone: BackboneView | None
    classes: list[Any]
    recipe: Recipe
    preprocessing: Preprocessing
    position: TrainingState
    data: TrainingSet
    summary: dict[str, Any] = field(default_factory=dict)
    norms: ReferenceStatistics = field(default_factory=dict)
    operating: Operating = field(default_factory=Operating)
    test: dict[str, Any] | None = None
    flow: FlowDescription | None = None


@dataclass(frozen=True)
class Findings:
    """What a report says of single images, and those images."""

    facts: dict[str, Any] = field(default_factory=dict)
    pictures: dict[str, Tensor] = field(default_factory=dict)


@dataclass
class Model:
    config: Config
    preprocessing: Preprocessing
    view: View
    classes: list[Any]
    data: TrainingSet
    learner: Learner
    snapshot: Snapshot  # The last sound one.
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    coupling: dict[str, Any] = field(default_factory=dict)  # The next four are found once training has finished.
    reference_statistics: ReferenceStatistics = field(default_factory=dict)
    reference_tensors: dict[str, Tensor] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)
    operating: Operating = field(default_factory=Operating)
    test: dict[str, Any] | None = None  # Results on the data's own test split.
    flow: Flow | None = None
    hashes: Tensor | None = None  # Of the training images, to tell copies by. Formats 1 to 4 have none.

    @classmethod
    def from_run(cls, run: Run, own: tuple[Custom, Custom]) -> Model:
        """On the CPU."""
        saved = msgspec.convert(run.description | {"data": run.description["data"] | run.records}, Description)
        data, prep = saved.recipe.data, saved.preprocessing
        if (
            len(saved.classes) != saved.recipe.classes
            or prep.shape != data.shape
            or not 0 <= saved.position.progress <= 1
        ):
            raise ValueError("its description contradicts itself")
        limits.check(max(data.shape), max(SIZES[1], 2**17 * data.registered), "the networks' longest side")
        limits.check(max(map(math.prod, (prep.given_shape, prep.input_shape))), limits.VOXELS, "the size of an image")
        # Besides the weights, a few blank images are sent through each network to learn its output's shape.
        allowance = (
            4 * sum(each.numel() for each in (run.weights | run.flow).values()) + 16 * min(data.pixels, 2**26) + 2**20
        )
        with computing(0, torch.device("cpu")), Allowance(allowance):
            learner = Learner(Networks(saved.recipe, *own))
            flow = Flow.of(saved.flow, run.flow) if saved.flow else None
        learner.load_state_dict(run.weights)
        snapshot = Snapshot(saved.position, run.weights, run.training, run.history)
        model = cls(saved.config, prep, saved.backbone or PixelView(), saved.classes, saved.data, learner, snapshot)
        model.coupling, model.reference_statistics, model.reference_tensors = saved.summary, saved.norms, run.anchors
        model.flow, model.hashes = flow, run.hashes.get("images")
        return replace(model, findings=Findings(run.findings, run.pictures), operating=saved.operating, test=saved.test)

    def to_run(self) -> Run:
        networks, snapshot = self.method.networks, self.snapshot
        own = {"encoder": networks.own_encoder is not None, "decoder": networks.own_decoder is not None}
        backbone = self.view if isinstance(self.view, BackboneView) else None
        parts = self.config, own, backbone, self.classes, self.recipe, self.preprocessing, snapshot.state, self.data
        flow = replace(self.flow.description, position=self.flow.snapshot.state) if self.flow else None
        found = self.coupling, self.reference_statistics, self.operating, self.test, flow
        description = msgspec.to_builtins(Description(__version__, *parts, *found))
        records = {name: description["data"].pop(name) for name in _RECORDS if name in description["data"]}
        run = Run(description, snapshot.weights, snapshot.optimisers, snapshot.history, self.reference_tensors, records)
        run = replace(run, flow=self.flow.snapshot.weights | self.flow.snapshot.optimisers if self.flow else {})
        run = replace(run, hashes={} if self.hashes is None else {"images": self.hashes})
        return replace(run, findings=self.findings.facts, pictures=self.findings.pictures)

    def to_export(self) -> Run:
        """The run without a pixel, id or label of any image."""
        run = self.to_run()
        anchors = {name: each for name, each in run.anchors.items() if name != "features"}  # They can be voxels.
        description = run.description | {"exported": True}
        return replace(run, description=description, anchors=anchors, records={}, findings={}, pictures={})

    def on(self, device: torch.device) -> Model:
        with computing(0, device):
            if self.flow:
                self.flow.method.to(device)
            return replace(self, learner=self.learner.to(device), device=device)

    @property
    def method(self) -> Method:
        return self.learner.method

    @property
    def recipe(self) -> Recipe:
        return self.method.recipe

    @property
    def task(self) -> Task:
        return self.recipe.task

    @property
    def vaes(self) -> dict[str, VAE]:
        if not self.method.vaes:
            raise EvaeError(f"The method {self.config.method} has no decoder. Train with the method evae or vae.")
        return self.method.vaes

    @property
    def drawing_flow(self) -> Flow | None:
        """Once it has begun to learn."""
        return self.flow if self.flow and self.flow.snapshot.state.step else None

    @property
    def position(self) -> TrainingState:
        """Of the method or, after that has finished, of any flow."""
        return self.flow.snapshot.state if self.flow and self.snapshot.state.finished else self.snapshot.state

    @property
    def backbones(self) -> list[Pretrained]:
        return self.view.networks if isinstance(self.view, BackboneView) else []

    @property
    def selection(self) -> Validation | None:
        """Once its choice is made."""
        selection = self.learner.selection
        return selection if selection is not None and selection.outcome else None

    def prepare(self, images: np.ndarray, *, draws: bool = False, for_vaes: bool = False) -> Inputs:
        """Dynamic binarisation is a threshold, but for training and likelihoods, which ask for `draws`.

        With `for_vaes`, backbones that only the classifier needs are not run.
        """
        view = PixelView() if for_vaes and self.recipe.views else self.view
        inputs = view.inputs(Images(images, self.preprocessing, self.device), lowest_dtype(self.device))
        return inputs if draws else inputs.without_draws()

    def map(
        self, function: Callable[[Tensor, Tensor], Tensor], images: np.ndarray | Inputs, rows: Rows = None
    ) -> np.ndarray:
        """`function` of each batch, in float32 and repeatably. It gets the view, and the pixels."""
        inputs = images if isinstance(images, Inputs) else self.prepare(images)
        rows = np.arange(len(inputs)) if rows is None else rows
        first, *others = inputs.parts(len(rows))

        @torch.no_grad()
        def of_part(part: slice) -> np.ndarray:
            return function(*inputs[rows[part]]).cpu().numpy()

        def fill(part: slice) -> None:
            results[part] = of_part(part)

        self.learner.eval()
        with computing(0, self.device):
            state, values = torch.get_rng_state(), of_part(first)
            # One array for all: many small ones between the large, passing ones would pin the heap.
            results = np.empty((len(rows), *values.shape[1:]), values.dtype)
            results[first] = values
            draws = not torch.get_rng_state().equal(state)  # Threads would take their random numbers in any order.
            if self.device.type == "cpu" and len(others) > 1 and self.method.is_thread_safe and not draws:
                with one_worker_per_core(self.device) as (pool, _):
                    list(pool.map(fill, others))
            else:
                list(map(fill, others))
        return results

    def images_within(self, share: float, inputs: Inputs) -> int:
        """How many the method gets through in this share of a budget in minutes, going by a few."""
        assert self.config.minutes
        rows, seconds = np.arange(min(len(inputs), _TIMED_IMAGES)), []
        for _ in range(2):  # The first call prepares the kernels.
            began = time.perf_counter()
            self.map(lambda x, _: self.method.features(x)[1], inputs, rows)
            seconds.append(time.perf_counter() - began)
        return int(share * 60 * self.config.minutes * len(rows) / min(seconds))

    def probabilities(self, images: np.ndarray | Inputs, rows: Rows = None) -> np.ndarray:
        if not self.classes:
            raise EvaeError("This model was trained without labels, so it cannot classify. It can embed and generate.")
        return self.map(lambda x, _: self.learner.probabilities(x), images, rows)

    def embed(self, images: np.ndarray | Inputs, rows: Rows = None) -> np.ndarray:
        return self.map(lambda x, _: self.method.embed(x), images, rows)

    def was_labelled(self, data: Dataset) -> np.ndarray:
        """Which of these images the model was given a label for."""
        return np.isin(data.digests, np.frombuffer(self.data.labelled_digests, "<u8"))

    def shares_classes_with(self, data: Dataset) -> bool:
        """Folders of patients, read without the sheet, look like classes that the model has never heard of."""
        found = counterparts(data.classes, self.classes)
        return not (self.classes and data.targets.has_classes) or any(each is not None for each in found)

    def has_label(self, data: Dataset) -> np.ndarray:
        """Then or now. Labels that the run was told to hide stay hidden."""
        counts = self.shares_classes_with(data) and self.config.keep_labels is None
        now = counts and np.isin(data.digests, data.digests[data.targets.known])
        return np.asarray(np.logical_or(self.was_labelled(data), now))

    def is_held_out(self, data: Dataset) -> np.ndarray:
        """By the data's own splits, or by the run's memory of them."""
        remembered = splits.withheld_rows(data, np.frombuffer(self.data.withheld_digests, "<u8"))
        return np.asarray(np.logical_or(remembered, splits.resolved(data) != "train"))
