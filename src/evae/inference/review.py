"""A look through a model's images, for the report: a map of them, the odd ones, and those worth labelling."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evae.analysis.label_choice import MOST, shuffled
from evae.data import storage, thumbnails
from evae.data.dataset import Dataset
from evae.data.images import Inputs
from evae.data.targets import Targets
from evae.errors import EvaeError
from evae.inference import coupling, estimation, generated_examples, outliers, outputs
from evae.inference.evaluation import Predictions
from evae.inference.heat_maps import heat_maps
from evae.inference.model import Findings, Model
from evae.progress import log

_DIAGNOSED_VALUES = 2**19
_EXAMINED_VALUES = 2**20  # At least, within 100 to 1,000 images.
_FEWEST, _SHARE_OF_A_PASS = 100, 0.007  # The share is of the budget. The images are gone over about four times.
_ON_THE_MAP = 700
_MAP_SIDE = 48
_GALLERY_SIDE = 256
_EXPLAINED = 6
_BLANK = 128  # In place of an image with text burned in.
_SUGGESTED = 24
_LISTED = 12  # Odd images, doubtful labels and mistakes.


def complete(model: Model, data: Dataset, inputs: Inputs, test: Dataset | None, examples: bool) -> None:
    """Adds to a finished model all that is found from its training images, and its results on a test split."""
    recipe = model.recipe
    if recipe.method == "evae":
        count = max(32, _DIAGNOSED_VALUES // recipe.data.pixels)
        diagnosed = np.sort(shuffled(len(data))[:count])
        model.coupling = _coupling(model, data.images[diagnosed])
    # So that looking takes a few hundredths of the time that training took.
    fewest = np.clip(_EXAMINED_VALUES // recipe.data.pixels, _FEWEST, 1000)
    count = int(np.clip(model.snapshot.state.step * recipe.optimiser.batch_size // 50, fewest, MOST))
    if model.config.minutes and not recipe.views:
        count = min(count, max(_FEWEST, model.images_within(_SHARE_OF_A_PASS, inputs)))
    model.reference_statistics, model.reference_tensors = outliers.reference_of(model, inputs, count)
    model.findings = _findings(model, data, inputs, count, np.zeros(len(data), bool))
    scored, found = data.take(np.array(model.data.held_out, int)), estimation.unseen(model)
    if test is not None:
        scored, found = test, Predictions.by(model, model.probabilities(test.images), test)
        model.test = _results(found)
    if found is not None and examples:
        _add_examples(model, model.findings, scored, found)
    if examples:
        add_generated(model, model.findings, data, inputs)


def add_generated(model: Model, findings: Findings, data: Dataset, inputs: Inputs) -> None:
    found = generated_examples.of(model, data, inputs)
    findings.facts.update(found.facts)
    findings.pictures.update(found.pictures)


def of_other_images(model: Model, data: Dataset) -> Findings:
    """With results on those of their labels that the model was not given, and none of the run's own."""
    inputs = model.prepare(data.images)
    # A test image is not for labelling, and its row number would name another image among the training ones.
    findings = _findings(model, data, inputs, MOST, data.targets.known | model.is_held_out(data))
    findings.facts["other_data"] = data.name
    add_generated(model, findings, data, inputs)
    if model.classes and len(rows := np.flatnonzero(data.targets.known & ~model.was_labelled(data))):
        found = Predictions.by(model, model.probabilities(inputs, rows), data.take(rows))
        findings.facts["results"] = _results(found)
        _add_examples(model, findings, data.take(rows), found)
    return findings


def _results(found: Predictions) -> dict[str, Any]:
    return (found if found.operating.background is None else found.per_group()).results(plots=True)


def _add_examples(model: Model, findings: Findings, data: Dataset, found: Predictions) -> None:
    """The worst mistakes, and heat maps of right answers."""
    if found.unit != "images" or model.operating.background is not None:
        return
    task, misses = model.task, model.task.misses(found.probabilities, found.targets)
    answers = Targets(task.decided(found.probabilities), model.classes, task.labels.task)
    worst = np.argsort(-misses, kind="stable")[: min(_LISTED, (misses > 0).sum())]
    usual = (order := shuffled(len(data)))[(misses <= np.median(misses))[order] & data.showable[order]]
    strata = data.targets.strata[usual]
    turns = np.argsort(
        np.argsort(np.argsort(strata, kind="stable")) - np.searchsorted(np.sort(strata), strata), kind="stable"
    )
    explained = usual[turns[:_EXPLAINED]]
    for name, rows in (("mistakes", worst), ("heat_maps", explained)):
        findings.pictures[name] = _thumbnails(model, data, rows)
        columns = {"id": [data.ids[row] for row in rows], "given": [*map(data.targets.text, rows)]}
        findings.facts[name] = columns | {"answer": [*map(answers.text, rows)]}
    findings.facts["mistakes"]["count"] = int((misses > 0).sum())
    with suppress(EvaeError):  # Not every baseline has a gradient.
        maps, prep = heat_maps(model, data.images[explained]), model.preprocessing
        findings.pictures["heat"] = torch.from_numpy(
            thumbnails.with_heat(data.channels_last[explained], maps, prep.low, prep.high, _GALLERY_SIDE)
        )


