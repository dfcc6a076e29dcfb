"""What the report shows of the generator: real images redrawn, changed and blended, and samples beside real ones."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evae.analysis.label_choice import MOST, shuffled
from evae.data import thumbnails
from evae.data.dataset import Dataset
from evae.data.images import Images, Inputs
from evae.errors import EvaeError
from evae.inference import generation
from evae.inference.decoders import kinds_of
from evae.inference.model import Findings, Model
from evae.nets import hashing

_SIDE = 256
_CANDIDATES = 100
# Reconstructions, steps of the interpolation, samples and counterfactuals. A flow takes long over each.
_COUNTS, _FLOW_COUNTS = (12, 15, 8, 4), (4, 5, 6, 2)


def of(model: Model, data: Dataset, inputs: Inputs) -> Findings:
    order, prep = shuffled(len(data)), model.preprocessing
    showable = data.showable[order]
    if not model.method.vaes or not len(shown := order[showable][:MOST]):
        return Findings()
    redrawn, steps, sampled, changed = _FLOW_COUNTS if model.drawing_flow else _COUNTS
    share = 1 + int(np.prod(prep.given_shape) > 2**19)  # Each is enlarged to the images' own size on the way.

    def tiles(images: np.ndarray) -> Tensor:
        return torch.from_numpy(thumbnails.tiles(prep.channels_last(images), prep.low, prep.high, _SIDE))

    kinds = kinds_of(model, inputs, shown[:_CANDIDATES]).cpu().numpy()
    other = int(np.argmax(kinds != kinds[0])) or len(kinds) - 1
    originals, ends = data.images[shown[: redrawn // share]], data.images[shown[[0, other]]]
    pictures = {
        "reconstructions": torch.stack([*map(tiles, (originals, *generation.reconstruct(model, originals, "both")))]),
        "ends": tiles(ends),
        "interpolation": torch.stack([*map(tiles, generation.interpolate(model, ends, steps // share, "both"))]),
    }
    facts: dict[str, Any] = {}
    if model.hashes is not None:
        with suppress(EvaeError):  # The page's own samples fail in the same way, and it says why.
            samples = generation.sample(model, sampled // share, None, "both", prior=False, seed=0)
            seen = Images(samples, prep, torch.device("cpu"))[np.arange(len(samples))]
            nearest = hashing.CopyCheck(hashes_of(inputs.images, shown)).nearest(seen)[0].numpy()
            pictures["nearest"] = torch.stack([tiles(samples), tiles(data.images[shown[nearest]])])
    if kinds[other] != kinds[0]:
        names, strips, facts["counterfactuals"] = model.task.kind_names(model.classes), [], []
        for own, to in (kinds[[0, other]], kinds[[other, 0]]):
            before = data.images[shown[np.flatnonzero(kinds == own)[: changed // 2]]]
            after = generation.counterfactual(model, before, names[to])
            difference = thumbnails.difference(prep.channels_last(before), prep.channels_last(after), _SIDE)
            parts = (each.expand(difference.shape) for each in (tiles(before), tiles(after)))
            strips.append(torch.stack([*parts, torch.from_numpy(difference)], 1))
            facts["counterfactuals"] += [[str(names[own]), str(names[to])]] * len(before)
        pictures["counterfactuals"] = torch.cat(strips)
    return Findings(facts, pictures)


def hashes_of(images: Images, rows: np.ndarray) -> Tensor:
    return torch.cat([hashing.hashes(pixels) for _, pixels in Inputs(images).without_draws().batches(rows)])
