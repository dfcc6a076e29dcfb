"""TIFF. A stack of pages is a volume."""

import math
from dataclasses import replace

import numpy as np
import tifffile

from evae.data import limits
from evae.data.formats import pictures
from evae.data.formats.decoded import Decoded, on_white
from evae.errors import EvaeError


def decode(path: str) -> Decoded:
    with tifffile.TiffFile(path) as file:
        series, page = file.series[0], file.pages.first
        has_more = any(not other.keyframe.is_reduced for other in file.series[1:])
        if series.axes in ("YX", "YXS", "SYX") and series.dtype in (np.uint8, bool):
            return replace(pictures.decode(path), has_more=has_more)  # Pillow knows palettes, CMYK and YCbCr.
        limits.check(page.imagelength * page.imagewidth, limits.PIXELS, "The number of pixels")
        limits.check(math.prod(series.shape), limits.VOXELS, "The number of voxels")
        pixels, axes = series.asarray(), series.axes
        orientation = page.tags.valueof("Orientation", 1)
        colormap = page.colormap if page.photometric == tifffile.PHOTOMETRIC.PALETTE else None
    channel = max(axes.find("S"), axes.find("C"))
    pixels = pixels[..., None] if channel < 0 else np.moveaxis(pixels, channel, -1)
    if pixels.ndim > 4 or pixels.shape[-1] > 4:
        raise EvaeError(f"its axes are {axes} {series.shape}: save one image or stack per file, with up to 4 channels")
    white = 2**page.bitspersample - 1 if pixels.dtype.kind in "ub" else 1
    if colormap is not None:
        pixels = (colormap >> 8).astype(np.uint8).T[pixels[..., 0].astype(np.intp)]
    if pixels.dtype == bool:
        pixels, white = pixels * np.uint8(255), 255
    if page.extrasamples and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED:
        pixels = on_white(pixels, white)
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        pixels = white - pixels
    return Decoded(_upright(pixels, int(orientation))[None], has_more=has_more)


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation > 4:
        pixels = pixels.swapaxes(-3, -2)
    return np.flip(pixels, [(), (-2,), (-3, -2), (-3,)][(orientation - 1) % 4])