def _findings(model: Model, data: Dataset, inputs: Inputs, count: int, barred: np.ndarray) -> Findings:
    order, oddness, known = shuffled(len(data)), outliers.pixel_scores(model, inputs), model.has_label(data)
    # Two views are cached, so every image can be looked at.
    most = MOST if model.recipe.views else count
    labelled = order[known[order]]
    found = outputs.ModelOutputs.of(model, inputs, np.union1d(order[:most], labelled[: most // 2]))
    suspects = np.union1d(order[: count // 2], np.argsort(-oddness)[: 4 * _LISTED])
    score, reasons = outliers.scores(model, inputs, suspects)
    odd = np.argsort(-score, kind="stable")[:_LISTED]
    doubted, issues, checked = found.label_issues(model, data)
    suggested, picked = found.to_label(model, data, oddness, _SUGGESTED, known | barred)
    mapped = np.searchsorted(found.rows, order[: min(most, _ON_THE_MAP)])
    (predicted, names), on_the_map = _answers(model, found.probabilities[mapped]), found.rows[mapped]
    findings = {
        "images": len(data),
        "examined": len(suspects),
        "skipped": data.skipped,
        "map": {
            "id": [data.ids[row] for row in on_the_map],
            "class": predicted.tolist(),
            "names": names,
            "labelled": known[on_the_map].tolist(),
        },
        "suggested": {"id": [data.ids[row] for row in suggested], "picked": picked},
        "odd": {
            "id": [data.ids[row] for row in suspects[odd]],
            "score": score[odd].tolist(),
            "reason": [reasons[position] for position in odd],
        },
        "doubts": {name: column[:_LISTED] for name, column in issues.items()}
        | {"count": len(doubted), "checked": checked},
    }
    pictures = {
        "latents": torch.from_numpy(found.latents[mapped]),
        "map": _thumbnails(model, data, on_the_map, _MAP_SIDE),
        "suggested": _thumbnails(model, data, suggested),
        "odd": _thumbnails(model, data, suspects[odd]),
        "doubts": _thumbnails(model, data, doubted[:_LISTED]),
    }
    return Findings(findings, pictures)


def _answers(model: Model, probabilities: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """As numbers and their names, to colour the map by."""
    if not model.classes:
        return np.zeros(len(probabilities), int), []
    answers = Targets(model.task.decided(probabilities), model.classes, model.task.labels.task)
    if answers.has_classes:
        return answers.values, [*map(str, model.classes)]
    if answers.task == "regression":
        ranges = np.searchsorted(model.task.labels.quantiles[1:-1], answers.values)
        return ranges, [f"about {name}" for name in model.task.kind_names(model.classes)]
    names, numbers = np.unique([*map(answers.text, range(len(probabilities)))], return_inverse=True)
    return numbers, names.tolist()


def _thumbnails(model: Model, data: Dataset, rows: np.ndarray, side: int = _GALLERY_SIDE) -> Tensor:
    prep, parts = model.preprocessing, [*storage.chunks(data.images, len(rows))] or [slice(0)]
    tiles = [thumbnails.tiles(data.channels_last[rows[part]], prep.low, prep.high, side) for part in parts]
    pictures = np.concatenate(tiles)
    pictures[~data.showable[rows]] = _BLANK
    return torch.from_numpy(pictures)


def _coupling(model: Model, images: np.ndarray) -> dict[str, Any]:
    found = coupling.diagnose(model, images)
    if found["regime"] == "collapsed":
        log.warning(
            f"Generation has collapsed: alpha is {found['alpha'] / found['critical_alpha']:.3g} times its critical "
            f"value, {found['critical_alpha']:.4g}. Lower it, or use `align`."
        )
    return found
