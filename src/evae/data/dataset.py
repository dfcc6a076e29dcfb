"""What every reader returns."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from evae.data import axes, conversion, intensity, storage
from evae.data.intensity import Units
from evae.data.targets import UNLABELLED, Targets, from_array
from evae.errors import EvaeError, some


@dataclass(frozen=True)
class Reading:
    """How files become an array. A run keeps this, so that new files are read as its own were.

    Without a `shape`, that and the next three are chosen from the files.
    """

    shape: tuple[int, ...] | None = None  # (*space, channels)
    units: Units | None = None
    spacing: tuple[float, ...] | None = None  # Millimetres per voxel.
    contrasts: tuple[str, ...] | None = None  # Words in the names of the files that are one image's channels.
    slices: bool = False
    standardise: bool | None = None
    longest_run: int | None = None  # In volumes, where a sheet divided files into runs to standardise.
    full_size: bool = False  # Whether flat images keep their resolution whatever `size` says, as for a backbone.
    letterbox: bool = True  # Otherwise images of other proportions are stretched.
    # Whether DICOM's windows, padding and orientation apply, no-data codes go, and large JPEGs are decoded reduced.
    as_displayed: bool = True


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Images in their own intensity units, channels last, with one id and one label for each."""

    images: np.ndarray
    ids: list[str]
    labels: np.ndarray  # As `Targets` describes its values.
    classes: list[Any]
    groups: np.ndarray | None = None  # Text; empty where an image belongs to no group.
    splits: np.ndarray | None = None  # "train", "val" or "test"; empty until `splits.select`, where none is stated.
    withheld: np.ndarray = field(default_factory=lambda: np.empty(0, "<u8"))  # Digests of the other splits' images.
    burned_in: frozenset[str] = frozenset()  # Ids of the images whose pixels hold text, which must not be pictured.
    members: dict[str, list[str]] = field(default_factory=dict)  # Id → the files that are its channels.
    slice_files: dict[str, list[str]] = field(default_factory=dict)  # Id → the files of its DICOM series.
    skipped: dict[str, str] = field(default_factory=dict)  # Id → why it could not be read.
    listed: list[str] | None = None  # `ids` and the skipped ones, in the input's order.
    notes: tuple[str, ...] = ()
    registered: bool = False
    mask: np.ndarray | None = None
    reading: Reading = field(default_factory=Reading)
    asked: Reading | None = None  # What `reading` was settled from.
    runs: np.ndarray | None = None  # Each volume's run, where its labels decided whether runs are standardised.
    task: str = "multiclass"
    name: str = ""  # Of its folder or file.
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # The sheets' other columns, as text.
    test: Callable[[Reading], Dataset] | None = None  # Reads the test split that goes with this training split.
    reread: Callable[[Reading], Dataset] | None = None  # Only files can be read again at another size.

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        labelled = f"{self.targets.known.sum():,} labelled for {self.task}"
        return f"<Dataset of {len(self):,} images of shape {self.images.shape[1:]}, {labelled}>"

    def __getitem__(self, rows: Any) -> Any:
        """Rows as a `Dataset`, which is how scikit-learn splits it; for one number, that image."""
        rows = rows[0] if isinstance(rows, tuple) and rows[1:] == (...,) else rows
        return self.images[rows] if isinstance(rows, int | np.integer) else self.take(rows)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.images.shape

    @cached_property
    def targets(self) -> Targets:
        return Targets(self.labels, self.classes, self.task)

    def with_targets(self, targets: Targets) -> Dataset:
        changed = replace(self, labels=targets.values, classes=targets.names, task=targets.task)
        if "digests" in vars(self):
            vars(changed)["digests"] = self.digests
        return changed

    def as_task(self, task: str, order: Sequence[str] = ()) -> Dataset:
        return self.with_targets(conversion.as_task(self.targets, task, order))

    @property
    def channels_last(self) -> np.ndarray:
        """A view of shape (N, *space, C). The array's shape alone would make five stains look like a volume."""
        return self.images if self.images.shape[1:] == self.reading.shape else axes.channels_last(self.images)

    @property
    def spacing(self) -> tuple[float, ...] | None:
        return self.reading.spacing

    @cached_property
    def showable(self) -> np.ndarray:
        """Which images may appear in a picture that is saved."""
        return np.array([id not in self.burned_in for id in self.ids], bool)

    def take(self, rows: Any) -> Dataset:
        """The given rows: positions, a slice or a boolean mask."""
        rows = np.arange(len(self))[rows]
        return replace(
            self,
            images=storage.take(self.images, rows),
            ids=self.ids if len(rows) == len(self) and (np.diff(rows) == 1).all() else [self.ids[row] for row in rows],
            labels=self.labels[rows],
            groups=None if self.groups is None else self.groups[rows],
            splits=None if self.splits is None else self.splits[rows],
            runs=None if self.runs is None else self.runs[rows],
            skipped={},
            listed=None,
            columns={title: cells[rows] for title, cells in self.columns.items()},
            test=None,
            reread=None,
        )

    @property
    def skipped_note(self) -> str:
        return f"Skipped {len(self.skipped):,} unreadable: {some(f'{id} ({why})' for id, why in self.skipped.items())}."

    def noting(self, *notes: str) -> Dataset:
        return replace(self, notes=(*self.notes, *notes))

    def without_unused_classes(self) -> Dataset:
        return self.with_targets(self.targets.without_unused_names())

    @cached_property
    def digests(self) -> np.ndarray:
        """One number per image, equal for identical images."""
        rows = (row for part in storage.chunks(self.images) for row in np.ascontiguousarray(self.images[part]))
        return np.frombuffer(b"".join(hashlib.sha256(row).digest()[:8] for row in rows), "<u8")


