"""From a data set and options to a trained model, saved along the way."""

import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch

from evae import marks
from evae.analysis import checks
from evae.api import building, flow_training, viewing, warm_start
from evae.api.opening import as_trained, open_model
from evae.checkpoint import run as runs
from evae.config import Config, grades
from evae.data import splits, timeseries
from evae.data.dataset import Dataset
from evae.data.holdout import Holdout
from evae.data.images import Inputs
from evae.errors import EvaeError, some
from evae.inference import estimation, evaluation, review
from evae.inference.model import Model
from evae.methods import method_named
from evae.progress import log
from evae.recipes import scaling
from evae.recipes.networks import Custom
from evae.report.files import Output
from evae.training.batches import TrainingData
from evae.training.budget import Budget
from evae.training.device import choose_device, computing
from evae.training.loop import Snapshot, Trainer
from evae.training.processes import ProcessGroup

_REPORT_SECONDS, _SAMPLES_SECONDS, _HEAT_MAP_SECONDS = 3.0, 2.0, 2.0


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
    classifier_only: bool = False  # Whether to leave out a generator that the classifier does not depend on.
    model: Model | None = None

    def run(self, given: Dataset) -> None:
        report = Output(self.out / runs.REPORT, marks.REPORT, self.overwrite) if self.out and self.report else None
        with ProcessGroup.joined(choose_device(self.config.device)) as group, ExitStack() as claims:
            if not group.is_leader:  # The others train the leader's model, and do nothing else.
                model = Model.from_run(group.receive(), self.own).on(group.device)
                return self._train(model, *_trained_on(model, given), group)
            with group.broadcasting_errors():
                if report:
                    report.check()
                if self.out:
                    claims.enter_context(runs.claim(self.out, overwrite=self.overwrite or self.resume))
                # Split off labels for selection, choose a recipe and build its networks; or open the run that did.
                model, data, inputs = self._reopened(given) if self.resume else self._built(given, group.device)
            estimation.complete(model, data, inputs)  # A two-view classifier is whole already.
            test = self._test_split(given, model)
            if not (self.resume or self.classifier_only):
                model.flow = flow_training.planned(model, self.started)
            group.broadcast(model.to_run())
            if self.classifier_only and model.recipe.views:
                self.model = model
                return None
            flow_only = model.snapshot.state.finished
            self._train(model, data, inputs, group)  # Its stages also select between classifiers, and calibrate.
            if not model.position.finished:
                self._train_flow(model, data, inputs, self.started if flow_only else time.monotonic())
            if not model.findings.facts:  # The weights are saved by now, so that a stop here costs no training.
                estimation.complete(model, data, inputs.without_draws())
                review.complete(model, data, inputs.without_draws(), test, examples=self.report)
                self._save(model)
            if report:
                from evae.report.page import write_report

                write_report(report, model, model.findings)
        return None

    def _test_split(self, given: Dataset, model: Model) -> Dataset | None:
        """Read now, so that the budget covers it. Its labels are not looked at until the end."""
        if not (self.report and given.test and model.classes) or model.findings.facts:
            return None
        try:
            test = as_trained(given.test(model.preprocessing.reading), model)
            test = viewing.affordable(
                model, test.take(test.targets.known & ~model.was_labelled(test)), self.config, self.started
            )
            return test if len(evaluation.targets_of(model, test).values) else None
        except EvaeError as error:
            log.warning(f"The test split is not scored: {error}")
            return None

    def _save(self, model: Model) -> None:
        if self.out:
            runs.save(self.out, model.to_run())

    def _built(self, data: Dataset, device: torch.device) -> tuple[Model, Dataset, Inputs]:
        config, parent = self.config, None
        if self.init:
            parent = open_model(self.init, config.device, self.own)
            config = warm_start.options(parent.config, config, self.named)
            data = warm_start.inherited(as_trained(data, parent), parent, config)
        elif config.backbone not in (None, "auto") and data.reread and data.asked and not data.reading.full_size:
            data = data.reread(replace(data.asked, full_size=True))  # `size` is then the decoders' alone.
        data = usable(data, config)
        warnings = checks.check(data)["warnings"]
        for warning in warnings:
            log.warning(warning)
        with computing(config.seed, device):
            model, data, inputs = building.build(config, data, device, self.own, parent, self.started)
        for note in model.data.notes:
            log.warning(note)
        model.data.warnings = warnings
        return model, data, inputs

    def _reopened(self, given: Dataset) -> tuple[Model, Dataset, Inputs]:
        if self.out is None:
            raise EvaeError("To resume, give the run's folder as `out`.")
        model = open_model(self.out, self.config.device, self.own)
        saved, asked = asdict(model.config), asdict(self.config)
        changed = {name for name in self.named - {"device"} if asked[name] != saved[name]}
        if changed in ({"minutes"}, {"steps"}) and model.position.finished and flow_training.can_have_flow(model):
            flow_training.extend(model, self.config)
        elif changed:
            options = some(f"{name}={saved[name]}" for name in sorted(changed))
            raise EvaeError(f"The run was started with {options}. Resume it with the same options, or with none.")
        return model, *_trained_on(model, given)

    def _train(self, model: Model, data: Dataset, inputs: Inputs, group: ProcessGroup) -> None:
        def save(snapshot: Snapshot) -> None:
            model.snapshot, self.model = snapshot, model
            if group.is_leader:
                self._save(model)

        if model.snapshot.state.finished:
            if model.position.finished:
                log.info("The run has already finished.")
            self.model = model
            return
        steps, minutes = scaling.budget_of(model.config, model.recipe, model.device)
        budget = Budget(steps, minutes, self.started, self._reserve(model))
        if model.flow and (minutes := model.flow.description.minutes):
            budget = Budget(None, minutes := round(minutes * flow_training.VAE_SHARE, 2), time.monotonic())
        length = f"{steps:,} steps" if steps else f"{minutes:g} min"
        where = f"{group.size} × {model.device.type}" if group.size > 1 else model.device
        task = f" for the task {data.task}" * bool(data.classes)
        counts = f"{len(data):,} images, {model.data.labelled:,} labelled"
        log.info(f"Training {model.config.method} on {where} for {length}: {counts}{task}.")
        with computing(model.config.seed, model.device):
            training_data = TrainingData(inputs, data.targets, Holdout.of(data, model.data.held_out))
            trainer = Trainer(model.learner, training_data, model.config.seed, group)
            if self.resume:
                with runs.damage_reported(self.out or Path()):
                    trainer.restore(model.snapshot)
            trainer.train(budget, save)

    def _train_flow(self, model: Model, data: Dataset, inputs: Inputs, started: float) -> None:
        flow_training.train(model, data, inputs, started, self._reserve(model), lambda: self._save(model))
        if model.findings.facts and self.report:  # The run had finished once before.
            review.add_generated(model, model.findings, data, inputs)
            self._save(model)

    def _reserve(self, model: Model) -> float:
        pictures = _SAMPLES_SECONDS * bool(model.method.vaes) + _HEAT_MAP_SECONDS * bool(model.backbones)
        return self.report * (_REPORT_SECONDS * bool(self.out) + pictures)


