"""Generated images, in the shape and units of the user's."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from evae.data import storage
from evae.errors import EvaeError, check_choice, check_range, some
from evae.inference.model import Model
from evae.training.device import computing

_MOST_VALUES = 2**32


def roles(model: Model, decoder: str) -> list[str]:
    vaes = list(model.vaes)
    check_choice("decoder", decoder, [*vaes, "both"])
    return vaes if decoder == "both" else [decoder]


def sample(model: Model, count: int, label: Any, decoder: str, *, prior: bool, seed: int) -> np.ndarray:
    """With both decoders, the first half comes from the base and the second from the scaffold."""
    check_range("The number of samples", count, 1, _most(model))
    check_range("seed", seed, 0, 2**32 - 1)
    chosen, position = roles(model, decoder), None if label is None else _position(model, label)
    if prior and position is not None and "base" in chosen:
        raise EvaeError("The base's prior knows no classes. Use the scaffold's decoder, or do not ask for the prior.")
    counts = zip(chosen, map(len, np.array_split(np.arange(count), len(chosen))), strict=True)
    with torch.no_grad(), computing(seed, model.device):
        latents = {role: model.vaes[role].draw(n, position, prior=prior) for role, n in counts if n}
    return storage.concatenate([_decoded(model, role, z) for role, z in latents.items()])


def reconstruct(model: Model, images: np.ndarray, decoder: str) -> np.ndarray:
    latents = _latents(model, images)
    return _per_decoder([_decoded(model, role, latents[role]) for role in roles(model, decoder)], decoder)


def interpolate(model: Model, ends: np.ndarray, steps: int, decoder: str) -> np.ndarray:
    """Along the straight line between the two images' posterior means."""
    check_range("steps", steps, 2, min(10_000, _most(model)))
    latents, way = _latents(model, ends), torch.linspace(0, 1, steps)[:, None]
    paths = [_decoded(model, role, latents[role][0].lerp(latents[role][1], way)) for role in roles(model, decoder)]
    return _per_decoder(paths, decoder)


def _per_decoder(results: list[np.ndarray], decoder: str) -> np.ndarray:
    return np.stack(results) if decoder == "both" else results[0]


def _latents(model: Model, images: np.ndarray) -> dict[str, Tensor]:
    means = torch.from_numpy(model.map(model.method.latents, model.prepare(images, for_vaes=True)))
    return dict(zip(model.vaes, means.chunk(len(model.vaes), 1), strict=True))


@torch.no_grad()
def _decoded(model: Model, role: str, z: Tensor) -> np.ndarray:
    vae, prep = model.vaes[role].eval(), model.preprocessing
    images = storage.scratch((len(z), *model.preprocessing.given_shape), np.float32)
    for part in storage.chunks(images):
        images[part] = prep.restore(vae.decode(z[part].to(model.device)).view(-1, *prep.shape))
    return images


def _position(model: Model, label: Any) -> int:
    if not model.classes:
        raise EvaeError("This model was trained without labels, so it cannot generate a chosen class.")
    if (position := model.task.kind_named(label, model.classes)) is None:
        raise EvaeError(f"There is no class {label!r}. Choose from: {some(model.task.kind_names(model.classes), 20)}.")
    return position


def _most(model: Model) -> int:
    return _MOST_VALUES // int(np.prod(model.preprocessing.given_shape))
