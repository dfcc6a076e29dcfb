"""`evae.read`: any supported input as a `Dataset`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from evae.config import SIZES, TASKS, grades
from evae.data import groups, splits, timeseries
from evae.data.dataset import Dataset, Reading
from evae.data.io import files, formats, named, packed
from evae.data.io.listing import ARCHIVES
from evae.data.names import folded
from evae.data.sheets.columns import Wanted
from evae.data.sheets.labels import Annotations, ConflictError, NoMatchError, apply_sheets
from evae.data.sheets.matching import Names, names_of_files
from evae.errors import EvaeError, check_choice, check_range, some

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
    match: tuple[str, ...] = ()
    class_level: int | None = None
    order: tuple[str, ...] = ()  # Of grades.
    whole_folder: bool = False  # Whether a folder of image files is read without regard to its splits and classes.

    @property
    def path(self) -> Path:
        return Path(self.source).expanduser()


def read(
    source: PathLike,
    *,
    labels: PathLike | Sequence[PathLike] | None = None,
    group: str | None = None,
    split: str = "train",
    id_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    task: str = "auto",
    order: str | Sequence[str] | None = None,
    blanks_negative: bool = False,
    ignore: str | Sequence[str] = (),
    mask: PathLike | None = None,
    match: str | Sequence[str] = (),
    class_level: int | None = None,
    size: int | None = None,
    slices: bool = Reading.slices,
    standardise: bool | None = Reading.standardise,
) -> Dataset:
    """Read a folder, a file or a named data set. `docs/data.md` describes each form and keyword.

    `split` is "train", "val", "test" or "all"; data without splits of its own is all "train".
    """
    ignored, patterns, titles = (
        (each,) if isinstance(each, str) else tuple(each or ()) for each in (ignore, match, label_column)
    )
    sheets = (labels,) if isinstance(labels, str | os.PathLike) else tuple(labels or ())
    columns = Wanted(id_column, titles, group, task, blanks_negative)
    request = Request(source, sheets, columns, (split,), ignored, mask, size, patterns, class_level, grades(order))
    return fulfil(request, Reading(slices=slices, standardise=standardise))


def fulfil(request: Request, reading: Reading) -> Dataset:
    return annotated(opened(request, reading), request, reading)[0]


def annotated(data: Dataset, request: Request, reading: Reading) -> tuple[Dataset, Annotations | None]:
    """The wanted split of all that was `opened`, with its labels and groups."""
    from_files = data.reading.shape is not None
    from_folder, numbered_by_split = from_files and request.path.is_dir(), not from_files and "/" in data.ids[0]
    sheet = None
    if request.labels:
        data, sheet = _labelled(data, request, reading)
    elif from_folder:
        data = files.with_folder_classes(data, request.class_level, asks=not request.whole_folder)
    if request.mask is not None:
        data = replace(data, mask=timeseries.read_mask(Path(request.mask), data))
    runs = timeseries.runs_of(data, sheet.groups if sheet else None) if data.registered or reading.standardise else None
    data = _grouped(data, sheet, from_folder, runs)
    if runs is not None:
        data = timeseries.standardised_if(data, runs, reading)
    wanted = ("all",) if request.whole_folder and from_folder else request.splits
    tested = wanted == ("train",) and data.splits is not None and "test" in data.splits
    data = splits.select(data, wanted, _ignored(data, request.ignore)).as_task(request.columns.task, request.order)
    if not len(data) and not data.skipped:
        raise EvaeError(f"No images are left in {request.source}.")
    if numbered_by_split and request.splits != ("all",):
        data = _renamed(data)
    test = partial(fulfil, replace(request, splits=("test",))) if tested else None
    reread = partial(fulfil, request) if from_files else None
    return replace(data, name=request.path.resolve().name, asked=reading, test=test, reread=reread), sheet


def _check(request: Request) -> None:
    check_choice("task", request.columns.task, TASKS)
    if not request.labels and request.columns != Wanted(task=request.columns.task):
        raise EvaeError("A column was named, but no label sheet. Give the sheet with --labels.")
    if request.size is not None:
        check_range("size", request.size, *SIZES)
    if request.class_level is not None:
        check_range("class_level", request.class_level, 1, 100)
        if request.labels:
            raise EvaeError("A sheet replaces the folders' classes. Give either --labels or --class-level.")


def opened(request: Request, reading: Reading) -> Dataset:
    _check(request)
    path = request.path
    # A name wins only where nothing of that name is on disk.
    if not path.exists():
        if request.source not in named.NAMES:
            raise EvaeError(f"There is no file or folder {path}. The named data sets are {some(named.NAMES)}.")
        if request.source == "digits":
            return named.digits()
        path = named.fetch(str(request.source))
    if not request.match and (data := packed.read_packed(path, request.columns.task)) is not None:
        return data
    if path.is_file() and path.name.lower().endswith(ARCHIVES):
        raise EvaeError(f"{path} is an archive. Unpack it, and give the folder.")
    if not path.is_dir() and not path.name.lower().endswith(formats.SUFFIXES) and not formats.is_dicom(str(path)):
        raise EvaeError(f"{path} is not a kind of file that evae reads. Give images, .npy, .npz, IDX or CIFAR batches.")
    return files.read_files(path, reading, request.size, request.match)


def _labelled(data: Dataset, request: Request, reading: Reading) -> tuple[Dataset, Annotations]:
    """A sheet that labels a series' slices, or a subject's contrasts, each for itself has them read that way."""

    def applied(data: Dataset) -> tuple[Dataset, Annotations]:
        return apply_sheets(data, [*map(Path, request.labels)], request.columns, _ways_to_name(data, request))

    try:
        return applied(data)
    except (NoMatchError, ConflictError) as error:
        apart = None
        if isinstance(error, NoMatchError) and len(data.reading.shape or ()) == 4:
            apart = replace(reading, slices=True)
        elif isinstance(error, ConflictError) and data.reading.contrasts:
            apart = replace(reading, contrasts=())
        if apart and reading.shape is None:
            with suppress(NoMatchError):
                return applied(opened(request, apart))
        raise


def _ways_to_name(data: Dataset, request: Request) -> list[Names]:
    if data.reading.shape is not None and (request.path.is_dir() or not data.ids[0].isdigit()):
        return names_of_files(data.ids, data.members, request.path if request.path.is_dir() else request.path.parent)
    prefix = ""
    if "/" in data.ids[0] and data.splits is not None:
        prefix = next((f"{name}/" for name in request.splits if name in data.splits), "")
    return [Names("files", data.ids, lambda id: [id.removeprefix(prefix)] if id.startswith(prefix) else [], None)]


def _grouped(data: Dataset, sheet: Annotations | None, from_folder: bool, runs: np.ndarray | None) -> Dataset:
    """Every source of groups and splits, joined."""
    if sheet is None:
        return groups.from_paths(data, None, None) if from_folder else data
    data = replace(data, splits=splits.joined(data.splits, sheet.splits))
    if runs is not None and timeseries.divides_files(data, runs):  # Then the run is the unit, and not the file.
        return replace(data, groups=groups.joined(sheet.groups, np.char.add("Run ", runs.astype(str))))
    data = replace(data, groups=groups.joined(sheet.groups, sheet.named_together, data.groups))
    return groups.from_paths(data, sheet.groups, sheet.listed) if from_folder else data


def _ignored(data: Dataset, names: tuple[str, ...]) -> np.ndarray:
    positions = {folded(str(name)): position for position, name in enumerate(data.classes)}
    if unknown := [name for name in names if folded(str(name)) not in positions]:
        raise EvaeError(f"There is no class {unknown[0]!r} to ignore. The classes are: {some(data.classes, 20)}.")
    chosen = [positions[folded(str(name))] for name in names]
    if data.task == "multilabel":
        return np.asarray((data.labels[:, chosen] == 1).any(1))
    return np.isin(data.labels, chosen) & data.targets.has_classes


def _renamed(data: Dataset) -> Dataset:
    """Within one split of an array, `test/7` is simply row 7."""

    def number(id: str) -> str:
        return id.partition("/")[2]

    skipped = {number(id): why for id, why in data.skipped.items()}
    listed = data.listed and [*map(number, data.listed)]
    return replace(data, ids=[*map(number, data.ids)], skipped=skipped, listed=listed)
