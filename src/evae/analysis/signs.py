"""The measurements by which an image can stand out.

Likelihood is not among them: it rates a blank image as the most normal of all.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evae.data.images import Images
from evae.methods.generative import Generative
from evae.methods.model import Model

OF_PIXELS = ("brightness", "contrast", "roughness", "layout")
_REFERENCE_VALUES = 2**20  # Of the features that an image's are compared with.

Anchors = dict[str, Tensor]


@torch.no_grad()
def anchors_of(model: Model, images: Images, rows: np.ndarray) -> Anchors:
    """What the signs are measured against, from ordinary images."""
    method = model.method.eval()
    parts = [(pixels.sum(0), method.embed(x), method.features(x)) for x, pixels in images.batches(rows)]
    sums, latents, features = zip(*parts, strict=True)
    anchors = {"mean_image": torch.stack(sums).sum(0) / len(rows)}
    if model.classes:
        kept = max(8, _REFERENCE_VALUES // features[0].shape[1])
        anchors["features"] = functional.normalize(torch.cat(features)[:kept])
    if isinstance(method, Generative):
        z = torch.cat(latents)
        anchors |= {"latent_mean": z.mean(0), "latent_whitening": _whitening(z)}
    return {name: each.cpu() for name, each in anchors.items()}


def of_pixels(model: Model, images: Images, anchors: Anchors) -> dict[str, np.ndarray]:
    mean_image = anchors["mean_image"].to(model.device)
    return dict(zip(OF_PIXELS, model.map(lambda _, pixels: _pixel_signs(pixels, mean_image), images).T, strict=True))


def every_sign(model: Model, images: Images, anchors: Anchors, rows: np.ndarray) -> dict[str, np.ndarray]:
    method, names = model.method, list(OF_PIXELS)
    anchors = {name: each.to(model.device) for name, each in anchors.items()}

    def of_batch(x: Tensor, pixels: Tensor) -> Tensor:
        found = {}
        if isinstance(method, Generative):
            z = method.embed(x)
            drawn = method.decode_both(z)
            found["reconstruction"] = _log_size(torch.stack(drawn).mean(0) - pixels)
            if len(drawn) > 1:
                found["disagreement"] = _log_size(drawn[0] - drawn[1])
            found["latent"] = _log_size((z - anchors["latent_mean"]) @ anchors["latent_whitening"])
        if model.classes:
            likeness = functional.normalize(method.features(x)) @ anchors["features"].T
            nearest = likeness.topk(min(3, likeness.shape[1])).values[:, -1]
            found["features"] = 0.5 * (1 - nearest).clamp(min=1e-6).log()
        names[len(OF_PIXELS) :] = found
        return torch.cat([_pixel_signs(pixels, anchors["mean_image"]), *(each[:, None] for each in found.values())], 1)

    values = model.map(of_batch, images, rows)
    return dict(zip(names, values.T, strict=True))


def _pixel_signs(pixels: Tensor, mean_image: Tensor) -> Tensor:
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
    return axes / (variances.clamp(min=0) + 0.01 * variances.max() + 1e-8).sqrt()
