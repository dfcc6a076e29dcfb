"""Many files decoded in parallel to one size and channel count."""

import multiprocessing
import os
import statistics
import sys
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from evae.config import SIZES
from evae.data import axes, formats
from evae.data.dataset import Reading
from evae.data.folders import Listing
from evae.data.formats.decoded import Decoded
from evae.errors import EvaeError

_SURVEYED = 200  # Files that decide the size and the channel count,
_SURVEYED_VALUES = 2**27  # or fewer, when they are large.
_COMFORTABLE_VALUES = 2**31  # A larger set is stored at a smaller size.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(slots=True)
class Item:
    """One file, or the files of one DICOM series."""

    id: str
    paths: list[str]
    patient: int = 0  # A number given out here, or 0 if unknown.


@dataclass
class Chunk:
    """The samples of some consecutive items. One that cannot be read is a single blank sample with a problem."""

    arrays: list[np.ndarray] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    time_series: list[str] = field(default_factory=list)
    read_in_part: list[str] = field(default_factory=list)


def in_parallel(function: Callable[[Any], Any], jobs: Sequence[Any]) -> Iterator[Any]:
    """Results in order, with only a few in memory at a time."""
    workers = min(len(jobs), len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, 16)
    if workers < 2:
        yield from map(function, jobs)
        return
    # Small files are bound by the interpreter's lock, so they need processes; only Linux can start those cheaply.
    forks = sys.platform == "linux" and not multiprocessing.current_process().daemon
    with (
        ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))
        if forks
        else ThreadPoolExecutor(workers) as pool
    ):
        waiting: deque[Any] = deque()
        for job in jobs:
            waiting.append(pool.submit(function, job))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def items_of(listing: Listing, *, join_series: bool) -> list[Item]:
    items = [Item(path, [path]) for path in sorted(listing.paths)]
    dicoms = [item for item in items if formats.format_of(item.id) == "dicom"]
    if not dicoms:
        return items
    paths = [str(listing.root / item.id) for item in dicoms]
    jobs = [paths[start : start + 100] for start in range(0, len(paths), 100)]
    patients: dict[bytes, int] = {}
    series = defaultdict(list)
    for item, identity in zip(dicoms, (each for part in in_parallel(_identify, jobs) for each in part), strict=True):
        if identity.patient:
            item.patient = patients.setdefault(identity.patient, len(patients) + 1)
        if identity.series and join_series:
            series[item.id.rpartition("/")[0], identity.series].append((identity.position, item))
    if len(patients) == 1:  # Anonymisers often give every file the same id.
        for item in dicoms:
            item.patient = 0
    stacks = {key: slices for key, slices in series.items() if len(slices) == len(dict(slices)) > 1}
    per_folder = Counter(folder for folder, _ in stacks)
    for (folder, _), slices in stacks.items():
        first, *others = (item for _, item in slices)
        first.id = folder if folder and per_folder[folder] == 1 else first.id
        for item in others:
            first.paths.append(item.paths.pop())
    return sorted((item for item in items if item.paths), key=lambda item: item.id)


def _identify(paths: list[str]) -> list[Any]:
    from evae.data.formats import dicom

    with warnings.catch_warnings(action="ignore"):
        return [dicom.identify(path) for path in paths]


def survey(root: str, items: list[Item], reading: Reading, size: int | None) -> tuple[tuple[int, ...], Any]:
    """The typical shape, (*space, channels), of a sample of the files, and their voxel spacing at that shape."""
    found, values, problem = [], 0, ""
    for position in np.random.default_rng(0).permutation(len(items)):
        with warnings.catch_warnings(action="ignore"):
            result = _decode(root, items[position])
        if isinstance(result, str):
            problem = f"{items[position].id}: {result}"
            continue
        space, samples = result.samples.shape[1:-1], result.samples
        channels = 1 if (samples == samples[..., :1]).all() else samples.shape[-1]
        found.append((space[-2:] if reading.slices else space, channels, result.spacing))
        values += samples.size
        if len(found) == _SURVEYED or values > _SURVEYED_VALUES:
            break
    if not found:
        raise EvaeError(f"None of the {len(items):,} images can be read. For example, {problem}.")
    dims = 3 if 2 * sum(len(space) == 3 for space, _, _ in found) > len(found) else 2
    typical = [each for each in found if len(each[0]) == dims]
    space = tuple(statistics.median_low(sides) for sides in zip(*(each[0] for each in typical), strict=True))
    channels, longest = max(each[1] for each in found), size or min(max(space), SIZES[1])
    while (
        not size
        and longest >= 128
        and len(items) * channels * np.prod(axes.fitted(space, longest)) > _COMFORTABLE_VALUES
    ):
        longest //= 2
    space = axes.fitted(space, longest)
    own_space, _, spacing = typical[0]
    spacing = tuple((np.array(spacing) * own_space / space).tolist()) if spacing and dims == 3 else None
    return (*space, channels), spacing


