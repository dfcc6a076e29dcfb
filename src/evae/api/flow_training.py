"""The last part of a fit with backbones: a flow learns to draw the images, and can be given more time later."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from evae.config import Config
from evae.data import storage
from evae.data.dataset import Dataset
from evae.data.holdout import Holdout
from evae.data.images import Images, Inputs
from evae.data.targets import Targets
from evae.errors import EvaeError
from evae.inference.decoders import kinds_of, latents_of
from evae.inference.flow import Flow, FlowDescription
from evae.inference.model import Model
from evae.nets.features import features
from evae.nets.hub import UnavailableError
from evae.progress import log
from evae.recipes import flow_choice, view_choice
from evae.training.batches import TrainingData
from evae.training.budget import Budget
from evae.training.device import computing, training_speed
from evae.training.loop import Snapshot, Trainer
from evae.training.precision import lowest_dtype
from evae.training.processes import ProcessGroup

VAE_SHARE = 0.1  # Of the flow's minutes. The VAEs train first, since it is conditioned on their latents.
_ENCODING_SHARE = 0.35
_MINUTES = {"cpu": 4.0, "mps": 4.0, "cuda": 2.0}  # Where no budget is given.
_MOST_IMAGES, _IMAGES_BY_STEPS, _FEWEST_IMAGES = 20_000, 2500, 32
_MOST_PASSES = 600  # Over the images. The time that it takes to learn them by heart grows with their number.
_REPORT_OPERATIONS = 4.5e8  # For each pixel of one image: those of all the images that a report decodes.
_OFFLINE = "Generated images are blurred, because the pretrained autoencoder could not be downloaded."


def can_have_flow(model: Model) -> bool:
    return model.method.networks.own_decoder is None and flow_choice.suits(
        model.config, model.recipe, model.preprocessing
    )


def planned(model: Model, started: float) -> Flow | None:
    """An untrained flow, with most of the time that is left, unless that is too little."""
    config = model.config
    if not can_have_flow(model):
        return None
    minutes = config.minutes - (time.monotonic() - started) / 60 if config.minutes else _MINUTES[model.device.type]
    try:
        return _new(model, config.steps, None if config.steps else minutes / (1 + VAE_SHARE))
    except UnavailableError as error:
        log.debug(str(error))
        log.warning(_OFFLINE)
        model.data.notes.append(_OFFLINE)
        return None


def _new(model: Model, steps: int | None, minutes: float | None) -> Flow | None:
    operations = 60 * minutes * training_speed(model.device) if minutes else 0
    if (steps or 0) < flow_choice.FEWEST_STEPS and operations < flow_choice.FEWEST_OPERATIONS:
        return None
    recipe = flow_choice.choose(model.config, model.recipe, model.preprocessing, operations)
    with computing(model.config.seed, torch.device("cpu")):
        flow = Flow.of(FlowDescription(recipe, steps, minutes))
    flow.method.to(model.device)
    return flow


def extend(model: Model, asked: Config) -> None:
    """Raises a finished run's budget to the one `asked` for. All that is added goes to the flow."""
    old = model.config
    steps = asked.steps and asked.steps - (old.steps or 0)
    minutes = asked.minutes and asked.minutes - (old.minutes or 0)
    if (added := steps or minutes or 0) <= 0:
        raise EvaeError("The run has had a larger budget already. Give its whole new one, not what is to be added.")
    if (flow := model.flow) is None:
        if (flow := _new(model, steps, minutes)) is None:
            raise EvaeError("That adds too little to train a better generator. Add a few minutes, or 500 steps.")
    else:
        state = flow.snapshot.state
        done = state.step if steps else state.seconds / 60
        total = {"steps": steps and int(done + added), "minutes": minutes and done + added}
        flow.description = replace(flow.description, **total)  # type: ignore[arg-type]
        state = replace(state, progress=done / (done + added), stage_step=0, finished=False)
        flow.snapshot = Snapshot(state, flow.snapshot.weights)
    model.flow, model.config = flow, replace(old, steps=asked.steps, minutes=asked.minutes)
    model.data.notes = [note for note in model.data.notes if note != _OFFLINE]


def train(
    model: Model, data: Dataset, inputs: Inputs, started: float, reserve: float, save: Callable[[], None]
) -> None:
    """In one process, as the network is small. `reserve` is the seconds that a report needs besides, or 0 for none."""
    flow, device = model.flow, model.device
    assert flow
    plan, state, (height, width) = flow.description, flow.snapshot.state, flow.method.recipe.autoencoder.space
    until = started + _ENCODING_SHARE * 60 * plan.minutes * (1 - state.progress) if plan.minutes else math.inf
    encoded = _encoded(model, flow, data, inputs, until)
    if reserve and plan.minutes:
        reserve += _REPORT_OPERATIONS * height * width / training_speed(device)
    plan.images = len(encoded.inputs)
    enough = plan.steps or math.ceil(_MOST_PASSES * plan.images / plan.recipe.batch_size)
    log.info(f"Training the generator at {width} × {height} pixels, on {plan.images:,} images.")

    def keep(snapshot: Snapshot) -> None:
        flow.snapshot = snapshot
        save()

    with computing(model.config.seed, device):
        trainer = Trainer(flow.method, encoded, model.config.seed, ProcessGroup(device))
        trainer.restore(flow.snapshot)
        everything = encoded.inputs.features
        assert everything is not None
        flow.method.adapt(everything.to(device), encoded.tensor(encoded.targets.values), first=not state.step)
        trainer.train(Budget(enough, plan.minutes, started, reserve), keep)
    if plan.minutes and flow.snapshot.state.step >= enough:
        log.warning(
            f"The generator stopped at {_MOST_PASSES} passes over the images. More would teach it to copy them."
        )


def _encoded(model: Model, flow: Flow, data: Dataset, inputs: Inputs, until: float) -> TrainingData:
    """The images that the autoencoder gets through in time, labelled ones first."""
    most = _MOST_IMAGES if until < math.inf else _IMAGES_BY_STEPS
    order = view_choice.priority(data.targets, model.config)[0][:most]
    images, autoencoder = Images(data.images, model.preprocessing, model.device), flow.method.recipe.autoencoder
    rows, (grids,) = features([autoencoder], images, lowest_dtype(model.device), order, until, _FEWEST_IMAGES)
    both = torch.cat([grids.float(), torch.from_numpy(latents_of(model, inputs, rows))], 1)
    kinds = kinds_of(model, inputs, rows, data.targets).cpu().numpy()
    pixels = Images(storage.take(data.images, rows), model.preprocessing, model.device)
    return TrainingData(Inputs(pixels, both), Targets(kinds, [*np.unique(kinds)]), Holdout.of(data, []))
