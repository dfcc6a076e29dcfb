"""Self-contained HTML pages, in which all text is escaped."""

import base64
import functools
import io
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from evae.report import pictures
from evae.report.files import Output

_LOSSLESS_PIXELS = 48 * 48


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evae.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"percent": "{:.1%}".format, "thousands": "{:,}".format}
    return environment


def write_page(out: Output, template: str, **values: Any) -> None:
    out.write(_environment().get_template(template).render(values, mark=out.mark).encode(errors="replace"))


def inline(tiles: np.ndarray) -> str:
    """Tiles of shape (rows, columns, height, width, channels), as a data URL."""
    return _url(pictures.grid(np.concatenate(tiles), tiles.shape[1]), "png")


def picture_url(pixels: np.ndarray) -> str:
    """One 8-bit picture, (height, width, 1 or 3), as a data URL."""
    return _url(pictures.image_of(pixels), "png" if pixels[..., 0].size <= _LOSSLESS_PIXELS else "jpeg")


def _url(image: Image.Image, kind: str) -> str:
    content = io.BytesIO()
    image.save(content, kind, quality=88)
    return f"data:image/{kind};base64," + base64.b64encode(content.getvalue()).decode()
