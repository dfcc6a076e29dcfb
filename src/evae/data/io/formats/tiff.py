"""TIFF, with every channel and bit."""

import math
from dataclasses import replace

import numpy as np
import tifffile

from evae import marks
from evae.data import limits
from evae.data.axes import MOST_CHANNELS
from evae.data.io.formats import pictures
from evae.data.io.formats.decoded import Decoded
from evae.errors import EvaeError

_CHANNEL_PAGES = 4  # A longer stack with no word on its axes is a volume.
_FOR_PILLOW = (tifffile.PHOTOMETRIC.SEPARATED, tifffile.PHOTOMETRIC.CIELAB, tifffile.PHOTOMETRIC.YCBCR)


def decode(path: str) -> Decoded:
    with tifffile.TiffFile(path) as file:
        series, page = file.series[0], file.pages.first
        has_more = any(not other.keyframe.is_reduced for other in file.series[1:])
        if page.photometric in _FOR_PILLOW and series.dtype == np.uint8 and series.ndim == 3:
            return replace(pictures.decode(path), has_more=has_more)
        limits.check(page.imagelength * page.imagewidth, limits.PIXELS, "The number of pixels")
        limits.check(math.prod(series.shape), limits.VOXELS, "The number of voxels")
        pixels, axes = series.asarray(), series.axes
        orientation = page.tags.valueof("Orientation", 1)
        colormap = page.colormap if page.photometric == tifffile.PHOTOMETRIC.PALETTE else None
        generated = marks.is_mark(page.software)
    if axes == "QYX" and pixels.shape[2] <= MOST_CHANNELS < min(pixels.shape[:2]):
        axes = "YXS"  # An array with its channels last, saved with no word on its axes.
    elif axes in ("QYX", "IYX") and len(pixels) <= _CHANNEL_PAGES and colormap is None:
        axes = "CYX"
    channel = max(axes.find("S"), axes.find("C"))
    pixels = pixels[..., None] if channel < 0 else np.moveaxis(pixels, channel, -1)
    if pixels.ndim > 4 or pixels.shape[-1] > MOST_CHANNELS:
        raise EvaeError(
            f"its axes are {axes} {series.shape}: save one image or stack per file, with up to {MOST_CHANNELS} channels"
        )
    white = 2**page.bitspersample - 1 if pixels.dtype.kind in "ub" else 1
    if colormap is not None:
        colours = (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8).T
        pixels, white = np.concatenate([colours[pixels[..., 0].astype(np.intp)], pixels[..., 1:]], -1), 255
    elif white < 255 and pixels.dtype.kind in "ub":
        pixels, white = pixels * np.uint8(255 // white), 255
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        pixels = white - pixels
    alpha = len(page.extrasamples) == 1 and page.extrasamples[0] != tifffile.EXTRASAMPLE.UNSPECIFIED
    pixels = _upright(pixels, int(orientation))[None]
    return Decoded(pixels, has_more=has_more, generated=generated, opacity=white if alpha else None)


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation > 4:
        pixels = pixels.swapaxes(-3, -2)
    return np.flip(pixels, [(), (-2,), (-3, -2), (-3,)][(orientation - 1) % 4])
