"""A look through a model's images, for the report: a map of them, the odd ones, and those worth labelling."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evae.analysis import alpha, classification, doubts, outliers, suggestions
from evae.analysis.survey import MOST, Survey, has_label, is_held_out, shuffled
from evae.data import storage, thumbnails
from evae.data.dataset import Dataset
from evae.data.images import Images
from evae.methods.generative import Generative
from evae.methods.model import Model
from evae.progress import log
from evae.run import Run

_DIAGNOSED_VALUES = 2**19
_SURVEYED_VALUES = 2**20  # At least, within 100 to 1,000 images.
_ON_THE_MAP = 700
_MAP_SIDE = 48
_GALLERY_SIDE = 160
_BLANK = 128  # In place of an image with text burned in.
_SUGGESTED = 24
_LISTED = 12  # Odd images, doubtful labels and reconstructions.
_INTERPOLATION_STEPS = 15


def reviewed(model: Model, data: Dataset, images: Images) -> Run:
    """The model's finished state, with all that is found from its training images."""
    description = dict(model.state.description)
    if model.config.method == "evae":
        count = max(32, _DIAGNOSED_VALUES // model.method.recipe.pixels)
        description["summary"] = _coupling(model, data.images[np.sort(shuffled(len(data))[:count])])
    # So that looking takes a few hundredths of the time that training took.
    recipe = model.method.recipe
    fewest = np.clip(_SURVEYED_VALUES // recipe.pixels, 100, 1000)
    count = int(np.clip(description["position"]["step"] * recipe.batch_size // 50, fewest, MOST))
    description["norms"], anchors = outliers.norms_of(model, images, count)
    state = replace(model.state, description=description, anchors=anchors)
    return _with_findings(replace(model, state=state), data, images, count, np.zeros(len(data), bool))


def of_other_images(model: Model, data: Dataset) -> Run:
    """Findings on these images, with results on those of their labels that the model was not given."""
    images = model.prepare(data.images)
    # A test image is not for labelling, and its row number would name another image among the training ones.
    barred = (data.labels >= 0) | is_held_out(model, data)
    run = _with_findings(model, data, images, MOST, barred)
    if results := results_on(model, data, images):
        run.findings["results"] = results
    return run


def results_on(model: Model, data: Dataset, images: Images) -> dict[str, Any] | None:
    """On the labels that the model was not given, if there are any."""
    rows = np.flatnonzero((data.labels >= 0) & ~model.taught(data))
    if not (model.classes and len(rows)):
        return None
    return classification.measure(model.probabilities(images, rows), model.classes, data.take(rows), plots=True)


def _with_findings(model: Model, data: Dataset, images: Images, count: int, barred: np.ndarray) -> Run:
    order, glance = shuffled(len(data)), outliers.glance(model, images)
    known = has_label(model, data)
    survey = Survey.of(model, images, np.union1d(order[:count], order[known[order]][: count // 2]))
    suspects = np.union1d(order[: count // 2], np.argsort(-glance)[: 4 * _LISTED])
    score, reasons = outliers.scores(model, images, suspects)
    odd = np.argsort(-score, kind="stable")[:_LISTED]
    doubted, described_doubts = doubts.among(model, data, survey)
    suggested = suggestions.choose(survey, data, glance, _SUGGESTED, known | barred)
    mapped = np.searchsorted(survey.rows, order[: min(count, _ON_THE_MAP)])
    guesses, on_the_map = survey.probabilities[mapped].argmax(1), survey.rows[mapped]
    findings = {
        "images": len(data),
        "examined": len(suspects),
        "skipped": data.skipped,
        "map": {
            "id": [data.ids[row] for row in on_the_map],
            "class": guesses.tolist(),
            "labelled": known[on_the_map].tolist(),
        },
        "suggested": {"id": [data.ids[row] for row in suggested]},
        "odd": {
            "id": [data.ids[row] for row in suspects[odd]],
            "score": score[odd].tolist(),
            "reason": [reasons[position] for position in odd],
        },
        "doubts": {name: column[:_LISTED] for name, column in described_doubts.items()} | {"count": len(doubted)},
    }
    pictures = {
        "latents": torch.from_numpy(survey.latents[mapped]),
        "map": _thumbnails(model, data, on_the_map, _MAP_SIDE),
        "suggested": _thumbnails(model, data, suggested),
        "odd": _thumbnails(model, data, suspects[odd]),
        "doubts": _thumbnails(model, data, doubted[:_LISTED]),
    }
    showable = data.showable[on_the_map]
    if isinstance(model.method, Generative) and showable.any():
        examples, classes = on_the_map[showable], guesses[showable]
        other = int(np.argmax(classes != classes[0])) or len(classes) - 1
        pictures |= _generated(model, images, examples[:_LISTED], examples[[0, other]])
    return replace(model.state, findings=findings, pictures=pictures)


def _thumbnails(model: Model, data: Dataset, rows: np.ndarray, side: int = _GALLERY_SIDE) -> Tensor:
    prep, parts = model.preprocessing, [*storage.chunks(data.images, len(rows))] or [slice(0)]
    tiles = [thumbnails.tiles(data.channels_last[rows[part]], prep.low, prep.high, side) for part in parts]
    pictures = np.concatenate(tiles)
    pictures[~data.showable[rows]] = _BLANK
    return torch.from_numpy(pictures)


@torch.no_grad()
def _generated(model: Model, images: Images, examples: np.ndarray, ends: np.ndarray) -> dict[str, Tensor]:
    """At the size that the networks see, and with the originals as they see them."""
    method = model.generative.eval()

    def shown(x: Tensor) -> Tensor:
        return torch.from_numpy(thumbnails.tiles(x.movedim(1, -1).cpu().numpy(), 0, 1, _GALLERY_SIDE))

    def drawn(z: Tensor) -> list[Tensor]:
        return [shown(x) for x in method.decode_both(z)]

    start, end = method.embed(images.seen(ends)[0])
    inputs, pixels = images.seen(examples)
    way = torch.linspace(0, 1, _INTERPOLATION_STEPS, device=model.device)[:, None]
    return {
        "reconstructions": torch.stack([shown(pixels), *drawn(method.embed(inputs))]),
        "ends": shown(images[ends]),
        "interpolation": torch.stack(drawn(start.lerp(end, way))),
    }


def _coupling(model: Model, images: np.ndarray) -> dict[str, object]:
    found = alpha.diagnose(model, images)
    if found["regime"] == "collapsed":
        log.warning(
            f"Generation has collapsed: alpha is {found['alpha'] / found['critical_alpha']:.3g} times its critical "
            f"value, {found['critical_alpha']:.4g}. Lower it, or use `align`."
        )
    return found
