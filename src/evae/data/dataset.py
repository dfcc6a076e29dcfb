"""What every reader returns."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from evae.data import axes, intensity, limits, storage
from evae.data.intensity import Units
from evae.errors import EvaeError, some

UNLABELLED = -1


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
    as_displayed: bool = True  # Whether DICOM's windows, padding and orientation apply, and no-data codes go.


@dataclass(frozen=True)
class Targets:
    values: np.ndarray  # One for each image; for classes, positions in `names`.
    known: np.ndarray
    names: list[Any]

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(np.bincount(self.values[self.known], minlength=len(self.names)).tolist())

    @property
    def strata(self) -> np.ndarray:
        """A number for each image, by which labels are dealt out evenly."""
        return self.values

    def without(self, rows: np.ndarray) -> "Targets":
        return replace(self, known=self.known & ~np.isin(np.arange(len(self.known)), rows))


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Images in their own intensity units, channels last, with one id and one label for each."""

    images: np.ndarray
    ids: list[str]
    labels: np.ndarray  # Positions in `classes`, or −1.
    classes: list[Any]
    groups: np.ndarray | None = None  # Text; empty where an image belongs to no group.
    splits: np.ndarray | None = None  # "train", "val" or "test"; empty until `splits.select`, where none is stated.
    withheld: np.ndarray = field(default_factory=lambda: np.empty(0, "<u8"))  # Digests of the other splits' images.
    burned_in: frozenset[str] = frozenset()  # Ids of the images whose pixels hold text, which must not be pictured.
    members: dict[str, list[str]] = field(default_factory=dict)  # Id → the files that are its channels.
    skipped: dict[str, str] = field(default_factory=dict)  # Id → why it could not be read.
    listed: list[str] | None = None  # `ids` and the skipped ones, in the input's order.
    notes: tuple[str, ...] = ()
    registered: bool = False
    mask: np.ndarray | None = None
    reading: Reading = field(default_factory=Reading)
    asked: Reading | None = None  # What `reading` was settled from.
    runs: np.ndarray | None = None  # Each volume's run, where its labels decided whether runs are standardised.
    reread: Callable[[Reading], "Dataset"] | None = None  # Only files can be read again at another size.

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        labelled = f"{int((self.labels >= 0).sum()):,} labelled in {len(self.classes)} classes"
        return f"<Dataset of {len(self):,} images of shape {self.images.shape[1:]}, {labelled}>"

    @property
    def targets(self) -> Targets:
        return Targets(self.labels, self.labels != UNLABELLED, self.classes)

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

    def take(self, rows: Any) -> "Dataset":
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
            reread=None,
        )

    @property
    def skipped_note(self) -> str:
        return f"Skipped {len(self.skipped):,} unreadable: {some(f'{id} ({why})' for id, why in self.skipped.items())}."

    def noting(self, *notes: str) -> "Dataset":
        return replace(self, notes=(*self.notes, *notes))

    def without_unused_classes(self) -> "Dataset":
        used = np.unique(self.labels[self.labels >= 0])
        labels = np.where(self.labels >= 0, np.searchsorted(used, self.labels), UNLABELLED)
        return replace(self, labels=labels, classes=[self.classes[position] for position in used])

    @cached_property
    def digests(self) -> np.ndarray:
        """One number per image, equal for identical images."""
        rows = (row for part in storage.chunks(self.images) for row in np.ascontiguousarray(self.images[part]))
        return np.frombuffer(b"".join(hashlib.sha256(row).digest()[:8] for row in rows), "<u8")


def from_arrays(images: Any, y: Any = None) -> Dataset:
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
    labels, classes = encode_labels(np.full(len(images), UNLABELLED) if y is None else y)
    if len(labels) != len(images):
        raise EvaeError(f"There are {len(images):,} images but {len(labels):,} labels. Use -1 for an unlabelled image.")
    skipped: dict[str, str] = {}
    if images.dtype.kind == "f":
        given = images
        for part in storage.chunks(images):
            finite = np.isfinite(given[part]).all(tuple(range(1, images.ndim)))
            if not finite.all() and (masked := intensity.nan_backgrounds(axes.channels_last(given[part]))).any():
                images = storage.copy(given) if images is given else images
                images[part][masked], finite = np.nan_to_num(given[part][masked]), finite | masked
            skipped |= {str(part.start + row): "NaN or infinite pixels" for row in np.flatnonzero(~finite)}
    return Dataset(images, [str(row) for row in range(len(images))], labels, classes, skipped=skipped)


def as_dataset(images: Any, y: Any = None) -> Dataset:
    """What the Python interface takes: a `Dataset`, or an array that is sound throughout."""
    if not isinstance(images, Dataset):
        data = from_arrays(images, y)
        if data.skipped:
            raise EvaeError(f"NaN or infinite pixels in rows {some(data.skipped)}. Fill them in or drop those rows.")
        return data
    if y is None:
        return images
    relabelled = from_arrays(images.images, y)
    reread = images.reread and partial(_with_labels, images.reread, y)
    return replace(images, labels=relabelled.labels, classes=relabelled.classes, reread=reread)


def _with_labels(reread: Callable[[Reading], Dataset], y: Any, reading: Reading) -> Dataset:
    return as_dataset(reread(reading), y)


def encode_labels(y: Any) -> tuple[np.ndarray, list[Any]]:
    """Positions and sorted classes. −1, None, NaN and empty text mean unlabelled."""
    y = np.asarray(y)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != 1:
        raise EvaeError(f"Labels have shape {y.shape}, but there must be one class for each image, not one-hot rows.")
    values = [value.decode() if isinstance(value, bytes) else value for value in y.tolist()]
    found = [value for value in set(values) if not _is_missing(value)]
    if any(isinstance(value, float) and not value.is_integer() for value in found):
        raise EvaeError("Labels must be classes, but some are fractions. evae does not do regression.")
    if len({isinstance(value, str) for value in found}) > 1:
        raise EvaeError("Labels mix text and numbers. Use one kind, with -1 for an unlabelled image.")
    classes = sorted(int(value) if isinstance(value, float | np.integer) else value for value in found)
    return positions(values, classes), classes


def positions(values: Sequence[Any], classes: Sequence[Any]) -> np.ndarray:
    limits.check(len(classes), limits.CLASSES, "The number of classes")
    position = {name: index for index, name in enumerate(classes)}
    return np.array([position.get(value, UNLABELLED) for value in values], np.int64)


def _is_missing(value: Any) -> bool:
    # NumPy turns the −1 and NaN of a list of names into text; pandas has a missing value of its own.
    return value is None or str(value) in ("-1", "-1.0", "nan", "", "<NA>")
