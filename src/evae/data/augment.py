"""Batched augmentation, with a separate draw for each image."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

ANY_TURN = 2.5  # About each axis, this spreads rotations nearly evenly.
_TEST_SHIFTS = ((1, 1), (-1, -1), (2, -1), (-1, 2))  # In 32nds of a side: each phase of a strided first layer.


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
    shifts_at_test: bool = False  # Whether predictions are also averaged over small shifts.
    cutmix: float = 0.0  # Share of cutouts that show another image of the batch. The label stays.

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

    def at_test_time(self, x: Tensor) -> list[Tensor]:
        """Test-time augmentation: exact symmetries and, if wanted, small shifts. Predictions are their mean."""
        views = [x]
        if self.turn >= ANY_TURN:
            views += [x.flip(axes) for axes in itertools.combinations(range(2, x.ndim), 2)]  # Half turns.
        views += [view.flip(-1) for view in views if self.flip]
        return [*views, *map(_shifted, itertools.cycle(views), _TEST_SHIFTS if self.shifts_at_test else ())]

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
        filling = _per_image(x.flatten(1).mean(1), x)
        if self.cutmix:
            filling = x.roll(1, 0).where(_per_image(torch.rand_like(strength) < self.cutmix, x), filling)
        return torch.where(inside, filling, x)


def _shifted(x: Tensor, by: tuple[int, int]) -> Tensor:
    for axis, amount in zip((-2, -1), by, strict=True):
        side = x.shape[axis]
        rows = torch.arange(side, device=x.device) + amount * max(1, side // 32)
        x = x.index_select(axis, rows.clamp(0, side - 1))
    return x


def _uniform(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape).uniform_(-1, 1)


def _per_image(values: Tensor, x: Tensor) -> Tensor:
    return values.view(len(x), -1, *[1] * (x.ndim - 2))