def from_arrays(images: Any, y: Any = None, task: str = "auto") -> Dataset:
    """A background of NaN becomes 0. Rows with other NaN or infinite pixels stay, and are named in `skipped`."""
    try:
        images = np.asanyarray(images)
    except ValueError:
        raise EvaeError("The images differ in shape. Resize them, or read them from files with evae.read.") from None
    if images.dtype.kind not in "buif":
        raise EvaeError(f"Images must be numbers, not {images.dtype}. Use evae.read for files.")
    axes.channel_axis(images.shape)
    if not images.size:
        raise EvaeError(f"There are no images: the array's shape is {images.shape}.")
    found = (
        _targets(np.full(len(images), UNLABELLED), "auto", len(images)) if y is None else _targets(y, task, len(images))
    )
    skipped: dict[str, str] = {}
    if images.dtype.kind == "f":
        given = images
        for part in storage.chunks(images):
            finite = np.isfinite(given[part]).all(tuple(range(1, images.ndim)))
            if not finite.all() and (masked := intensity.nan_backgrounds(axes.channels_last(given[part]))).any():
                images = storage.copy(given) if images is given else images
                images[part][masked], finite = np.nan_to_num(given[part][masked]), finite | masked
            skipped |= {str(part.start + row): "NaN or infinite pixels" for row in np.flatnonzero(~finite)}
    ids = [str(row) for row in range(len(images))]
    return Dataset(images, ids, found.values, found.names, skipped=skipped, task=found.task)


def _targets(y: Any, task: str, count: int) -> Targets:
    found = from_array(y, task)
    if len(found.values) != count:
        raise EvaeError(f"There are {count:,} images but {len(found.values):,} labels. Use -1 for an unlabelled image.")
    return found


def as_dataset(images: Any, y: Any = None, task: str = "auto", groups: Any = None) -> Dataset:
    """What the Python interface takes: a `Dataset`, or an array that is sound throughout."""
    if not isinstance(images, Dataset):
        data = from_arrays(images, y, task)
        if data.skipped:
            raise EvaeError(f"NaN or infinite pixels in rows {some(data.skipped)}. Fill them in or drop those rows.")
    elif y is None and groups is None:
        return images
    else:
        data = images if y is None else replace(images.with_targets(_targets(y, task, len(images))), test=None)
        data = replace(data, reread=images.reread and partial(_given_again, images.reread, y, task, groups))
    if groups is None:
        return data
    if np.shape(groups) != (len(data),):
        raise EvaeError(f"There are {len(data):,} images, but the groups have shape {np.shape(groups)}.")
    names = np.array(
        ["" if str(each) in ("None", "nan", "<NA>") else str(each) for each in np.asarray(groups).tolist()]
    )
    return replace(data, groups=names)


def _given_again(reread: Callable[[Reading], Dataset], y: Any, task: str, groups: Any, reading: Reading) -> Dataset:
    return as_dataset(reread(reading), y, task, groups)
