"""PNG, JPEG and the other formats that Pillow reads."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFile, ImageOps

from evae import marks
from evae.data import limits
from evae.data.io.formats.decoded import Decoded, on_white


def decode(path: str, enough: int | None = None) -> Decoded:
    # Given a name, Pillow maps an uncompressed TIFF into memory and then turns it wrongly.
    with open(path, "rb") as file, Image.open(file) as image:  # noqa: PTH123
        limits.check(image.width * image.height, limits.PIXELS, "The number of pixels")
        if image.mode in ("RGB", "RGBA") and (deep := _deep_colour(image, path)) is not None:
            return Decoded(on_white(deep, 65535)[None] if deep.shape[-1] in (2, 4) else deep[None])
        generated = marks.is_mark(image.info.get("comment"))
        if enough and max(image.size) >= 2 * enough:
            width, height = (math.ceil(side * enough / max(image.size)) for side in image.size)
            image.draft(None, (width, height))
        image.load()
        if image.format != "PNG" or "exif" in image.info:  # Asking a PNG that has none is slow.
            ImageOps.exif_transpose(image, in_place=True)
        pixels = _pixels(image)
    return Decoded(pixels.reshape(1, *pixels.shape[:2], -1), generated=generated)


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    if image.has_transparency_data:
        return on_white(np.asarray(image.convert("RGBA")), 255)
    if image.mode not in ("L", "RGB"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)


def _deep_colour(image: ImageFile.ImageFile, path: str) -> np.ndarray | None:
    """Pillow keeps only 8 bits of each colour, which would turn 12-bit data nearly black."""
    tile: Any = image.tile[0] if image.tile else None
    if image.format == "PPM" and tile.codec_name == "ppm" and tile.args[-1] > 255:
        return np.fromfile(path, ">u2", 3 * image.width * image.height, offset=tile.offset).reshape(image.height, -1, 3)
    if image.format != "JPEG2000" and not (image.format == "PNG" and ";16B" in str(tile.args)):
        return None
    import imagecodecs

    logging.getLogger("imagecodecs").setLevel(logging.ERROR)  # It warns of interlacing, which it handles.
    pixels = (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode)(Path(path).read_bytes())
    return None if pixels.dtype == np.uint8 else pixels
