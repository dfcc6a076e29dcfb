"""Charts and labelled strips of images, as PNG files."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from evae.report import pictures
from evae.report.files import Output


@contextmanager
def chart(out: Output, rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.4, 3.2)) -> Iterator[Any]:
    """Yields the panels, (rows, columns), each of `size` inches, and saves them afterwards."""
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False)
    yield panels
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
        if panel.get_legend_handles_labels()[1]:
            panel.legend(frameon=False, fontsize=8)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100, metadata={"comment": out.mark})
    out.write(content.getvalue())


def strips(out: Output, groups: Sequence[Sequence[tuple[str, np.ndarray]]]) -> None:
    """A column for each group. Each entry is a title and tiles of shape (rows, steps, height, width, channels)."""
    rows, steps = groups[0][0][1].shape[:2]
    with chart(out, max(map(len, groups)), len(groups), (0.45 * steps, 0.45 * rows + 0.3)) as panels:
        for panel in panels.flat:
            panel.set_axis_off()
        for column, group in enumerate(groups):
            for panel, (title, tiles) in zip(panels[:, column], group, strict=False):
                panel.imshow(pictures.grid(np.concatenate(tiles), steps))
                panel.set_title(title, fontsize=9, pad=2)
