"""`report.html`: what a run found, in one file that loads nothing."""

import base64
import io
import math
import warnings
from typing import Any, cast

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from evae import __version__
from evae.analysis import outliers
from evae.inference import generation, verdict
from evae.inference.model import Findings, Model
from evae.report import charts, spreadsheets
from evae.report.files import Output
from evae.report.pictures import tiles_of
from evae.report.templating import picture_url, write_page
from evae.tasks.multiclass import UNSURE_BELOW

_SAMPLES = 6  # Of each class from each decoder.
_SAMPLED_CLASSES = 20
_SAMPLE_SIDE = 96
_LISTED = 200  # Classes, and skipped files.


def write_report(out: Output, model: Model, found: Findings) -> None:
    findings, pictures = found.facts, {name: each.numpy() for name, each in found.pictures.items()}
    results = findings.get("results") or verdict.held_out_results(model)
    skipped, history = findings.get("skipped", model.data.skipped), model.snapshot.history
    write_page(
        out,
        "report.html",
        version=__version__,
        method=model.config.method,
        backbone=" and ".join(each.name for each in model.backbones),
        data=model.data,
        position=model.snapshot.state,
        coupling=model.coupling,
        classes=[str(name) for name in model.classes],
        comparison=verdict.comparison(model) if model.classes else None,
        results=results,
        calibrated=model.selection is not None,
        unsure_below=UNSURE_BELOW,
        charts={name: _svg(figure) for name, figure in charts.of_results(results, history).items()},
        findings=findings,
        pictures=pictures,
        map=_map(found, pictures["map"]) if findings else None,
        roles=list(model.method.vaes),
        samples=_samples(model) if model.method.vaes else [],
        skipped=list(skipped.items()),
        listed=_LISTED,
        odd_from=outliers.ODD,
        colours=charts.COLOURS,
        url=picture_url,
        cell=spreadsheets.cell,
    )


def _map(found: Findings, thumbnails: np.ndarray) -> dict[str, Any]:
    """All thumbnails go into one picture, of which the page shows a window."""
    count, height, width, channels = thumbnails.shape
    columns = math.ceil(math.sqrt(count))
    padded = np.pad(thumbnails, ((0, columns**2 - count), (0, 0), (0, 0), (0, 0)))
    atlas = padded.reshape(columns, columns, height, width, channels).swapaxes(1, 2)
    return cast(
        dict[str, Any],
        found.facts["map"]
        | {
            "points": charts.map_points(found).astype(float).round(4).tolist(),
            "atlas": picture_url(atlas.reshape(columns * height, columns * width, channels)),
            "columns": columns,
            "aspect": width / height,
        },
    )


def _samples(model: Model) -> list[tuple[str, np.ndarray]]:
    """A title, and tiles of shape (decoders, samples, …)."""
    prep, decoders, rows = model.preprocessing, len(model.vaes), []
    for seed, label in enumerate(model.classes[:_SAMPLED_CLASSES] or [None] * 3):
        images = generation.sample(model, _SAMPLES * decoders, label, "both", prior=False, seed=seed)
        pictures = tiles_of(images, prep, _SAMPLE_SIDE)
        rows.append(("" if label is None else str(label), pictures.reshape(decoders, _SAMPLES, *pictures.shape[1:])))
    return rows


def _svg(figure: Figure) -> str:
    content = io.BytesIO()
    # The browser draws the text, so it is no matter if Matplotlib's own font lacks a letter.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "evae"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
