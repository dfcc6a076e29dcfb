"""A run, and the images that a command applies it to."""

from pathlib import Path
from typing import TYPE_CHECKING

from evae.cli.options import Source
from evae.progress import log

if TYPE_CHECKING:
    from evae.api.trained import Trained
    from evae.data.dataset import Dataset


def open_run(run: Path, device: str) -> "Trained":
    from evae.api.trained import Trained

    return Trained.open(run, device)


def open_with_data(
    run: Path, data: str, source: Source, device: str, split: str = "test", *, whole: bool = False
) -> tuple["Trained", "Dataset"]:
    """With `whole`, all of a folder is read, and `split` applies only to other data."""
    from evae.api.opening import task_of

    model = open_run(run, device)
    reading, task = model.model_.preprocessing.reading, task_of(model.model_.task.labels)
    dataset = source.read(data, reading, (split, "all"), whole=whole, task=task)
    for note in dataset.notes:
        log.warning(note)
    if dataset.skipped:
        log.warning(dataset.skipped_note)
    return model, dataset
