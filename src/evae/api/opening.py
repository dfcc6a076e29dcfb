"""A saved run as a model, and files read as that model's own were."""

from dataclasses import replace
from pathlib import Path

import msgspec

from evae.checkpoint import run as runs
from evae.data.dataset import Dataset, Reading
from evae.data.targets import LabelStatistics
from evae.errors import EvaeError, some
from evae.inference.model import Model
from evae.recipes.networks import Custom
from evae.training.device import choose_device


def open_model(folder: Path, device: str, own: tuple[Custom, Custom]) -> Model:
    run, chosen = runs.load(folder), choose_device(device)
    with runs.damage_reported(folder):
        needed = [run.description["own_networks"][name] for name in ("encoder", "decoder")]
    if needed != [network is not None for network in own]:
        names = some(name for name, used in zip(("encoder", "decoder"), needed, strict=True) if used) or "none"
        raise EvaeError(f"A run holds no code. Pass evae.load the networks of your own that {folder} used: {names}.")
    with runs.damage_reported(folder):
        model = Model.from_run(run, own)
    return model.on(chosen)


def reading_of(folder: Path) -> tuple[Reading, str]:
    """How a run read its files, and as labels for which task."""
    run = runs.load(folder)
    with runs.damage_reported(folder):
        labels = msgspec.convert(run.description["recipe"]["data"]["labels"], LabelStatistics)
        return msgspec.convert(run.description["preprocessing"]["reading"], Reading), task_of(labels)


def task_of(labels: LabelStatistics) -> str:
    """What to read a run's labels as. Grades are matched to its own by name, and so need no order."""
    return "auto" if not labels.counts else "multiclass" if labels.task == "ordinal" else labels.task


def as_trained(data: Dataset, model: Model) -> Dataset:
    """Files are decoded again where the model's own were decoded differently, and arrays converted to its units."""
    prep = model.preprocessing
    if replace(data.reading, standardise=bool(data.reading.standardise)) == prep.reading:
        return data
    if data.reread is not None:
        return data if data.asked == prep.reading else data.reread(prep.reading)
    images = prep.in_units(data.images)
    return data if images is data.images else replace(data, images=images)
