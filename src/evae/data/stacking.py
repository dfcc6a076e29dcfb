"""Decoded files gathered into one array, which a large set keeps in a memory-mapped cache."""

import dataclasses
import hashlib
import importlib.util
import io
import itertools
import json
import math
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from filelock import FileLock

from evae import __version__, progress
from evae.data import decoding, limits, storage
from evae.data.dataset import Reading
from evae.data.folders import Listing

_CACHED_FROM_FILES = 500
_CACHED_FROM_BYTES = 2**24
_OPTIONAL_DECODERS = ("libjpeg", "openjpeg", "gdcm", "jpeg_ls")  # Installing one makes skipped DICOM files readable.
_CACHE_BYTES = 2**35  # Past this, the sets that were read longest ago are dropped.


@dataclass
class Index:
    """What is known of the rows of a stack. Items are files or series, and each gave one or more rows."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None
    dtype: str = "uint8"
    ids: list[str] = dataclasses.field(default_factory=list)
    homes: list[tuple[str, int]] = dataclasses.field(default_factory=list)  # Runs of items in one folder.
    counts: dict[str, int] = dataclasses.field(default_factory=dict)  # Of the items that gave several rows.
    patients: dict[str, int] = dataclasses.field(default_factory=dict)
    time_series: list[str] = dataclasses.field(default_factory=list)
    read_in_part: list[str] = dataclasses.field(default_factory=list)
    problems: dict[str, str] = dataclasses.field(default_factory=dict)
    white: float | None = None  # What the 255 of 8-bit pictures became, among deeper ones.


def load(listing: Listing, reading: Reading, size: int | None) -> tuple[np.ndarray, Index]:
    """The array is (N, *space, channels)."""
    if len(listing.paths) < _CACHED_FROM_FILES and listing.total_bytes < _CACHED_FROM_BYTES:
        buffer = io.BytesIO()
        index = _write(buffer, listing, reading, size)
        return np.frombuffer(buffer.getbuffer(), index.dtype).reshape(-1, *index.shape), index
    folder = storage.cache_folder("decoded")
    place = _digest(listing.root.resolve(), listing.paths[0] if len(listing.paths) == 1 else "", reading, size)
    decoders = [name for name in _OPTIONAL_DECODERS if importlib.util.find_spec(name)]
    state = _digest(__version__, decoders, listing.stamp, len(listing.paths))
    path = folder / f"{place}-{state}"
    with FileLock(storage.cache_folder("locks") / place):  # Of several processes, one decodes and the others wait.
        if not path.exists():
            _evict(folder, place)
            with tempfile.TemporaryDirectory(dir=folder, prefix=f"{place}-") as staging:
                with Path(staging, "stack").open("w+b") as file:
                    header = json.dumps(vars(_write(file, listing, reading, size))).encode()
                    file.write(header + len(header).to_bytes(8))
                    file.flush()
                    os.fsync(file.fileno())
                Path(staging, "stack").replace(path)
        path.touch()
        content = np.memmap(path, np.uint8, "r")
    end = len(content) - 8 - int.from_bytes(content[-8:])
    index = Index(**json.loads(content[end:-8].tobytes()))
    return content[:end].view(index.dtype).reshape(-1, *index.shape), index


def _digest(*values: object) -> str:
    return hashlib.sha256(os.fsencode("\0".join(map(str, values)))).hexdigest()[:20]


def _evict(folder: Path, place: str) -> None:
    for path in folder.glob(f"{place}-*/"):  # What a killed process left half written.
        shutil.rmtree(path, ignore_errors=True)
    entries = sorted((path for path in folder.iterdir() if path.is_file()), key=lambda path: -path.stat().st_mtime)
    total = 0
    for path in entries:
        total += path.stat().st_size
        if path.name.startswith(place) or total > _CACHE_BYTES:
            path.unlink(missing_ok=True)


def _write(file: IO[bytes], listing: Listing, reading: Reading, size: int | None) -> Index:
    root = str(listing.root)
    wants_images = reading.slices or (reading.shape is not None and len(reading.shape) == 3)
    items = decoding.items_of(listing, join_series=not wants_images)
    index = Index(reading.shape, None) if reading.shape else Index(*decoding.survey(root, items, reading, size))
    limits.check(len(items) * math.prod(index.shape), limits.UNPACKED_BYTES, "The decoded size in bytes")
    index.ids = [item.id for item in items]
    index.patients = {item.id: item.patient for item in items if item.patient}
    homes = itertools.groupby(item.paths[0].rpartition("/")[0] for item in items)
    index.homes = [(home, len(list(run))) for home, run in homes]
    blocks: list[tuple[np.dtype, int]] = []
    counts: list[int] = []
    highest = 0.0  # Of the images with more than 8 bits.
    with progress.bar("Reading") as show:
        for chunk in decoding.decode_all(root, items, index.shape, listing.total_bytes):
            for array in chunk.arrays:
                file.write(array.tobytes())
                blocks.append((array.dtype, array.size))
                highest = highest if array.dtype == np.uint8 else max(highest, float(array.max()))
            limits.check(file.tell(), limits.UNPACKED_BYTES, "The decoded size in bytes")
            counts += chunk.counts
            index.problems |= chunk.problems
            index.time_series += chunk.time_series
            index.read_in_part += chunk.read_in_part
            show(len(counts) / len(items))
    index.counts = {item.id: count for item, count in zip(items, counts, strict=True) if count > 1}
    dtypes = {dtype for dtype, _ in blocks}
    index.dtype = "float32" if len(dtypes - {np.dtype(np.uint8)}) > 1 else np.result_type(*dtypes).name
    if len(dtypes) > 1:
        white = 1 if highest <= 1 and index.dtype == "float32" else 2 ** max(8, int(highest).bit_length()) - 1
        _widen(file, blocks, np.dtype(index.dtype), white)
        shallow = sum(size for dtype, size in blocks if dtype == np.uint8) // math.prod(index.shape)
        index.white = white if shallow > len(index.problems) else None
    return index


def _widen(file: IO[bytes], blocks: list[tuple[np.dtype, int]], dtype: np.dtype, white: int) -> None:
    """Rewrites blocks of several types as one, in place and so from the back. 8-bit white becomes `white`."""
    source, target = file.tell(), sum(size for _, size in blocks) * dtype.itemsize
    for old, size in reversed(blocks):
        source, target = source - size * old.itemsize, target - size * dtype.itemsize
        file.seek(source)
        values = np.frombuffer(file.read(size * old.itemsize), old)
        if old == np.uint8:
            values = values * (white / 255) + (0 if dtype.kind == "f" else 0.5)
        file.seek(target)
        file.write(values.astype(dtype).tobytes())
    file.seek(0, os.SEEK_END)
