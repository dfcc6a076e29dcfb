"""Where in an image the evidence for an answer lies."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evae.data import axes, storage
from evae.data.images import Images
from evae.data.names import counterparts
from evae.errors import EvaeError, some
from evae.inference.model import Model
from evae.nets.backbone import Backbone, pooled
from evae.training.device import computing
from evae.training.precision import lowest_dtype

_SIDE = 56  # At which a flat image's layers are added.
_BLUR = 1 / 8  # Of a side.
_AT_ONCE = 4


def heat_maps(model: Model, images: np.ndarray, label: Any = None) -> np.ndarray:
    """(N, *space) at the size that the images were given in. Each runs from 0, for no more than usual, to 1."""
    if not model.classes:
        raise EvaeError("This model was trained without labels, so it has no answer to explain.")
    position = None if label is None else counterparts([label], model.classes)[0]
    if label is not None and position is None:
        raise EvaeError(f"There is no class {label!r}. Choose from: {some(model.classes, 20)}.")
    seen, space = Images(images, model.preprocessing, model.device), model.preprocessing.input_shape[:-1]
    by_patches = bool(model.backbones) and len(space) == 2 and not model.backbones[0].last_layer
    device, dtype = model.device, lowest_dtype(model.device)
    backbones = [each.on(device, dtype) if by_patches else each.load().to(device) for each in model.backbones]
    maps, step = storage.scratch((len(images), *space), np.float32), _AT_ONCE * (1 if backbones else 8)
    model.learner.eval()
    with computing(0, model.device), torch.enable_grad():
        for start in range(0, len(images), step):
            rows = np.arange(start, min(start + step, len(images)))
            x = seen.scaled(seen.given[rows]) if backbones else seen[rows]
            evidence = (_of_patches if by_patches else _of_pixels)(model, backbones, x, position)
            found = axes.resize(_blurred(evidence.detach()).cpu().numpy()[..., None], space).reshape(len(rows), -1)
            found = (found - np.median(found, 1, keepdims=True)).clip(min=0)
            maps[rows] = (found / found.max(1, keepdims=True).clip(min=1e-30)).reshape(-1, *space)
    return maps


def _gradient(model: Model, view: Tensor, of: Tensor, label: int | None) -> Tensor:
    value = model.task.explained(model.method.logits(view), label).sum()
    if not value.requires_grad or (found := torch.autograd.grad(value, of, allow_unused=True)[0]) is None:
        raise EvaeError(f"The method {model.config.method} has no gradient to draw a heat map from.")
    return found


def _of_patches(model: Model, backbones: list[Backbone], x: Tensor, label: int | None) -> Tensor:
    """Class activation maps (Zhou et al., 2016): the head's answer to each patch, as if it filled the image.

    A transformer's patches all know of the whole image, so they count only where no backbone is convolutional.
    """
    with torch.no_grad():
        tokens = [backbone.tokens(x) for backbone in backbones]
    features = torch.cat([pooled(*each) for each in tokens], 1).requires_grad_()
    gradient, start, layers = _gradient(model, features, features, label), 0, []
    counted = [each for each in backbones if each.is_convolutional] or backbones
    for backbone, (grids, summary) in zip(backbones, tokens, strict=True):
        for grid in grids:
            direction = gradient[:, start : (start := start + 2 * grid.shape[-1])].unflatten(1, (2, -1)).sum(1)
            scores = torch.einsum("nrcw,nw->nrc", grid, direction)
            layers += [functional.interpolate(scores[:, None], _SIDE, mode="bilinear")[:, 0]] * (backbone in counted)
        start += summary.shape[1]
    return torch.stack(layers).sum(0)


def _of_pixels(model: Model, backbones: list[Backbone], x: Tensor, label: int | None) -> Tensor:
    """The size of gradient × input (Shrikumar et al., 2017), with the input taken from the image's mean."""
    x = x.detach().requires_grad_()
    view = torch.cat([backbone(x) for backbone in backbones], 1) if backbones else x
    centred = x - x.mean(tuple(range(2, x.ndim)), keepdim=True)
    return (_gradient(model, view, x, label) * centred).sum(1).abs()


def _blurred(maps: Tensor) -> Tensor:
    """A Gaussian along each axis. Past the edge there is the map's median."""
    middle = maps.flatten(1).median(1).values.view(-1, *[1] * (maps.ndim - 1))
    maps = maps - middle
    for axis, side in enumerate(maps.shape[1:], start=1):
        places = torch.arange(side).to(maps)
        kernel = (-0.5 * ((places[:, None] - places) / (side * _BLUR / 2)).square()).exp()
        kernel = functional.threshold(kernel, 1e-12, 0)  # Denormal numbers are slow.
        maps = (maps.movedim(axis, -1) @ kernel).movedim(-1, axis)
    return maps
