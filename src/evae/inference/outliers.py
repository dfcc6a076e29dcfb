"""The measurements by which an image can stand out.

Likelihood is not among them: it rates a blank image as the most normal of all.
"""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evae.analysis import outliers
from evae.analysis.label_choice import shuffled
from evae.data.dataset import Dataset
from evae.data.images import Inputs
from evae.inference.model import Model

_REFERENCE_IMAGES = 1000
OF_PIXELS = ("brightness", "contrast", "roughness", "layout")
_REFERENCE_VALUES = 2**20  # Of the features that an image's are compared with.

Reference = dict[str, Tensor]


def reference_of(
    model: Model, inputs: Inputs, most: int = _REFERENCE_IMAGES
) -> tuple[outliers.ReferenceStatistics, Reference]:
    """What is normal for these images."""
    count, order = min(most, _REFERENCE_IMAGES, (len(inputs) + 1) // 2), shuffled(len(inputs))
    tensors, others = _reference_tensors(model, inputs, order[:count]), order[count : 2 * count]
    return outliers.reference_statistics(_measures(model, inputs, tensors, others if len(others) else order)), tensors


def scores(model: Model, inputs: Inputs, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A run without reference statistics of its own compares the images with each other."""
    statistics, tensors = model.reference_statistics, model.reference_tensors
    if not statistics:
        statistics, tensors = reference_of(model, inputs)
    return outliers.scores(_measures(model, inputs, tensors, rows), statistics)


def pixel_scores(model: Model, inputs: Inputs) -> np.ndarray:
    """From the pixels alone, which costs almost nothing. They are 0 for a run that has no reference statistics."""
    if not model.reference_statistics:
        return np.zeros(len(inputs))
    mean_image = model.reference_tensors["mean_image"].to(model.device)
    values = model.map(lambda _, pixels: _pixel_measures(pixels, mean_image), inputs)
    measures = dict(zip(OF_PIXELS, values.T, strict=True))
    return np.asarray(np.linalg.norm(outliers.z_scores(measures, model.reference_statistics), axis=0))


def ranked(model: Model, data: Dataset) -> dict[str, list[Any]]:
    """Columns, oddest first. Unreadable files come before all others."""
    rows = [(id, outliers.HIGHEST, f"unreadable: {why}") for id, why in data.skipped.items()]
    if len(data):
        score, reasons = scores(model, model.prepare(data.images), np.arange(len(data)))
        rows += [(data.ids[row], float(score[row]), reasons[row]) for row in np.argsort(-score, kind="stable")]
    return {name: [row[position] for row in rows] for position, name in enumerate(("id", "score", "reason"))}


@torch.no_grad()
def _reference_tensors(model: Model, inputs: Inputs, rows: np.ndarray) -> Reference:
    """What images are compared with, from ordinary images."""
    method = model.method.eval()
    parts = [
        (pixels.sum(0), method.latents(x, pixels) if method.vaes else x, method.features(x)[1])
        for x, pixels in inputs.batches(rows)
    ]
    sums, latents, features = zip(*parts, strict=True)
    reference = {"mean_image": torch.stack(sums).sum(0) / len(rows)}
    if model.classes or model.recipe.views:
        kept = max(8, _REFERENCE_VALUES // features[0].shape[1])
        reference["features"] = functional.normalize(torch.cat(features)[:kept])
    if method.vaes:
        z = torch.cat(latents)
        reference |= {"latent_mean": z.mean(0), "latent_whitening": _whitening(z)}
    return {name: each.cpu() for name, each in reference.items()}


def _measures(model: Model, inputs: Inputs, reference: Reference, rows: np.ndarray) -> dict[str, np.ndarray]:
    method, names = model.method, list(OF_PIXELS)
    reference = {name: each.to(model.device) for name, each in reference.items()}

    def of_batch(x: Tensor, pixels: Tensor) -> Tensor:
        found = {}
        if method.vaes:
            z = method.latents(x, pixels)
            drawn = method.decode(z)
            found["reconstruction"] = _log_size(torch.stack(drawn).mean(0) - pixels)
            if len(drawn) > 1:
                found["disagreement"] = _log_size(drawn[0] - drawn[1])
            found["latent"] = _log_size((z - reference["latent_mean"]) @ reference["latent_whitening"])
        if "features" in reference:
            likeness = functional.normalize(method.features(x)[1]) @ reference["features"].T
            nearest = likeness.topk(min(3, likeness.shape[1])).values[:, -1]
            found["features"] = 0.5 * (1 - nearest).clamp(min=1e-6).log()
        names[len(OF_PIXELS) :] = found
        return torch.column_stack([_pixel_measures(pixels, reference["mean_image"]), *found.values()])

    values = model.map(of_batch, inputs, rows)
    return dict(zip(names, values.T, strict=True))


def _pixel_measures(pixels: Tensor, mean_image: Tensor) -> Tensor:
    rows, usual = pixels.flatten(1), mean_image.flatten() - mean_image.mean()
    centred = rows - rows.mean(1, keepdim=True)
    contrast = _log_size(centred)
    steps = torch.cat([pixels.diff(dim=axis).flatten(1) for axis in range(2, pixels.ndim)], 1)
    layout = functional.normalize(centred) @ functional.normalize(usual, dim=0)
    return torch.stack([rows.mean(1), contrast, _log_size(steps) - contrast, layout], 1)


def _log_size(values: Tensor) -> Tensor:
    """The logarithm of each row's root mean square."""
    return 0.5 * (values.flatten(1).square().mean(1) + 1e-8).log()


def _whitening(z: Tensor) -> Tensor:
    centred = (z - z.mean(0)).cpu()
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(z))
    return cast(Tensor, axes / (variances.clamp(min=0) + 0.01 * variances.max() + 1e-8).sqrt())