def _trained_on(model: Model, given: Dataset) -> tuple[Dataset, Inputs]:
    """The given data as a model that has begun to train saw it."""
    data = as_trained(given, model)
    data = usable(warm_start.inherited(data, model, model.config) if model.data.continued else data, model.config)
    if building.fingerprint(data) != model.data.fingerprint:
        raise EvaeError("These are not the images and labels that the run was started on. Give it the same ones.")
    if model.data.used is not None:
        data = viewing.only(data, np.flatnonzero(np.unpackbits(np.frombuffer(model.data.used, np.uint8))))
    return data, model.prepare(data.images, draws=True)


def usable(data: Dataset, config: Config) -> Dataset:
    """The data as the method may see it: checked, and with hidden labels gone."""
    method, data = method_named(config.method), data.as_task(config.task, grades(config.order))
    keep = config.keep_labels if method.uses_labels else 0
    if keep is not None:
        data = timeseries.decided_again(splits.keep_labels(data, keep, config.seed))
    data = data.without_unused_classes()
    if data.task != "multiclass" and not method.every_task:
        raise EvaeError(
            f"The method {config.method} learns only classes, and these labels are for the task {data.task}. "
            "Use evae, consistency or supervised."
        )
    if not data.targets.has_classes and not np.nanmax(data.labels) > np.nanmin(data.labels[data.targets.known]):
        raise EvaeError("Every label is the same, so there is nothing to learn. Label other images too.")
    if data.targets.has_classes and len(data.classes) == 1:
        raise EvaeError(
            f"There is only one class, {data.classes[0]!r}. Label another, or use no labels: --keep-labels 0."
        )
    if method.needs_labels and not data.classes:
        raise EvaeError(f"The method {config.method} needs labels, and there are none. Use class folders or a sheet.")
    return data
