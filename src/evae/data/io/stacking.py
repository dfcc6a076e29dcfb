"""Decoded files gathered into one array, which a large set keeps in a memory-mapped cache."""

import errno
import hashlib
import io
import json
import math
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import msgspec
import numpy as np
from filelock import FileLock

from evae import __version__, progress
from evae.data import limits, storage
from evae.data.dataset import Reading
from evae.data.io import contrasts, decoding, masks, series, survey
from evae.data.io.items import Item
from evae.data.io.listing import Listing

_CACHED_FROM_FILES = 500
_CACHED_FROM_BYTES = 2**24
_CACHE_BYTES = 2**35  # Past this, the sets that were read longest ago are dropped.


@dataclass
class Index:
    """What is known of the rows of a stack. Items are files, series or subjects, and each gave one or more rows."""

    reading: Reading
    ids: list[str]
    notes: list[str]
    patients: dict[str, int]
    series: dict[str, int]
    members: dict[str, list[str]]
    burned_in: list[str]
    counts: dict[str, int] = field(default_factory=dict)  # Of the items that gave several rows.
    problems: dict[str, str] = field(default_factory=dict)
    remarks: dict[str, list[str]] = field(default_factory=dict)
    slice_files: dict[str, list[str]] = field(default_factory=dict)

    def array(self, content: np.ndarray) -> np.ndarray:
        """(N, *space, channels), from its bytes."""
        assert self.reading.shape and self.reading.units
        rows = len(self.ids) + sum(self.counts.values()) - len(self.counts)
        return content.view(np.dtype(self.reading.units.dtype)).reshape(rows, *self.reading.shape)


def load(listing: Listing, reading: Reading, size: int | None) -> tuple[np.ndarray, Index]:
    if len(listing.paths) < _CACHED_FROM_FILES and listing.total_bytes < _CACHED_FROM_BYTES:
        buffer = io.BytesIO()
        index = _write(buffer, listing, reading, size)
        return index.array(np.frombuffer(buffer.getbuffer(), np.uint8)), index
    if (folder := storage.cache_folder("decoded")) and (locks := storage.cache_folder("locks")):
        try:
            return _cached(folder, locks, listing, reading, size)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EPERM, errno.EROFS):
                raise
    progress.log.warning("The cache cannot be written to, so the files are decoded anew. Set EVAE_CACHE to keep them.")
    with tempfile.TemporaryFile() as file:
        index = _write(file, listing, reading, size)
        file.flush()
        return index.array(np.memmap(file, np.uint8, "r")), index


def _cached(
    folder: Path, locks: Path, listing: Listing, reading: Reading, size: int | None
) -> tuple[np.ndarray, Index]:
    single = listing.paths[0] if len(listing.paths) == 1 else ""
    place = _digest(listing.root.resolve(), single, listing.match, reading, size)
    path = folder / f"{place}-{_digest(__version__, listing.stamp, len(listing.paths))}"
    with FileLock(locks / place):  # Of several processes, one decodes and the others wait.
        with suppress(FileNotFoundError, ValueError, TypeError):  # A file that is cut short is made again.
            return _opened(path)
        _evict(folder, place)
        with tempfile.TemporaryDirectory(dir=folder, prefix=f"{place}-") as staging:
            with Path(staging, "stack").open("w+b") as file:
                header = json.dumps(msgspec.to_builtins(_write(file, listing, reading, size))).encode()
                file.write(header + len(header).to_bytes(8))
                file.flush()
                os.fsync(file.fileno())
            Path(staging, "stack").replace(path)
        return _opened(path)


def _opened(path: Path) -> tuple[np.ndarray, Index]:
    with path.open("rb") as file:
        end = path.stat().st_size - 8
        file.seek(max(0, end))
        length = int.from_bytes(file.read())
        if length >= end:
            raise ValueError("cut short")
        file.seek(end - length)
        index = msgspec.convert(json.loads(file.read(length)), Index)  # Only `json` takes every file name.
    os.utime(path)
    return index.array(np.memmap(path, np.uint8, "r", shape=(end - length,))), index


def _digest(*values: object) -> str:
    return hashlib.sha256(os.fsencode("\0".join(map(str, values)))).hexdigest()[:20]


def _evict(folder: Path, place: str) -> None:
    for path in folder.glob(f"{place}-*/"):  # What a killed process left half written.
        shutil.rmtree(path, ignore_errors=True)
    entries = sorted((path for path in folder.iterdir() if path.is_file()), key=lambda path: -path.stat().st_mtime)
    total = 0
    for path in entries:
        with suppress(OSError):  # Windows keeps a file that is still mapped, which then goes another time.
            total += path.stat().st_size
            if path.name.startswith(place) or total > _CACHE_BYTES:
                path.unlink()


def _write(file: IO[bytes], listing: Listing, reading: Reading, size: int | None) -> Index:
    root, items = str(listing.root), [Item(path, [path]) for path in sorted(listing.paths)]
    volumes = False if reading.slices else None if reading.shape is None else len(reading.shape) == 4
    items, notes = series.gather(root, items, volumes=volumes)
    items, more = masks.without_masks(root, items)
    items, found = contrasts.gather(root, items, reading.contrasts)
    reading = survey.settled(root, items, replace(reading, contrasts=found), size)
    limits.check(len(items) * math.prod(reading.shape or ()), limits.UNPACKED_BYTES, "The decoded size in bytes")
    index = Index(
        reading,
        [item.id for item in items],
        notes + more,
        {item.id: item.patient for item in items if item.patient},
        {item.id: item.series for item in items if item.series},
        {item.id: [each.id for each in item.channels] for item in items if item.channels},
        [item.id for item in items if item.burned_in],
        slice_files={item.id: item.paths for item in items if item.paths[1:]},
    )
    counts: list[int] = []
    with progress.bar("Reading") as show:
        for chunk in decoding.decode_all(root, items, reading, listing.total_bytes):
            file.write(chunk.samples.tobytes())
            limits.check(file.tell(), limits.UNPACKED_BYTES, "The decoded size in bytes")
            counts += chunk.counts
            index.problems |= chunk.problems
            for remark, ids in chunk.remarks.items():
                index.remarks.setdefault(remark, []).extend(ids)
            show(len(counts) / len(items))
    index.counts = {item.id: count for item, count in zip(items, counts, strict=True) if count > 1}
    return index
