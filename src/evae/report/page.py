"""`report.html`: what a run found, in one file that loads nothing."""

import base64
import hashlib
import math
from datetime import date
from typing import Any, cast

import numpy as np
from matplotlib.figure import Figure

from evae import __version__
from evae.analysis import outliers
from evae.analysis.metrics import Results
from evae.data.dataset import Dataset
from evae.errors import EvaeError
from evae.inference import estimation, generation, verdict
from evae.inference.model import Findings, Model
from evae.report import charts, spreadsheets, wording
from evae.report.files import Output
from evae.report.pictures import tiles_of
from evae.report.results import tables_of
from evae.report.templating import picture_url, write_page
from evae.tasks.task import UNSURE_BELOW

_SAMPLES = 6  # Of each class from each decoder.
_SAMPLED_CLASSES = 20
_FLOW_SAMPLES = 8  # Of all classes from each decoder, as each takes a quarter of a second.
_SAMPLE_SIDE = 128
_LISTED = 200  # Classes, and skipped files.


def every_figure(model: Model, found: Findings) -> dict[str, Figure]:
    figures = charts.of_results(_leading(model, found)[0]) | charts.of_training(model.snapshot.history)
    return figures | ({"map": charts.of_map(found, _map_names(model, found))} if found.facts else {})


def write_report(out: Output, model: Model, found: Findings) -> None:
    findings, pictures = found.facts, {name: each.numpy() for name, each in found.pictures.items()}
    results, source = _leading(model, found)
    own, alone = estimation.unseen(model), estimation.unseen(model, labels_only=True)
    expected = own and wording.headline(own.results(), wording.own_source(model))
    write_page(
        out,
        "report.html",
        **_results(model, results, source, model.data.images, model.data.labelled),
        title=wording.title(model.task.labels.task, model.classes),
        other_data=findings.get("other_data"),
        expected=expected if model.test and "other_data" not in findings else None,
        linear=wording.headline(alone.results(), "") if alone and model.recipe.views else None,
        model=model,
        data=model.data,
        position=model.position,
        coupling=model.coupling,
        classes=[str(name) for name in model.classes],
        comparison=verdict.comparison(model) if model.classes else None,
        training={name: _svg(each) for name, each in charts.of_training(model.snapshot.history).items()},
        findings=findings,
        pictures=pictures,
        map=_map(found, pictures["map"]) | {"names": _map_names(model, found)} if findings else None,
        roles=list(model.method.vaes),
        samples=_samples(model) if model.method.vaes else None,
        skipped=list(findings.get("skipped", model.data.skipped).items()),
        key=hashlib.sha256(repr((model.data.fingerprint, findings.get("suggested"))).encode()).hexdigest()[:16],
        odd_from=outliers.ODD,
        colour=charts.colour,
        url=picture_url,
        cell=spreadsheets.cell,
    )


def write_crossval(out: Output, model: Model, data: Dataset, results: Results) -> None:
    """`model` is one fold's."""
    source, labelled = (
        f"by {results['folds']}-fold cross-validation of the whole training",
        int(data.targets.known.sum()),
    )
    values = _results(model, results, source, len(data), labelled)
    write_page(out, "results.html", **values, title=wording.title(data.task, data.classes), name=data.name)


def _leading(model: Model, found: Findings) -> tuple[Results | None, str]:
    """A report on other images has their results alone."""
    if "other_data" in found.facts:
        return found.facts.get("results"), "whose labels it was never given"
    return wording.leading(model)


def _results(model: Model, results: Results | None, source: str, images: int, labelled: int) -> dict[str, Any]:
    headline, tables = wording.headline(results, source), tables_of(results) if results else ()
    return {
        "version": __version__,
        "today": date.today().isoformat(),
        "images": images,
        "labelled": labelled,
        "kind": "volumes" if len(model.recipe.data.shape) == 4 else "images",
        "backbones": [each.name for each in model.backbones],
        "results": results,
        "headline": headline,
        "weighted": "training labels" in source and len({*model.data.weights}) > 1,
        "charts": {name: _svg(figure) for name, figure in charts.of_results(results).items()},
        "tables": {name: _url("text/csv", spreadsheets.as_csv([*each.columns], each.rows())) for name, each in tables},
        "methods": wording.methods(model, images, labelled, headline),
        "figure": wording.figure,
        "unsure_below": UNSURE_BELOW,
        "listed": _LISTED,
    }


def _map_names(model: Model, found: Findings) -> list[str]:
    return cast(list[str], found.facts["map"].get("names", [*map(str, model.classes)]))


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


def _samples(model: Model) -> dict[str, Any]:
    """Rows of a title and tiles of shape (decoders, samples, …), and why any are missing."""
    prep, decoders, rows, reason = model.preprocessing, len(model.vaes), [], None
    labels = model.task.kind_names(model.classes)[:_SAMPLED_CLASSES] if model.classes else [None] * 3
    count = _SAMPLES
    if model.drawing_flow:
        labels, count = labels[:_FLOW_SAMPLES], max(1, _FLOW_SAMPLES // len(labels))
    for seed, label in enumerate(labels):
        try:
            images = generation.sample(model, count * decoders, label, "both", prior=False, seed=seed)
        except EvaeError as error:
            reason = str(error)
            continue
        pictures = tiles_of(images, prep, _SAMPLE_SIDE)
        rows.append(("" if label is None else str(label), pictures.reshape(decoders, count, *pictures.shape[1:])))
    return {"rows": rows, "missing": reason}


def _svg(figure: Figure) -> str:
    return _url("image/svg+xml", charts.as_svg(figure))


def _url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
