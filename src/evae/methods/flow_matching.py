"""Flow matching (Lipman et al., 2023) on a pretrained autoencoder's latent grids, conditioned on the EVAE's latents.

Time runs from noise at 0 to a grid at 1. A condition is one VAE's latents, standardised, and zeros for the other's.
"""

import itertools
import math

import torch
from torch import Tensor, nn

from evae.nets import residual
from evae.nets.moments import ClassMoments
from evae.nets.unet import UNet
from evae.nets.whitening import principal_axes
from evae.recipes.networks import ROLES
from evae.recipes.recipe import FlowRecipe
from evae.training.precision import fast_arithmetic
from evae.training.stages import Batch, Losses, ParameterGroup, Stage, Trainable, Update

_CONDITION_NOISE = 0.5  # Without it, a condition would name one training image.
_UNCONDITIONAL = 0.1  # Share of a batch, for classifier-free guidance (Ho and Salimans, 2022).
_LATER = 0.6  # The mean of the logit of training times. The condition leaves little to learn at the noisiest ones.
_SPREAD = 0.6  # Of sampled conditions, against that of the training images.
_GUIDANCE = 2.0
_STEPS = 12
_EDIT_FROM, _EDIT_DRAWS, _EDIT_GUIDANCE = 0.2, 2, 1.5


class _Condition(nn.Module):
    """From one VAE's latents, those of its view and then those of the pixels, to their leading principal components."""

    mean: Tensor
    axes: Tensor

    def __init__(self, recipe: FlowRecipe) -> None:
        super().__init__()
        self.latents, self.components = list(recipe.latents), recipe.components
        self.register_buffer("mean", torch.zeros(sum(recipe.latents)))
        self.register_buffer("axes", torch.zeros(sum(recipe.components), sum(recipe.latents)))
        self.moments = ClassMoments(recipe.kinds, sum(recipe.components))

    def adapt(self, latents: Tensor) -> None:
        blocks = []
        for part, count in zip(latents.split(self.latents, 1), self.components, strict=True):
            variances, axes = principal_axes(part, count)
            blocks.append(nn.functional.pad(axes / (variances.mean() + 1e-12).sqrt(), (0, 0, 0, count - len(axes))))
        self.mean.copy_(latents.mean(0))
        self.axes.copy_(torch.block_diag(*blocks))

    def observe(self, latents: Tensor, kinds: Tensor) -> None:
        self.moments.products.zero_()
        self.moments.observe(self(latents), kinds)

    def sample(self, kinds: Tensor) -> Tensor:
        return self.moments.sample(kinds, _SPREAD)

    def forward(self, latents: Tensor) -> Tensor:
        return (latents - self.mean) @ self.axes.T


class FlowMatching(Trainable):
    """A batch's inputs are each image's flattened grid, and then the base's and the scaffold's latents."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, recipe: FlowRecipe) -> None:
        super().__init__()
        self.recipe, self.shape = recipe, recipe.autoencoder.latent_shape
        self.conditions = nn.ModuleList(_Condition(recipe) for _ in ROLES)
        slots = len(ROLES) * sum(recipe.components)
        self.network = UNet(self.shape, recipe.width, recipe.blocks, slots, recipe.kinds + 1)
        self.register_buffer("mean", torch.zeros(self.shape[0], 1, 1))
        self.register_buffer("deviation", torch.ones(()))

    def condition(self, role: int) -> _Condition:
        found = self.conditions[role]
        assert isinstance(found, _Condition)
        return found

    def _split(self, inputs: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        size = math.prod(self.shape)
        return inputs[:, :size].view(-1, *self.shape), inputs[:, size:].chunk(len(ROLES), 1)

    def adapt(self, inputs: Tensor, kinds: Tensor, *, first: bool) -> None:
        """What the network has been trained on is set only the `first` time."""
        grids, latents = self._split(inputs)
        if first:
            self.mean.copy_(grids.mean((0, 2, 3))[:, None, None])
            self.deviation.copy_((grids - self.mean).std().clamp(min=1e-6))
        for role, each in enumerate(latents):
            if first:
                self.condition(role).adapt(each)
            self.condition(role).observe(each, kinds)

    def forward(self, batch: Batch, progress: float) -> Losses:
        grids, latents = self._split(batch.inputs)
        grids, count = (grids - self.mean) / self.deviation, len(grids)
        with torch.autocast(grids.device.type, enabled=False):
            both = torch.stack([self.condition(role)(each) for role, each in enumerate(latents)], 1)
        told = torch.rand(count, device=grids.device) > _UNCONDITIONAL
        chosen = nn.functional.one_hot(torch.randint_like(batch.targets, len(ROLES)), len(ROLES)) * told[:, None]
        conditions = ((both + _CONDITION_NOISE * torch.randn_like(both)) * chosen[..., None]).flatten(1)
        noise, time = torch.randn_like(grids), (torch.randn(count, device=grids.device) + _LATER).sigmoid()
        between = noise.lerp(grids, time.view(-1, 1, 1, 1))
        velocity = self.network(between, time, conditions, batch.targets.where(told, self.recipe.kinds))
        return {"flow": (velocity - (grids - noise)).square().mean()}

    def stages(self) -> list[Stage]:
        filters = residual.filters(self.network)
        others: list[Tensor] = [each for each in self.parameters() if not any(each is other for other in filters)]
        groups = [ParameterGroup(filters, "muon", 0.05), ParameterGroup(others, "adam", 4e-3)]
        return [Stage([Update(self, groups)], self.recipe.batch_size)]

    def _velocity(self, x: Tensor, time: float, role: int, z: Tensor, kinds: Tensor, guidance: float) -> Tensor:
        conditions = nn.functional.pad(z, (role * z.shape[1], (1 - role) * z.shape[1], 0, len(z)))
        kinds = nn.functional.pad(kinds, (0, len(z)), value=self.recipe.kinds)
        with fast_arithmetic(x.device):
            told, free = self.network(torch.cat([x, x]), x.new_full((2 * len(x),), time), conditions, kinds).chunk(2)
        return torch.lerp(free, told, guidance)

    def generate(self, noise: Tensor, role: int, z: Tensor, kinds: Tensor) -> Tensor:
        """Grids, by the two-step Adams-Bashforth method. `z` has been through the role's `condition`."""
        x, last = noise, None
        for step in range(_STEPS):
            velocity = self._velocity(x, step / _STEPS, role, z, kinds, _GUIDANCE)
            x, last = x + (velocity if last is None else last.lerp(velocity, 1.5)) / _STEPS, velocity
        return x * self.deviation + self.mean

    def edit(self, grids: Tensor, role: int, before: tuple[Tensor, Tensor], after: tuple[Tensor, Tensor]) -> Tensor:
        """FlowEdit (Kulikov et al., 2025): real grids follow the difference between two conditions' velocities.

        Each condition is `z` and the kinds.
        """
        source, change = (grids - self.mean) / self.deviation, torch.zeros_like(grids)
        for start, end in itertools.pairwise(torch.linspace(_EDIT_FROM, 1, _STEPS + 1).tolist()):
            velocities = []
            for noise in torch.randn(_EDIT_DRAWS, *self.shape).to(grids):  # The same for every image.
                x = noise.lerp(source, start)
                velocities.append(
                    self._velocity(x + change, start, role, *after, _EDIT_GUIDANCE)
                    - self._velocity(x, start, role, *before, _EDIT_GUIDANCE)
                )
            change += (end - start) * torch.stack(velocities).mean(0)
        return grids + change * self.deviation
