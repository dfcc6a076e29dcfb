"""Files that hold a whole data set: `.npy`, `.npz`, IDX and CIFAR-10's binary batches. None is unpickled."""

import gzip
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from evae.data import axes, limits, storage
from evae.data.conversion import as_task, is_one_hot
from evae.data.dataset import Dataset, from_arrays
from evae.data.targets import UNLABELLED, Targets, from_array
from evae.errors import EvaeError, some

Parts = dict[str, tuple[np.ndarray, np.ndarray | None]]  # Split → images and labels.

_NPZ_KEYS = [
    *((split, f"{split}_images", f"{split}_labels") for split in ("train", "val", "test")),
    *((split, f"x_{split}", f"y_{split}") for split in ("train", "val", "test")),
    ("train", "images", "labels"),
    ("train", "x", "y"),
    ("train", "arr_0", "arr_1"),
]
_IDX_IMAGES = re.compile(r"(.*)images([-.])idx[34](-\w+)(\.gz)?")
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CIFAR_BATCH = re.compile(r"data_batch_\d\.bin|test_batch\.bin")
_CIFAR_RECORD = 1 + 3 * 32 * 32
_BEST_COMPRESSION = 1032  # Deflate cannot do better, so a header that claims more is false.


def read_packed(path: Path, task: str) -> Dataset | None:
    """None if `path` is not one of these formats."""
    if path.suffix.lower() == ".npy":
        with _reading(path):
            return assemble({"train": (np.lib.format.open_memmap(path, "r"), None)})
    if path.suffix.lower() == ".npz":
        with _reading(path):
            return assemble(_npz(path), task)
    if (path / "cifar-10-batches-bin").is_dir():
        path = path / "cifar-10-batches-bin"
    files = [path] if path.is_file() else sorted([*path.glob("*idx[34]-*"), *path.glob("*batch*.bin")])
    files = [file for file in files if not file.name.startswith(".") and file.is_file()]
    if batches := [file for file in files if _CIFAR_BATCH.fullmatch(file.name)]:
        return _cifar(batches)
    if idx := [file for file in files if _IDX_IMAGES.fullmatch(file.name)]:
        return assemble(_idx_parts(idx))
    return None


def assemble(parts: Parts, task: str = "auto") -> Dataset:
    """One data set, in which each split numbers its rows from 0."""
    sets = [from_arrays(images) for images, _ in parts.values()]
    if len({data.images.shape[1:] for data in sets}) > 1:
        raise EvaeError(f"The splits' images differ in shape: {some(data.images.shape[1:] for data in sets)}.")
    targets = _targets(parts, task)
    images = storage.concatenate([data.images for data in sets])
    if axes.channel_axis(images.shape) == 1:
        images = axes.channels_last(images)
    if len(sets) == 1:
        split = next(iter(parts))
        return replace(
            sets[0], images=images, splits=None if split == "train" else np.full(len(images), split)
        ).with_targets(targets)
    return Dataset(
        images,
        [f"{split}/{id}" for split, data in zip(parts, sets, strict=True) for id in data.ids],
        targets.values,
        targets.names,
        task=targets.task,
        splits=np.repeat(list(parts), [len(data) for data in sets]),
        skipped={
            f"{split}/{id}": why for split, data in zip(parts, sets, strict=True) for id, why in data.skipped.items()
        },
    )


def _targets(parts: Parts, task: str) -> Targets:
    """Fractions are numbers to predict, and one-hot rows are classes."""
    given = [labels for _, labels in parts.values() if labels is not None]
    for images, labels in parts.values():
        if labels is not None and labels.shape[:1] != images.shape[:1]:
            raise EvaeError(
                f"There are {len(images):,} images but {labels.size:,} labels. Use -1 for an unlabelled image."
            )
    given = [each.reshape(len(each), -1) for each in given]
    if task == "auto" and any(each.dtype.kind == "f" and (each % 1 > 0).any() for each in given):
        task = "regression"
    blank, width = np.nan if task == "regression" else UNLABELLED, given[0].shape[1] if given else 1
    rows = [np.full((len(x), width), blank) if y is None else given.pop(0) for x, y in parts.values()]
    targets = from_array(np.concatenate(rows), task)
    one_hot = task == "auto" and targets.task == "multilabel" and is_one_hot(targets)
    return as_task(targets, "multiclass") if one_hot else targets


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, struct.error, zlib.error, zipfile.BadZipFile, gzip.BadGzipFile) as error:
        raise EvaeError(f"Cannot read {path}: {error}") from error


