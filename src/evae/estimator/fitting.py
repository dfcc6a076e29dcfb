"""From a data set and options to a trained model, saved along the way."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from evae import marks
from evae import run as runs
from evae.analysis import checks, review
from evae.config import Config
from evae.data import splits, timeseries
from evae.data.dataset import Dataset
from evae.data.holdout import Holdout
from evae.data.images import Images
from evae.errors import EvaeError, some
from evae.estimator.opening import as_trained, open_model
from evae.methods import REGISTRY, creation, growth, inheritance
from evae.methods.model import Model
from evae.methods.networks import Custom
from evae.progress import log
from evae.report.files import Output
from evae.training.batches import Material
from evae.training.budget import Budget
from evae.training.device import choose_device, computing
from evae.training.loop import Trainer
from evae.training.processes import Team

_REPORT_SECONDS = 2.0


@dataclass
class Fit:
    """`model` is usable as soon as training has begun, so an interrupted fit leaves something."""

    config: Config
    named: frozenset[str]  # The options that the user gave, whatever their values.
    own: tuple[Custom, Custom]
    started: float
    out: Path | None
    resume: bool
    overwrite: bool
    init: Path | None
    report: bool
    model: Model | None = None

    def run(self, given: Dataset) -> None:
        if self.resume and self.out is None:
            raise EvaeError("To resume, give the run's folder as `out`.")
        with Team.joined(choose_device(self.config.device)) as team, ExitStack() as claims:
            if team.leads:
                with team.telling_of_errors():
                    if self.out:
                        if self.report:
                            self._report_file().check()
                        claims.enter_context(runs.claim(self.out, overwrite=self.overwrite or self.resume))
                    model, data, images = self._reopened(given) if self.resume else self._created(given, team.device)
                team.tell(model.to_run())
            else:
                model = Model.from_run(team.listen(), self.own).on(team.device)
                data = _trained_on(model, given)
                images = model.prepare(data.images, draws=True)
            if model.state.description["position"]["finished"]:
                log.info("The run has already finished.")
                self.model = model
            else:
                self._train(model, data, images, team)
            if team.leads:
                self._conclude(model, data, images)

    def _conclude(self, model: Model, data: Dataset, images: Images) -> None:
        """The weights are saved by now, so that a stop here costs no training."""
        if not model.state.findings:
            model.state = review.reviewed(model, data, images.without_draws())
            self._save(model)
        if self.out and self.report:
            from evae.report.page import write_report

            write_report(self._report_file(), model, model.state)

    def _report_file(self) -> Output:
        assert self.out is not None
        return Output(self.out / runs.REPORT, marks.REPORT, self.overwrite)

    def _save(self, model: Model) -> None:
        if self.out:
            runs.save(self.out, model.to_run())

    def _created(self, data: Dataset, device: torch.device) -> tuple[Model, Dataset, Images]:
        config, parent = self.config, None
        if self.init:
            parent = open_model(self.init, config.device, self.own)
            config, data = inheritance.options(parent.config, config, self.named), as_trained(data, parent)
            data = inheritance.without_withheld(data, parent)
            if config.keep_labels is None:
                data = inheritance.with_earlier_labels(data, parent)
        elif config.backbone and data.reread and data.asked and not data.reading.full_size:
            data = data.reread(replace(data.asked, full_size=True))  # `size` is then the decoders' alone.
        data = _usable(data, config)
        warnings = checks.check(data)["warnings"]
        for warning in warnings:
            log.warning(warning)
        with computing(config.seed, device):
            model, images = creation.create(config, data, device, self.own, parent)
        model.data["warnings"] = warnings
        return model, data, images

    def _reopened(self, given: Dataset) -> tuple[Model, Dataset, Images]:
        assert self.out is not None
        model = open_model(self.out, self.config.device, self.own)
        saved, asked = asdict(model.config), asdict(self.config)
        if changed := [
            f"{name}={saved[name]}" for name in sorted(self.named - {"device"}) if asked[name] != saved[name]
        ]:
            raise EvaeError(f"The run was started with {some(changed)}. Resume it with the same options, or with none.")
        data = _trained_on(model, given)
        return model, data, model.prepare(data.images, draws=True)

    def _train(self, model: Model, data: Dataset, images: Images, team: Team) -> None:
        def save(state: runs.Run) -> None:
            model.state, self.model = state, model
            if team.leads:
                self._save(model)

        steps, minutes = growth.budget_of(model.config, model.method.recipe, model.device)
        length = f"{steps:,} steps" if steps else f"{minutes:g} minutes"
        where = f"{team.size} × {model.device.type}" if team.size > 1 else model.device
        log.info(
            f"Training {model.config.method} on {where} for {length}: "
            f"{len(data):,} images, {model.data['labelled']:,} labelled."
        )
        material = Material(images, data.labels, Holdout.of(data, model.data["held_out"]))
        with computing(model.config.seed, model.device):
            trainer = Trainer(model.method, material, model.config.seed, team)
            if self.resume:
                with runs.damage_reported(self.out or Path()):
                    trainer.restore(model.state)
            reserve = _REPORT_SECONDS if self.out and self.report else 0
            trainer.train(Budget(steps, minutes, self.started, reserve), save)


def _trained_on(model: Model, given: Dataset) -> Dataset:
    """The given data as a model that has begun to train saw it."""
    data = as_trained(given, model)
    if model.data["continued"]:
        data = inheritance.without_withheld(data, model)
    if model.data["continued"] and model.config.keep_labels is None:
        data = inheritance.with_earlier_labels(data, model)
    data = _usable(data, model.config)
    if creation.fingerprint(data) != model.data["fingerprint"]:
        raise EvaeError("These are not the images and labels that the run was started on. Give it the same ones.")
    return data


def _usable(data: Dataset, config: Config) -> Dataset:
    """The data as the method may see it: checked, and with hidden labels gone."""
    method = REGISTRY[config.method]
    keep = config.keep_labels if method.uses_labels else 0
    if keep is None:
        data = data.without_unused_classes()
    else:
        data = timeseries.decided_again(splits.keep_labels(data, keep, config.seed))
    if len(data.classes) == 1:
        raise EvaeError(
            f"There is only one class, {data.classes[0]!r}. Label another, or use no labels: --keep-labels 0."
        )
    if method.needs_labels and not data.classes:
        raise EvaeError(
            f"The method {config.method} needs labels, and there are none. Use class folders or a label sheet."
        )
    return data