def decode_all(root: str, items: list[Item], shape: tuple[int, ...], total_bytes: int) -> Iterator[Chunk]:
    bytes_per_item = max(total_bytes // len(items), int(np.prod(shape)))
    step = min(max(1, 2**22 // bytes_per_item), 256)
    jobs = [[(item.id, item.paths) for item in items[start : start + step]] for start in range(0, len(items), step)]
    return in_parallel(partial(_decode_chunk, root, shape), jobs)


def _decode_chunk(root: str, shape: tuple[int, ...], job: list[tuple[str, list[str]]]) -> Chunk:
    chunk = Chunk()
    with warnings.catch_warnings(action="ignore"):  # They may quote a header, and a failure is reported anyway.
        for id, paths in job:
            result = _decode(root, Item(id, paths))
            samples = result if isinstance(result, str) else _conformed(result.samples, shape)
            if isinstance(samples, str):
                chunk.problems[id], samples = samples, np.zeros((1, *shape), np.uint8)
            elif isinstance(result, Decoded):
                chunk.time_series += [id] * result.is_time_series
                chunk.read_in_part += [id] * result.has_more
            chunk.arrays.append(samples)
            chunk.counts.append(len(samples))
    if all(array.dtype == chunk.arrays[0].dtype for array in chunk.arrays):
        chunk.arrays = [np.concatenate(chunk.arrays)]
    return chunk


def _decode(root: str, item: Item) -> Decoded | str:
    try:
        decoded = formats.decode([f"{root}/{path}" for path in item.paths])
    except UnidentifiedImageError:
        return "it is not an image, or it is damaged"
    except Exception as error:  # A damaged file can make a decoder raise anything.
        return str(error).partition("\n")[0].replace(f"{root}/", "").rstrip(".") or type(error).__name__
    if decoded.samples.dtype.kind == "f" and not np.isfinite(decoded.samples).all():
        return "NaN or infinite pixels"
    return decoded


def _conformed(samples: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | str:
    dtype = samples.dtype if samples.dtype.char in "BHh" else np.dtype(np.float32)
    if samples.shape[1:] != shape:
        space, channels = shape[:-1], shape[-1]
        if samples.ndim - 2 < len(space):
            return "it is a flat image among volumes"
        samples = samples.reshape(-1, *samples.shape[-len(shape) :])  # A volume among images gives its slices.
        if samples.shape[-1] not in (1, channels) and (samples.shape[-1], channels) != (3, 1):
            return f"it has {samples.shape[-1]} channels, where the others have {channels}"
        if samples.dtype == np.uint8 and len(space) == 2 and samples.shape[-1] in (1, 3):
            samples = np.stack([_resized_picture(sample, space) for sample in samples])
        samples = axes.resize(samples, space)
        if samples.shape[-1] > channels:
            samples = samples @ _LUMA[:, None]
        samples = np.broadcast_to(samples, (len(samples), *shape))
        if samples.dtype.kind == "f" and dtype.kind != "f":
            samples = samples.round()
    return samples.astype(dtype.newbyteorder("="), copy=False)


def _resized_picture(pixels: np.ndarray, space: tuple[int, ...]) -> np.ndarray:
    """The same filter as `axes.resize`, many times faster on large photographs."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    return np.asarray(image.resize((space[1], space[0]), Image.Resampling.BILINEAR)).reshape(*space, -1)
