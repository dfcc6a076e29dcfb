"""Self-contained HTML pages, in which all text is escaped."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from evae.report import files, pictures


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evae.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    files.write(path, environment.get_template(template).render(values).encode(errors="replace"))


def inline(tiles: np.ndarray) -> str:
    """Tiles of shape (rows, columns, height, width, channels), as a data URL."""
    content = pictures.png(pictures.grid(np.concatenate(tiles), tiles.shape[1]))
    return "data:image/png;base64," + base64.b64encode(content).decode()
