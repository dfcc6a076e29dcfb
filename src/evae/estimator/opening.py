"""A saved run as a model, and files read as that model's own were."""

from dataclasses import replace
from pathlib import Path

from evae import run as runs
from evae.data.dataset import Dataset
from evae.errors import EvaeError, some
from evae.methods.model import Model
from evae.methods.networks import Custom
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


def as_trained(data: Dataset, model: Model) -> Dataset:
    """Files are decoded again where the model's own were decoded differently."""
    reading = model.preprocessing.file_reading
    same = replace(data.reading, standardise=bool(data.reading.standardise)) == reading
    return data if same or data.reread is None else data.reread(reading)
