"""`evae.read`: any supported input as a `Dataset`."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from evae.config import SIZES
from evae.data import formats, named, packed, splits, timeseries
from evae.data.columns import Wanted
from evae.data.dataset import Dataset, Reading
from evae.data.files import file_of, read_files
from evae.data.names import folded
from evae.data.sheets import NoMatchError, apply_sheets
from evae.errors import EvaeError, check_range, some

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Request:
    """What to read. Of `splits`, the first that the data has is taken."""

    source: PathLike
    labels: tuple[PathLike, ...] = ()
    columns: Wanted = Wanted()  # noqa: RUF009
    splits: tuple[str, ...] = ("train",)
    ignore: tuple[str, ...] = ()
    mask: PathLike | None = None
    size: int | None = None


def read(
    source: PathLike,
    *,
    labels: PathLike | Sequence[PathLike] | None = None,
    group: str | None = None,
    split: str = "train",
    id_column: str | None = None,
    label_column: str | None = None,
    ignore: str | Sequence[str] = (),
    mask: PathLike | None = None,
    size: int | None = None,
    slices: bool = Reading.slices,
    standardise: bool | None = Reading.standardise,
) -> Dataset:
    """Read a folder, a file or a named data set. `docs/data.md` describes each form and keyword.

    `split` is "train", "val", "test" or "all"; data without splits of its own is all "train".
    """
    ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    sheets = (labels,) if isinstance(labels, str | os.PathLike) else tuple(labels or ())
    request = Request(source, sheets, Wanted(id_column, label_column, group), (split,), ignored, mask, size)
    return fulfil(request, Reading(slices=slices, standardise=standardise))


def fulfil(request: Request, reading: Reading) -> Dataset:
    if not request.labels and request.columns != Wanted():
        raise EvaeError("A column was named, but no label sheet. Give the sheet with --labels.")
    if request.size is not None:
        check_range("size", request.size, *SIZES)
    data = _open(request, reading)
    numbered_by_split = _is_numbered_by_split(data)
    if request.labels:
        data = _labelled(
            data, request, reading, partial(apply_sheets, paths=[*map(Path, request.labels)], wanted=request.columns)
        )
    if request.mask is not None:
        data = replace(data, mask=timeseries.read_mask(Path(request.mask), data))
    if data.registered or reading.standardise:
        data = timeseries.standardised_if(data, reading.standardise)
    data = splits.select(data, request.splits, _ignored(data, request.ignore))
    if not len(data) and not data.skipped:
        raise EvaeError(f"No images are left in {request.source}.")
    if numbered_by_split and request.splits != ("all",):
        data = _renamed(data)
    return replace(data, reread=partial(fulfil, request) if data.reading.shape else None)


def _open(request: Request, reading: Reading) -> Dataset:
    path = Path(request.source).expanduser()
    # A name wins only where nothing of that name is on disk.
    if not path.exists():
        if request.source not in named.NAMES:
            raise EvaeError(f"There is no file or folder {path}. The named data sets are {some(named.NAMES)}.")
        if request.source == "digits":
            return named.digits()
        path = named.fetch(str(request.source))
    if (data := packed.read_packed(path)) is not None:
        return data
    if not path.is_dir() and not path.name.lower().endswith(formats.SUFFIXES) and not formats.is_dicom(str(path)):
        raise EvaeError(f"{path} is not a kind of file that evae reads. Give images, .npy, .npz, IDX or CIFAR batches.")
    return read_files(path, reading, request.size, folder_classes=not request.labels)


def _is_numbered_by_split(data: Dataset) -> bool:
    return data.reading.shape is None and "/" in data.ids[0]


def _labelled(data: Dataset, request: Request, reading: Reading, apply: Callable[..., Dataset]) -> Dataset:
    """A sheet names images. Failing that, it names the folders that hold them, or the slices of DICOM series."""
    if _is_numbered_by_split(data) and data.splits is not None:
        prefix = next((f"{name}/" for name in request.splits if name in data.splits), "")
        return apply(data, names_of=lambda id: [id.removeprefix(prefix)] if id.startswith(prefix) else [])
    try:
        return apply(data, names_of=_own_names)
    except NoMatchError:
        with suppress(NoMatchError):
            return apply(data, names_of=lambda id: [id[:end] for end, letter in enumerate(id) if letter == "/"])
        if reading.shape is None and len(data.reading.shape or ()) == 4:
            with suppress(NoMatchError):
                return apply(_open(request, replace(reading, slices=True)), names_of=_own_names)
        raise


def _own_names(id: str) -> set[str]:
    return {id, file_of(id)}


def _ignored(data: Dataset, names: tuple[str, ...]) -> np.ndarray:
    positions = {folded(str(name)): position for position, name in enumerate(data.classes)}
    if unknown := [name for name in names if folded(str(name)) not in positions]:
        raise EvaeError(f"There is no class {unknown[0]!r} to ignore. The classes are: {some(data.classes, 20)}.")
    return np.isin(data.labels, [positions[folded(str(name))] for name in names])


def _renamed(data: Dataset) -> Dataset:
    """Within one split of an array, `test/7` is simply row 7."""

    def number(id: str) -> str:
        return id.partition("/")[2]

    skipped = {number(id): why for id, why in data.skipped.items()}
    return replace(
        data, ids=[*map(number, data.ids)], skipped=skipped, listed=data.listed and [*map(number, data.listed)]
    )
