"""What kind of images these are, and so which distortions keep their class."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evae.data.augment import ANY_TURN, Augmentation
from evae.data.images import Inputs
from evae.data.invariance import measured_augmentation
from evae.data.targets import Targets

_SAMPLED_IMAGES = 2000
_SAMPLED_VALUES = 2**24


@dataclass(frozen=True)
class DataSample:
    """Random training images, from which a recipe is chosen and frozen layers are fitted."""

    inputs: Tensor  # As the view shows them,
    pixels: Tensor  # and as they are.
    labelled: Tensor  # The view of some labelled images.
    labels: Tensor  # Their strata.

    @classmethod
    def of(cls, inputs: Inputs, targets: Targets, seed: int) -> DataSample:
        rows = sampled(np.arange(len(inputs)), inputs.images.array, seed)
        labelled = sampled(np.flatnonzero(targets.known), inputs.images.array, seed)
        return cls(*inputs[rows], inputs[labelled][0], torch.from_numpy(targets.strata[labelled]))


def sampled(rows: np.ndarray, images: np.ndarray, seed: int) -> np.ndarray:
    count = max(20, min(_SAMPLED_IMAGES, _SAMPLED_VALUES // images[0].size))
    return np.random.default_rng(seed).permutation(rows)[:count]


def summed_variance(x: Tensor) -> float:
    return float(x.var(0, correction=0).sum())


def augmentation_for(sample: DataSample, registered: bool, two_valued: bool, flip: bool | None) -> Augmentation:
    x, labelled, labels = sample.pixels, sample.labelled, sample.labels
    if registered:
        return Augmentation(flip=bool(flip), noise=0.5 * float(x.var(0).mean().sqrt()))
    colour = x.shape[1] == 3 and bool((x != x[:, :1]).any())
    if flip is None:
        # Grey images are never mirrored unasked: they are mostly writing or scans, where left is not right.
        flip = colour and _is_symmetric(x, labels.new_zeros(len(x))) and _is_symmetric(labelled, labels)
    if x.ndim == 4:
        return measured_augmentation(x, labelled, labels, flip)
    if two_valued and not _pose_matters(labelled, labels):
        return Augmentation(shift=0.1, flip=flip, warped=1, turn=ANY_TURN, stretch=0.05)
    # Volumes are measurements: sizes and intensities mean something, and a lesion must not be cut out.
    return Augmentation(shift=0.1, flip=flip, warped=1, stretch=0.05)


def is_saturated(x: Tensor) -> bool:
    """Most pixels are near one of the two ends of the range."""
    return bool(((x - 0.5).abs() > 0.35).float().mean() > 0.6)


def _is_symmetric(x: Tensor, labels: Tensor) -> bool:
    """Whether a linear rule per class fails to tell images from their mirror images, by layout and by slant."""
    if len(x) < 2 or min(x.shape[-2:]) < 2:
        return True
    x = x.flatten(1, -3)
    across, down = x.diff(dim=-1), x.diff(dim=-2)
    slant = (across[..., 1:, :] + across[..., :-1, :]) * (down[..., 1:] + down[..., :-1])
    for odd in (x - x.flip(-1), slant.mean(1, keepdim=True).mean((-2, -1))):  # Both change sign in a mirror.
        odd = functional.normalize(odd.flatten(1))
        sums = odd.new_zeros(int(labels.max()) + 1, odd.shape[1]).index_add_(0, labels, odd)
        hits = (odd * (sums[labels] - odd)).sum(1).sign()  # Leave one out. +1 where the rule is right.
        sizes = torch.bincount(labels)
        leads = odd.new_zeros(len(sizes)).index_add_(0, labels, hits)
        if (leads > 0.4 * sizes + 1.5 * sizes.sqrt()).any() or leads.sum() > 0.5 * len(x):
            return False
    return True


def _pose_matters(x: Tensor, labels: Tensor) -> bool:
    """Whether the classes of solid shapes may differ in place or direction, as their first three moments show."""
    if len(x) < 20:
        return True
    mass = functional.normalize((x - x.median()).abs().sum(1).flatten(1), p=1)
    points = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in x.shape[2:]))
    centres = mass @ points
    products, squares = ((each[:, :, None] * each[:, None]).flatten(1) for each in (points, centres))
    moments = torch.cat([centres, functional.normalize(mass @ products - squares), mass @ points**3], 1)
    return bool((variance_between_classes(moments, labels) > 0.2 * moments.var(0) + 1e-9).any())


def variance_between_classes(rows: Tensor, labels: Tensor) -> Tensor:
    """Of each column, once every row is replaced by its class's mean."""
    members = functional.one_hot(labels).float()
    class_means = members.T @ rows / members.sum(0).clamp(min=1)[:, None]
    return class_means[labels].var(0)


def is_registered(x: Tensor) -> bool:
    """Whether images share one fixed frame, as in fMRI: all nearly one picture, or standardised voxel by voxel."""
    if len(x) < 20:
        return False
    variances, means = torch.var_mean(x, 0)
    varying = variances > 0
    if not varying.any():
        return False
    one_picture = variances.mean() < 0.005 * means.var()
    deviations = variances[varying].sqrt()
    standardised = means.std() < 0.15 * deviations.mean() and deviations.std() < 0.1 * deviations.mean()
    steady = x.flatten(1).mean(1).std() < 0.5 * deviations.mean()
    return bool(one_picture or (standardised and steady and not varying.all()))
