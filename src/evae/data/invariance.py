"""How far each distortion can go before it may change an image's class, measured on the training images.

Two tests limit it. An image must stay about as near to its nearest other image as it was: turned digits pass, since
people write at a slant, and turned clothes and chest X-rays pass only a little. And a labelled image's nearest other
labelled image must still be of its class nearly as often, which is affinity (Gontijo-Lopes et al., 2020).
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evae.data.augment import Augmentation

_FULL = Augmentation(shift=0.11, bend=0.05, light=0.6, cutout=0.3)
_STRENGTHS = np.linspace(1, 0.2, 5)
_QUERIES = 300
_SIDE = 16  # Distances are taken at this size, at which resampling's blur counts for little.
_MOST_GROWTH = 1.1  # Of the distance to the nearest other image.
_MOST_LOSS = 0.2  # Of the nearest neighbours' accuracy above chance.
_BENDS = 8


class _Neighbours:
    """The nearest of some images to distorted copies of them, apart from each one's own original and its duplicates."""

    def __init__(self, images: Tensor) -> None:
        height, width = (min(side, 2 * _SIDE) for side in images.shape[2:])
        images = functional.adaptive_avg_pool2d(images, (height, width))
        self.rows = torch.arange(_QUERIES) % len(images)
        self.queries, self.pool = images[self.rows], _coarse(images)
        self.itself = torch.cdist(self.pool[self.rows], self.pool) < 0.02 * self.pool.std(0, correction=0).norm()
        self.itself[torch.arange(_QUERIES), self.rows] = True

    def __call__(self, distortion: Augmentation, strength: float = 1.0) -> tuple[Tensor, Tensor]:
        """Distances, and rows."""
        distances = torch.cdist(_coarse(distortion(self.queries, strength)), self.pool)
        nearest = distances.masked_fill_(self.itself, torch.inf).min(1)
        return nearest.values, nearest.indices


def measured_augmentation(x: Tensor, labelled: Tensor, labels: Tensor, flip: bool) -> Augmentation:
    """From a sample of the training images, (N, channels, height, width), and one of the labelled ones."""
    among_all, among_labelled = _Neighbours(x), _Neighbours(labelled) if len(labels) else None
    before = among_all(Augmentation())[0]

    def growth(after: Tensor) -> float:
        return float((after / before).log().nanmean().exp().nan_to_num(1))

    def skill(distortion: Augmentation, strength: float = 1.0) -> float:
        if among_labelled is None:
            return 0
        right = labels[among_labelled(distortion, strength)[1]] == labels[among_labelled.rows]
        return float(right.float().mean() - (labels.bincount() / len(labels)).square().sum())

    def strongest(distortion: Augmentation) -> float:
        strength = _up_to(_MOST_GROWTH, [growth(among_all(distortion, each)[0]) for each in _STRENGTHS])
        if (plain := skill(Augmentation())) > 0.3:  # Otherwise the pixels' neighbours say too little of the class.
            strength = min(strength, _up_to(_MOST_LOSS, [1 - skill(distortion, each) / plain for each in _STRENGTHS]))
        return strength

    geometry = strongest(Augmentation(warped=1))
    # Where bending brings images nearer to their neighbours, shape is much of what varies within a class.
    bend = Augmentation(warped=1, turn=0, stretch=0, bend=_FULL.bend)
    nearest = torch.stack([among_all(bend)[0] for _ in range(_BENDS)]).amin(0)
    elastic = round(float(np.interp(growth(nearest), [0.9, 0.95], [1, 0])), 1)
    return replace(
        _FULL,
        flip=flip,
        shift=_FULL.shift * geometry,
        turn=_FULL.turn * geometry,
        stretch=_FULL.stretch * geometry,
        bend=_FULL.bend * elastic * geometry,
        warped=0.25 + 0.5 * elastic,  # Never all: resampling blurs, and the network must know sharp images too.
        light=_FULL.light * strongest(Augmentation(light=_FULL.light)),
        cutout=_FULL.cutout * strongest(Augmentation(cutout=_FULL.cutout)),
    )


def _up_to(limit: float, harms: list[float]) -> float:
    """The strength at which the harm, measured at each of `_STRENGTHS`, reaches the limit."""
    return round(float(np.interp(limit, np.maximum.accumulate(harms[::-1]), _STRENGTHS[::-1])), 2)


def _coarse(x: Tensor) -> Tensor:
    return functional.avg_pool2d(x, 2 if min(x.shape[2:]) > _SIDE else 1).flatten(1)