def _array(stream: IO[bytes] | gzip.GzipFile, shape: tuple[int, ...], dtype: np.dtype, most_bytes: int) -> np.ndarray:
    """The rest of a stream, read piece by piece so that it may be larger than memory."""
    if dtype.hasobject:
        raise EvaeError("it holds pickled objects, which evae never loads. Save plain arrays of numbers or text.")
    size = math.prod(shape) * dtype.itemsize
    limits.check(size, limits.UNPACKED_BYTES, "its unpacked size in bytes")
    if size > most_bytes:
        raise EvaeError(f"it is cut short or damaged: its header claims {size:,} bytes.")
    array = storage.scratch((math.prod(shape),), dtype.newbyteorder("="))
    for part in storage.chunks(array):
        content = stream.read(array[part].nbytes)
        if len(content) < array[part].nbytes:
            raise EvaeError("it is cut short. Copy or download it again.")
        array[part] = np.frombuffer(content, dtype)
    if stream.read(1):  # Reaching the end also verifies a compressed stream's checksum.
        raise EvaeError("it is longer than its header says.")
    return array.reshape(shape)


def _npz(path: Path) -> Parts:
    with zipfile.ZipFile(path) as archive:
        members = {info.filename.lower().removesuffix(".npy"): info for info in archive.infolist()}

        def member(key: str) -> np.ndarray:
            with archive.open(members[key]) as stream:
                old = np.lib.format.read_magic(stream) == (1, 0)
                header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
                shape, fortran, dtype = header(stream)
                most = min(members[key].file_size, path.stat().st_size * _BEST_COMPRESSION)
                array = _array(stream, shape[::-1] if fortran else shape, dtype, most)
                return array.T if fortran else array

        parts: Parts = {}
        for split, images, labels in _NPZ_KEYS:
            if images in members and split not in parts:
                parts[split] = member(images), member(labels) if labels in members else None
        if not parts:
            raise EvaeError(f"it has the keys {some(members)}. Name the arrays 'images' and 'labels'.")
        return parts


def read_idx(path: Path) -> np.ndarray:
    zipped = path.suffix == ".gz"
    with _reading(path), gzip.open(path) if zipped else path.open("rb") as stream:
        zeros, kind, dims = struct.unpack(">HBB", stream.read(4))
        if zeros or kind not in _IDX_TYPES:
            raise EvaeError("it is not an IDX file.")
        shape = struct.unpack(f">{dims}I", stream.read(4 * dims))
        return _array(stream, shape, np.dtype(_IDX_TYPES[kind]), path.stat().st_size * _BEST_COMPRESSION**zipped)


def _idx_parts(files: list[Path]) -> Parts:
    found: dict[str, Path] = {}
    for file in files:
        split = "test" if len(files) > 1 and re.search("t10k|test", file.name) else "train"
        if found.setdefault(split, file).name != file.name.removesuffix(".gz") and found[split] != file:
            raise EvaeError(f"Both {found[split].name} and {file.name} could be the {split} images. Name one file.")
    parts: Parts = {}
    for split, file in sorted(found.items(), reverse=True):
        name = _IDX_IMAGES.sub(r"\1labels\2idx1\3", file.name)
        labels = [path for path in (file.with_name(name), file.with_name(name + ".gz")) if path.exists()]
        parts[split] = read_idx(file), read_idx(labels[0]) if labels else None
    return parts


def _cifar(files: list[Path]) -> Dataset:
    records: dict[str, list[np.ndarray]] = {}
    for file in files:
        size = file.stat().st_size
        limits.check(size, limits.UNPACKED_BYTES, f"The size of {file} in bytes")
        if not size or size % _CIFAR_RECORD:
            raise EvaeError(f"Cannot read {file}: it is cut short. Copy or download it again.")
        split = "test" if len(files) > 1 and file.name.startswith("test") else "train"
        records.setdefault(split, []).append(np.memmap(file, np.uint8, "r").reshape(-1, _CIFAR_RECORD))
    parts: Parts = {}
    for split, batches in records.items():
        images = [batch[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1) for batch in batches]
        parts[split] = storage.concatenate(images), np.concatenate([batch[:, 0] for batch in batches])
    data = assemble(parts)
    meta = files[0].with_name("batches.meta.txt")
    if not meta.exists():
        return data
    names = meta.read_text(errors="replace").split()
    if max(data.classes) >= len(names):
        raise EvaeError(f"A batch holds the label {max(data.classes)}, but {meta} names only {len(names)} classes.")
    return replace(data, classes=[names[number] for number in data.classes])
