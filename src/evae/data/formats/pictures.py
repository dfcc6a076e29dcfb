"""PNG, JPEG and the other formats that Pillow reads."""

import logging
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from evae.data import limits
from evae.data.formats.decoded import Decoded, on_white


def decode(path: str) -> Decoded:
    # Given a name, Pillow maps an uncompressed TIFF into memory and then turns it wrongly.
    with open(path, "rb") as file, Image.open(file) as image:  # noqa: PTH123
        limits.check(image.width * image.height, limits.PIXELS, "The number of pixels")
        if image.format == "PNG" and image.mode in ("RGB", "RGBA") and ";16B" in str(image.tile[0].args):
            return Decoded(_deep_png(path)[None])
        image.load()
        if image.format != "PNG" or "exif" in image.info:  # Asking a PNG that has none is slow.
            ImageOps.exif_transpose(image, in_place=True)
        pixels = _pixels(image)
    return Decoded(pixels.reshape(1, *pixels.shape[:2], -1))


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    if image.has_transparency_data:
        return on_white(np.asarray(image.convert("RGBA")), 255)
    if image.mode not in ("L", "RGB"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)


def _deep_png(path: str) -> np.ndarray:
    """Pillow keeps only the top 8 bits of these, which would turn 12-bit data nearly black."""
    import imagecodecs

    logging.getLogger("imagecodecs").setLevel(logging.ERROR)  # It warns of interlacing, which it handles.
    pixels = imagecodecs.png_decode(Path(path).read_bytes())
    return on_white(pixels, 65535) if pixels.shape[-1] in (2, 4) else pixels
