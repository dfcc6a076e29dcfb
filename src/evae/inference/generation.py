"""Generated images, in the shape and units of the user's."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evae.data import axes, storage
from evae.errors import EvaeError, check_choice, check_range, some
from evae.inference.decoders import Decoder, Latents, decoder_of
from evae.inference.model import Model
from evae.nets.hashing import CopyCheck
from evae.progress import log
from evae.training.device import computing

_MOST_VALUES, _VALUES_AT_ONCE = 2**32, 2**22
_TRIES_FOR_EACH, _SPARE_TRIES = 4, 24  # Draws, before a generator counts as one that only copies.


def roles(model: Model, decoder: str) -> list[str]:
    vaes = list(model.vaes)
    check_choice("decoder", decoder, [*vaes, "both"])
    return vaes if decoder == "both" else [decoder]


@torch.no_grad()
def sample(model: Model, count: int, label: Any, decoder: str, *, prior: bool, seed: int) -> np.ndarray:
    """With both decoders, the first half comes from the base and the second from the scaffold."""
    check_range("The number of samples", count, 1, _most(model))
    check_range("seed", seed, 0, 2**32 - 1)
    chosen, kind = roles(model, decoder), None if label is None else _position(model, label)
    if prior and kind is not None and "base" in chosen:
        raise EvaeError("The base's prior knows no classes. Use the scaffold's decoder, or do not ask for the prior.")
    check = None if model.hashes is None else CopyCheck(model.hashes)

    def drawn(role: str, count: int) -> np.ndarray:
        source = decoder_of(model, role, prior=prior)
        return _restored(model, count, lambda part: _without_copies(source, len(range(count)[part]), kind, check))

    counts = zip(chosen, map(len, np.array_split(np.arange(count), len(chosen))), strict=True)
    with computing(seed, model.device):
        return storage.concatenate([drawn(role, n) for role, n in counts if n])


def _without_copies(source: Decoder, count: int, kind: int | None, check: CopyCheck | None) -> Tensor:
    kept: list[Tensor] = []
    tries = 0
    while wanted := count - sum(map(len, kept)):
        if tries >= _TRIES_FOR_EACH * count + _SPARE_TRIES:
            raise EvaeError(
                f"{tries - count + wanted} of {tries} samples were near copies of training images, so none is given. "
                "The generator has learned them by heart. Train it on more images, or for less time."
            )
        images, tries = source.sample(wanted, kind), tries + wanted
        kept.append(images if check is None else images[~check.nearest(images)[1].to(images.device)])
    if tries > count:
        log.debug(f"Redrew {tries - count} near copies of training images.")
    return torch.cat(kept)


@torch.no_grad()
def reconstruct(model: Model, images: np.ndarray, decoder: str) -> np.ndarray:
    return _per_decoder(model, decoder, lambda source: source.latents(images))


@torch.no_grad()
def interpolate(model: Model, ends: np.ndarray, steps: int, decoder: str) -> np.ndarray:
    """Along the straight line between the two images' posterior means."""
    check_range("steps", steps, 2, min(10_000, _most(model)))
    way = torch.linspace(0, 1, steps, device=model.device)

    def path(source: Decoder) -> Latents:
        found = source.latents(ends)
        return Latents(found.z[0].lerp(found.z[1], way[:, None]), found.kinds[way.round().long()])

    return _per_decoder(model, decoder, path)


@torch.no_grad()
def counterfactual(model: Model, images: np.ndarray, label: Any) -> np.ndarray:
    """The decoder's change is enlarged and added to the images themselves, which so keep their own detail."""
    prep, source = model.preprocessing, decoder_of(model, roles(model, "both")[-1])
    kind, result = _position(model, label), storage.copy(images, np.float32)
    for part in _parts(model, len(images)):
        with computing(0, model.device):
            change = source.change(images[part], kind).movedim(1, -1).cpu().numpy()
        view = prep.channels_last(result[part])
        changed = view + axes.resize(change, prep.input_shape[:-1]) * (prep.high - prep.low)
        view[...] = changed.clip(np.minimum(view, prep.low), np.maximum(view, prep.high))
    return result


def _per_decoder(model: Model, decoder: str, latents_for: Callable[[Decoder], Latents]) -> np.ndarray:
    def decoded(source: Decoder) -> np.ndarray:
        latents = latents_for(source)
        return _restored(model, len(latents.z), lambda part: source.decode(latents[part]))

    results = [decoded(decoder_of(model, role)) for role in roles(model, decoder)]
    return np.stack(results) if decoder == "both" else results[0]


def _restored(model: Model, count: int, images_of: Callable[[slice], Tensor]) -> np.ndarray:
    images = storage.scratch((count, *model.preprocessing.given_shape), np.float32)
    for part in _parts(model, count):
        images[part] = model.preprocessing.restore(images_of(part))
    return images


def _parts(model: Model, count: int) -> list[slice]:
    step = max(1, _VALUES_AT_ONCE // max(model.recipe.data.pixels, int(np.prod(model.preprocessing.given_shape))))
    step = min(step, 64) if model.drawing_flow else step
    return [slice(start, start + step) for start in range(0, count, step)]


def _position(model: Model, label: Any) -> int:
    if not model.classes:
        raise EvaeError("This model was trained without labels, so it cannot generate a chosen class.")
    if (position := model.task.kind_named(label, model.classes)) is None:
        raise EvaeError(f"There is no class {label!r}. Choose from: {some(model.task.kind_names(model.classes), 20)}.")
    return position


def _most(model: Model) -> int:
    return _MOST_VALUES // int(np.prod(model.preprocessing.given_shape))
