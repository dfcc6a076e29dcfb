"""A run, and the images that a command applies it to."""

from pathlib import Path
from typing import TYPE_CHECKING

from evae.cli.options import Source
from evae.errors import EvaeError
from evae.progress import log

if TYPE_CHECKING:
    import numpy as np

    from evae.api.trained import Trained
    from evae.data.dataset import Dataset


def open_run(run: Path, device: str) -> Trained:
    from evae.api.trained import Trained

    return Trained.open(run, device)


def open_with_data(
    run: Path, data: str, source: Source, device: str, split: str = "test", *, whole: bool = False
) -> tuple[Trained, Dataset]:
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


def image_named(text: str, dataset: Dataset, data: str) -> np.ndarray:
    """One that is to be pictured."""
    from evae.data.sheets.matching import Matcher

    if (id := Matcher(dataset.ids, Path(data) if Path(data).is_dir() else Path(data).parent).find(text)) is None:
        raise EvaeError(f"No readable image has the id {text!r}. An id is a path within the data, or a row number.")
    if id in dataset.burned_in:
        raise EvaeError(f"{id} has text burned in, its header says, so it is never pictured. Choose another image.")
    return dataset.images[dataset.ids.index(id)]  # type: ignore[no-any-return]
