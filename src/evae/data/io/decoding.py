"""Many files decoded in parallel, each converted to the set's shape and units without regard to the others."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from PIL import Image

from evae.data import axes
from evae.data.dataset import Reading
from evae.data.io import items as decoder
from evae.data.io.formats.decoded import Decoded
from evae.data.io.items import Item
from evae.data.io.parallel import in_parallel
from evae.errors import EvaeError

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_UNNOTICED_STRETCH = 1.05


@dataclass
class Chunk:
    """The samples of some consecutive items. One that cannot be read is a single blank sample with a problem."""

    samples: np.ndarray
    counts: list[int]
    problems: dict[str, str]
    remarks: dict[str, list[str]] = field(default_factory=dict)  # Ids that are "generated", "rescaled" and so on.


def decode_all(root: str, items: list[Item], reading: Reading, total_bytes: int) -> Iterator[Chunk]:
    bytes_per_item = max(total_bytes // len(items), math.prod(reading.shape or ()))
    step = min(max(1, 2**22 // bytes_per_item), 256)
    # A plain file travels to the workers as its name, which pickles several times faster than its item.
    jobs = [item.id if item.paths == [item.id] else item for item in items]
    return in_parallel(partial(_decode_chunk, root, reading), [jobs[n : n + step] for n in range(0, len(jobs), step)])


def _decode_chunk(root: str, reading: Reading, job: list[Item | str]) -> Chunk:
    assert reading.shape and reading.units
    arrays, problems, remarks = [], {}, defaultdict(list)
    # At twice the final size, a JPEG's own cheap reduction leaves no trace that matters.
    enough = 2 * max(reading.shape[:-1]) if reading.as_displayed else None
    with warnings.catch_warnings(action="ignore"):  # They may quote a header, and a failure is reported anyway.
        for each in job:
            item = Item(each, [each]) if isinstance(each, str) else each
            try:
                decoded = decoder.decode(root, item, reading.as_displayed, enough)
                if isinstance(decoded, str):
                    raise EvaeError(decoded)
                if decoded.generated:
                    remarks["generated"].append(item.id)
                samples, rescaled = _conformed(decoded, reading)
            except EvaeError as error:
                problems[item.id], samples = str(error), np.zeros((1, *reading.shape), reading.units.dtype)
            else:
                timed = decoded.is_time_series and len(samples) > 1 and reading.shape[-1] == 1
                for remark, applies in (
                    ("time series", timed),
                    ("read in part", decoded.has_more),
                    ("rescaled", rescaled),
                ):
                    if applies:
                        remarks[remark].append(item.id)
            arrays.append(samples)
    return Chunk(np.concatenate(arrays), [len(each) for each in arrays], problems, dict(remarks))


def _conformed(decoded: Decoded, reading: Reading) -> tuple[np.ndarray, bool]:
    """Also says whether the intensities were rescaled."""
    assert reading.shape and reading.units
    samples, rescaled = decoded.samples, False
    if samples.shape[1:] != reading.shape:
        samples = _with_channels(decoded, reading.shape)
        if samples.shape[1:-1] != reading.shape[:-1]:
            samples = _resized(samples, decoded.spacing, reading)
    if not (decoded.white == 255 == reading.units.high and reading.units.full_scale):
        samples, rescaled = reading.units.convert(samples, decoded.white)
    if samples.shape[-1] > reading.shape[-1]:
        samples = samples @ _LUMA[:, None]
    if samples.dtype != reading.units.dtype:
        dtype: np.dtype = np.dtype(reading.units.dtype)
        if dtype.kind != "f":
            samples = samples.astype(np.float32).round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        samples = samples.astype(dtype)
    if samples.shape[-1] < reading.shape[-1]:
        samples = samples.repeat(reading.shape[-1], -1)
    return samples, rescaled


def _with_channels(decoded: Decoded, shape: tuple[int, ...]) -> np.ndarray:
    """With as many axes as `shape` and its channels, but for grey against colour."""
    channels = shape[-1]
    samples = decoded.samples if decoded.samples.shape[-1] == channels else decoded.flattened()
    if decoded.is_time_series and len(samples) == channels:
        samples = samples.swapaxes(0, -1)
    if samples.ndim - 1 < len(shape):
        if not (channels == 1 < samples.shape[-1] == shape[0]):
            raise EvaeError("it is a flat image among volumes")
        samples = np.moveaxis(samples, -1, 1)[..., None]  # A stack of few pages.
    if samples.shape[-1] != channels and {samples.shape[-1], channels} != {1, 3}:
        raise EvaeError(f"it has {samples.shape[-1]} channels, where the others have {channels}")
    return samples.reshape(-1, *samples.shape[-len(shape) :])  # A volume among images gives its slices.


def _resized(samples: np.ndarray, spacing: tuple[float, ...] | None, reading: Reading) -> np.ndarray:
    """In proportion, in millimetres where those are known, and padded with the colour of its own border."""
    assert reading.shape
    space = inner = reading.shape[:-1]
    ratios = np.divide(samples.shape[1:-1], space)
    if reading.letterbox and ratios.max() > _UNNOTICED_STRETCH * ratios.min():
        if spacing and reading.spacing:
            ratios *= np.divide(spacing, reading.spacing)
        if ratios.max() > _UNNOTICED_STRETCH * ratios.min():
            inner = tuple(max(1, round(side * ratio / ratios.max())) for side, ratio in zip(space, ratios, strict=True))
    if samples.dtype == np.uint8 and len(space) == 2 and samples.shape[-1] in (1, 3):
        samples = np.stack([_resized_picture(sample, inner) for sample in samples])
    samples = axes.resize(samples, inner)
    if inner == space:
        return samples
    interior = np.zeros(inner, bool)
    interior[(slice(1, -1),) * len(inner)] = True
    border = np.sort(samples[:, ~interior], 1)
    padded = np.empty((len(samples), *space, samples.shape[-1]), samples.dtype)
    median = border[:, border.shape[1] // 2]
    padded[...] = np.expand_dims(median, tuple(range(1, samples.ndim - 1)))
    padded[:, *(slice((a - b) // 2, (a + b) // 2) for a, b in zip(space, inner, strict=True))] = samples
    return padded


def _resized_picture(pixels: np.ndarray, space: tuple[int, ...]) -> np.ndarray:
    """The same filter as `axes.resize`, many times faster on large photographs."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    return np.asarray(image.resize((space[1], space[0]), Image.Resampling.BILINEAR)).reshape(*space, -1)
