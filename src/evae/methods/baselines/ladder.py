"""The ladder network's Γ model (Rasmus et al., 2015), which denoises only the top layer."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, cross_entropy, mse_loss

from evae.methods.method import ClassifierMethod, frozen_statistics
from evae.nets.classifiers import ConvTrunk
from evae.nets.layers import NORM, output_shape
from evae.recipes.networks import Networks
from evae.training.stages import Batch, Losses, ParameterGroup, Stage, Update

WEIGHT = 4.0


class Ladder(ClassifierMethod):
    takes_backbone = False

    def __init__(self, networks: Networks) -> None:
        super().__init__(networks, ema=False)
        trunk, classes = self.classifier.trunk, self.recipe.classes
        if isinstance(trunk, nn.Sequential) and not isinstance(trunk, ConvTrunk):
            _normalise_before_activations(trunk, self.recipe.data.shape)
        # A `ConvTrunk` gets its input's noise after the whitening, like the authors' network.
        deviation = (self.recipe.data.pixel_variance / self.recipe.data.pixels) ** 0.5
        self.input_noise = 0 if isinstance(trunk, ConvTrunk) else self.recipe.baselines.noise * deviation
        self.top = nn.BatchNorm1d(classes, affine=False)
        self.gamma, self.beta = nn.Parameter(torch.ones(classes)), nn.Parameter(torch.zeros(classes))
        # a, b, c, d and e of a·sigmoid(bu + c) + du + e, for m and for v.
        self.denoiser = nn.Parameter(torch.tensor([0.0, 1, 0, 0, 0])[:, None, None, None].repeat(1, 2, 1, classes))

    def forward(self, batch: Batch, progress: float) -> Losses:
        x = torch.cat([self.augment(batch.labelled), self.augment(batch.inputs, 0)])
        split = len(batch.labels)
        clean = self.classifier(x)
        z, (variance, mean) = self.top(clean), torch.var_mean(clean, 0, correction=0)
        with frozen_statistics(self):
            z_noisy = self._noisy(self.top(self._noisy_pass(x)))
        logits = self.gamma * (z_noisy + self.beta)
        u = batch_norm(logits.softmax(1), None, None, training=True)
        a, b, c, d, e = self.denoiser
        m, v = a * torch.sigmoid(b * u + c) + d * u + e
        z_hat = (z_noisy - m) * v + m
        return {
            "labels": cross_entropy(logits[:split], batch.labels),
            "denoising": WEIGHT * mse_loss(((z_hat - mean) / (variance + self.top.eps).sqrt())[split:], z[split:]),
        }

    def _noisy_pass(self, x: Tensor) -> Tensor:
        activations = [module for module in self.classifier.modules() if isinstance(module, nn.ReLU)]
        hooks = [module.register_forward_pre_hook(lambda _, inputs: self._noisy(*inputs)) for module in activations]
        try:
            return cast(Tensor, self.classifier(x + self.input_noise * torch.randn_like(x)))
        finally:
            for hook in hooks:
                hook.remove()

    def _noisy(self, z: Tensor) -> Tensor:
        # Only a flat float32 tensor gets the vectorised generator, which is several times faster.
        noise = torch.randn(z.numel(), device=z.device).to(z.dtype)
        return z.add(noise.as_strided(z.shape, z.stride()), alpha=self.recipe.baselines.noise)

    def stages(self) -> list[Stage]:
        top = ParameterGroup([self.gamma, self.beta, self.denoiser], "adam", 2e-2)
        return [Stage([Update(self, [*self.networks.groups(self.classifier), top])], *self.batch_sizes())]

    def logits(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.gamma * (self.top(self.classifier(x)) + self.beta))


def _normalise_before_activations(trunk: nn.Sequential, shape: tuple[int, ...]) -> None:
    for position in reversed(range(len(trunk))):
        if isinstance(trunk[position], nn.ReLU):
            channels, *space = output_shape(nn.Sequential(*list(trunk)[:position]), shape)
            trunk.insert(position, NORM[len(space)](channels) if space else nn.BatchNorm1d(channels))
