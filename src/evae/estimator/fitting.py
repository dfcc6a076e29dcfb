"""From a data set and options to a trained model, saved along the way."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from evae import run as runs
from evae.analysis import alpha, checks
from evae.config import Config
from evae.data import splits
from evae.data.dataset import Dataset
from evae.errors import EvaeError, some
from evae.methods import REGISTRY
from evae.methods.model import Model, describe
from evae.methods.networks import Custom
from evae.methods.recipe import default_budget
from evae.progress import log
from evae.training.budget import Budget
from evae.training.device import choose_device, seeded
from evae.training.loop import Trainer

_DIAGNOSED_VALUES = 2**19


class Fit:
    """`model` is usable as soon as training has begun, so an interrupted fit leaves something."""

    def __init__(self, config: Config, own: tuple[Custom, Custom], out: Path | None, started: float) -> None:
        self.config, self.own, self.out, self.started = config, own, out, started
        self.model: Model | None = None

    def run(self, data: Dataset, *, resume: bool, overwrite: bool) -> None:
        if resume and self.out is None:
            raise EvaeError("To resume, give the run's folder as `out`.")
        with runs.claim(self.out, overwrite=overwrite or resume) if self.out else nullcontext():
            if resume and self.out:
                self._resume(open_model(self.out, self.config.device, self.own), data)
            else:
                self._start(_usable(data, self.config))

    def _start(self, data: Dataset) -> None:
        device = choose_device(self.config.device)
        warnings = checks.check(data)["warnings"]
        for warning in warnings:
            log.warning(warning)
        with seeded(self.config.seed, device):
            model, images = Model.create(self.config, data, device, self.own)
            model.data["warnings"] = warnings
            self._train(model, data, Trainer(model.method, images, data.labels, self.config.seed))

    def _resume(self, model: Model, data: Dataset) -> None:
        saved, defaults = asdict(model.config), asdict(Config())
        asked = {name: value for name, value in asdict(self.config).items() if name != "device"}
        if changed := [
            f"{name}={saved[name]}" for name, value in asked.items() if value not in (saved[name], defaults[name])
        ]:
            raise EvaeError(f"The run was started with {some(changed)}. Resume it with the same options, or with none.")
        data = _usable(as_trained(data, model), model.config)
        if describe(data)["fingerprint"] != model.data["fingerprint"]:
            raise EvaeError(
                "These are not the images and labels that the run was started on. Resume it with the same ones."
            )
        if model.state.description["position"]["finished"]:
            log.info("The run has already finished.")
            self.model = model
            return
        with seeded(model.config.seed, model.device):
            images = model.preprocessing.prepare(data.images, model.device)
            trainer = Trainer(model.method, images, data.labels, model.config.seed)
            trainer.restore(model.state)
            self._train(model, data, trainer)

    def _train(self, model: Model, data: Dataset, trainer: Trainer) -> None:
        def save(state: runs.Run) -> None:
            if state.description["position"]["finished"] and model.config.method == "evae":
                count = max(32, _DIAGNOSED_VALUES // model.method.recipe.pixels)
                rows = np.sort(np.random.default_rng(0).permutation(len(data))[:count])
                state = replace(state, description=state.description | {"summary": _coupling(model, data.images[rows])})
            model.state, self.model = state, model
            if self.out:
                runs.save(self.out, model.to_run())

        steps, minutes = model.config.steps, model.config.minutes
        if steps is None and minutes is None:
            steps, minutes = default_budget(model.method.recipe, model.device)
        length = f"{steps:,} steps" if steps else f"{minutes:g} minutes"
        log.info(
            f"Training {model.config.method} on {model.device} for {length}: "
            f"{len(data):,} images, {model.data['labelled']:,} labelled."
        )
        trainer.train(Budget(steps, minutes, self.started), save)


def open_model(folder: Path, device: str, own: tuple[Custom, Custom]) -> Model:
    run, chosen = runs.load(folder), choose_device(device)
    with runs.damage_reported(folder):
        needed = [run.description["own_networks"][name] for name in ("encoder", "decoder")]
    if needed != [network is not None for network in own]:
        names = some(name for name, used in zip(("encoder", "decoder"), needed, strict=True) if used) or "none"
        raise EvaeError(f"A run holds no code. Pass evae.load the networks of your own that {folder} used: {names}.")
    with runs.damage_reported(folder):
        return Model.from_run(run, chosen, own)


def as_trained(data: Dataset, model: Model) -> Dataset:
    """Files are decoded again where the model's own were decoded differently."""
    reading = model.preprocessing.file_reading
    same = replace(data.reading, standardise=bool(data.reading.standardise)) == reading
    return data if same or data.reread is None else data.reread(reading)


def _usable(data: Dataset, config: Config) -> Dataset:
    """The data as the method may see it: checked, and with hidden labels gone."""
    method = REGISTRY[config.method]
    keep = config.keep_labels if method.uses_labels else 0
    data = data.without_unused_classes() if keep is None else splits.keep_labels(data, keep, config.seed)
    if len(data.classes) == 1:
        raise EvaeError(
            f"There is only one class, {data.classes[0]!r}. Label another, or use no labels: --keep-labels 0."
        )
    if method.needs_labels and not data.classes:
        raise EvaeError(
            f"The method {config.method} needs labels, and there are none. Use class folders or a label sheet."
        )
    return data


def _coupling(model: Model, images: np.ndarray) -> dict[str, object]:
    found = alpha.diagnose(model, images)
    if found["regime"] == "collapsed":
        log.warning(
            f"Generation has collapsed: alpha is {found['alpha'] / found['critical_alpha']:.3g} times its critical "
            f"value, {found['critical_alpha']:.4g}. Lower it, or use `align`."
        )
    return found
