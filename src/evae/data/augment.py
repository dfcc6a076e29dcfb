"""Batched augmentation, with a separate draw for each image, and its choice from the data."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Augmentation:
    """Each number is an amount at full strength. The defaults change nothing."""

    shift: float = 0.0  # Share of a side. Like `flip`, it is part of the weak view.
    flip: bool = False
    warped: float = 0.0  # Share of images that are rotated, sheared, zoomed and bent.
    turn: float = 0.26  # Radians.
    stretch: float = 0.15
    bend: float = 0.0
    light: float = 0.0  # Brightness, contrast and colour.
    cutout: float = 0.0  # Share of a side.
    noise: float = 0.0  # Deviation, in intensities of 0-1.

    @torch.no_grad()
    def __call__(self, x: Tensor, strength: float | Tensor = 1.0) -> Tensor:
        """`x` is (N, channels, *space). Strength 0 gives the weak view; a tensor gives one strength per image."""
        strength = torch.ones(len(x), device=x.device) * strength
        with torch.autocast(x.device.type, enabled=False):
            if self.shift or self.flip or self.warped:
                x = self._moved(x, strength)
            if self.light:
                x = self._lit(x, strength)
            if self.cutout:
                x = self._cut(x, strength)
            if self.noise:
                x = x + torch.randn_like(x) * _per_image(self.noise * strength, x)
        return x

    def _moved(self, x: Tensor, strength: Tensor) -> Tensor:
        n, dims = len(x), x.ndim - 2
        sides = torch.stack([x.new_full((), side) for side in reversed(x.shape[2:])])  # In the grid's x, y, z order.
        amount = (strength * (torch.rand_like(strength) < self.warped))[:, None, None]
        angles, identity = amount * self.turn * _uniform(x, n, dims, dims).tril(-1), torch.eye(dims, device=x.device)
        small = (angles - angles.mT) / 16
        rotation = torch.linalg.matrix_power(identity + small + small @ small / 2, 16)  # The matrix exponential.
        stretch = amount * self.stretch * (_uniform(x, n, dims, dims) + 0.7 * _uniform(x, n, 1, 1) * identity)
        matrix = (identity + stretch) @ rotation * sides / sides[:, None]
        if self.flip:
            matrix[:, 0] *= 2 * (_uniform(x, n, 1) > 0) - 1
        shift = (_uniform(x, n, dims) * sides * self.shift).round() * 2 / sides  # Whole pixels, which do not blur.
        grid = functional.affine_grid(torch.cat([matrix, shift[..., None]], 2), list(x.shape), align_corners=False)
        if self.bend:
            field = torch.randn(n, dims, *[5] * dims, device=x.device)
            mode = "bilinear" if dims == 2 else "trilinear"
            field = functional.interpolate(field * _per_image(self.bend * amount, x), x.shape[2:], mode=mode)
            grid += field.movedim(1, -1)
        edge = 1 - 1 / sides  # Clamping repeats the border, which not every device's `grid_sample` can do.
        return functional.grid_sample(x, grid.clamp_(-edge, edge), align_corners=False)

    def _lit(self, x: Tensor, strength: Tensor) -> Tensor:
        def draw(most: float, channels: int = 1) -> Tensor:
            return _per_image(_uniform(x, len(x), channels) * (most * self.light * strength)[:, None], x)

        if x.shape[1] == 3:
            x = torch.lerp(x.mean(1, keepdim=True), x, 1 + draw(0.7)) + draw(0.04, 3)
        return (torch.lerp(_per_image(x.flatten(1).mean(1), x), x, draw(0.5).exp()) * draw(0.3).exp()).clamp_(0, 1)

    def _cut(self, x: Tensor, strength: Tensor) -> Tensor:
        inside = torch.ones_like(strength, dtype=torch.bool)[:, None]
        for side in x.shape[2:]:
            offsets = torch.linspace(0, 1, side, device=x.device) - torch.rand_like(strength)[:, None]
            near = offsets.abs() < self.cutout / 2 * strength[:, None]
            inside = inside[..., None] & near.view(len(x), *[1] * (inside.ndim - 1), side)
        return torch.where(inside, _per_image(x.flatten(1).mean(1), x), x)


def _uniform(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape).uniform_(-1, 1)


def _per_image(values: Tensor, x: Tensor) -> Tensor:
    return values.view(len(x), -1, *[1] * (x.ndim - 2))


def choose(x: Tensor, labelled: Tensor, labels: Tensor, *, registered: bool, flip: bool | None) -> Augmentation:
    """From a sample of the training images and one of the labelled ones."""
    if registered:
        return Augmentation(flip=bool(flip), noise=0.5 * float(x.var(0).mean().sqrt()))
    colour = x.shape[1] == 3 and bool((x != x[:, :1]).any())
    if flip is None:
        # Grey images are never mirrored unasked: they are mostly writing or scans, where left is not right.
        flip = colour and _is_symmetric(x, labels.new_zeros(len(x))) and _is_symmetric(labelled, labels)
    if x.ndim == 5:  # Volumes are measurements: sizes and intensities mean something, and a lesion must not be cut out.
        return Augmentation(shift=0.1, flip=flip, warped=1, stretch=0.05)
    if is_drawing(x):
        return Augmentation(shift=0.11, flip=flip, warped=1, bend=0.05, light=0.6, cutout=0.3)
    if colour:
        return Augmentation(shift=0.11, flip=flip, warped=0.25, light=0.6, cutout=0.3)
    return Augmentation(shift=0.08, flip=flip, warped=0.5, light=0.3, cutout=0.2)


def is_drawing(x: Tensor) -> bool:
    """Shapes on a plain ground: most pixels are near one of the two ends of the range."""
    return bool(((x - 0.5).abs() > 0.35).float().mean() > 0.6)


def _is_symmetric(x: Tensor, labels: Tensor) -> bool:
    """Whether a linear rule per class fails to tell images from their mirror images, by layout and by slant."""
    if len(x) < 2 or min(x.shape[-2:]) < 2:
        return True
    x = x.flatten(1, -3)
    slant = (x.diff(dim=-1)[..., 1:, :] + x.diff(dim=-1)[..., :-1, :]) * (
        x.diff(dim=-2)[..., 1:] + x.diff(dim=-2)[..., :-1]
    )
    for odd in (x - x.flip(-1), slant.mean(1, keepdim=True).mean((-2, -1))):  # Both change sign in a mirror.
        odd = functional.normalize(odd.flatten(1))
        sums = odd.new_zeros(int(labels.max()) + 1, odd.shape[1]).index_add_(0, labels, odd)
        votes = (odd * (sums[labels] - odd)).sum(1).sign()  # Leave one out. +1 where the rule is right.
        sizes = torch.bincount(labels)
        leads = odd.new_zeros(len(sizes)).index_add_(0, labels, votes)
        if (leads > 0.4 * sizes + 1.5 * sizes.sqrt()).any() or leads.sum() > 0.5 * len(x):
            return False
    return True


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
    return bool(
        one_picture
        or (standardised and x.mean((*range(1, x.ndim),)).std() < 0.5 * deviations.mean() and (~varying).any())
    )
