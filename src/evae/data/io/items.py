"""The files that make up one image, and their decoding."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from PIL import UnidentifiedImageError

from evae.data import intensity
from evae.data.io import formats
from evae.data.io.formats.decoded import Decoded


@dataclass(slots=True)
class Item:
    """One file, the slices of one DICOM series, or the items that are one subject's contrasts."""

    id: str
    paths: list[str]
    patient: int = 0  # Numbers given out while reading, or 0 if unknown.
    series: int = 0
    modality: str = ""
    burned_in: bool = False
    channels: tuple[Item, ...] = ()
    problem: str = ""  # Why it cannot be read, if that is known in advance.

    @property
    def folder(self) -> str:
        return self.id.rpartition("/")[0]


def decode(root: str, item: Item, as_displayed: bool = True, enough: int | None = None) -> Decoded | str:
    """Or why that fails."""
    if item.problem:
        return item.problem
    if item.channels:
        return _as_channels(item, [decode(root, each, as_displayed) for each in item.channels])
    try:
        decoded = formats.decode([f"{root}/{path}" for path in item.paths], as_displayed, enough)
    except UnidentifiedImageError:
        return "it is not an image, or it is damaged"
    except Exception as error:  # A damaged file can make a decoder raise anything.
        return str(error).partition("\n")[0].replace(f"{root}/", "").rstrip(".") or type(error).__name__
    samples = decoded.samples
    if samples.dtype.kind == "f" and not np.isfinite(samples).all():
        if not intensity.nan_backgrounds(samples).all():
            return "NaN or infinite pixels"
        decoded.samples = samples = np.nan_to_num(samples)
    if as_displayed and decoded.white is None:
        low, high = intensity.extremes(samples[None])[:, 0]
        if low > samples.min() or high < samples.max():
            decoded.samples = samples.clip(*np.array([low, high], samples.dtype))
    return decoded


def decode_quietly(root: str, item: Item) -> Decoded | str:
    with warnings.catch_warnings(action="ignore"):  # They may quote a header, and a failure is reported anyway.
        return decode(root, item)


def _as_channels(item: Item, parts: list[Decoded | str]) -> Decoded | str:
    found = []
    for each, part in zip(item.channels, parts, strict=True):
        if isinstance(part, str):
            return f"{each.id}: {part}"
        found.append(part)
    if len({part.samples.shape[:-1] for part in found}) > 1:
        return "its contrasts differ in shape"
    # A stain that was saved in its own colour counts by its brightest channel.
    samples = np.concatenate([part.flattened().max(-1, keepdims=True) for part in found], -1)
    return replace(found[0], samples=samples, opacity=None)
