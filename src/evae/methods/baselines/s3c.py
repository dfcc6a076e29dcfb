"""Spike-and-slab sparse coding (Goodfellow, Courville and Bengio, 2012), with a linear SVM on the pooled spikes.

h_i ~ Bernoulli(sigmoid(b_i)),  s_i ~ N(h_i μ_i, 1/a_i),  v ~ N(W(h∘s), 1/β),  with unit columns in W.
"""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from evae.data.statistics import DataSample
from evae.methods.method import Method
from evae.nets.whitening import patches, principal_axes
from evae.recipes.networks import Networks
from evae.training.stages import Batch, Losses, ParameterGroup, Stage, Update

PATCH = 6
UNITS = 192
ITERATIONS = 4
DAMPING = 0.5
GRID = 3
PENALTY = 2.0  # On the SVM's squared weights, per standardised feature, against the summed loss.


class S3C(Method):
    patch_mean: Tensor
    whitening: Tensor
    takes_backbone = False

    def __init__(self, networks: Networks) -> None:
        super().__init__(networks)
        channels, *space = self.recipe.data.shape
        self.size, self.stride = min(PATCH, *space), self.recipe.baselines.patch_stride
        values, units = channels * self.size ** len(space), round(UNITS * self.recipe.width)
        self.register_buffer("patch_mean", torch.zeros(values))
        self.register_buffer("whitening", torch.eye(values))
        self.w = nn.Parameter(functional.normalize(torch.randn(values, units), dim=0))
        self.b, self.mu = nn.Parameter(torch.full((units,), -4.0)), nn.Parameter(torch.full((units,), 2.0))
        self.log_a, self.log_beta = nn.Parameter(torch.zeros(units)), nn.Parameter(torch.zeros(()))
        features = units * GRID ** len(space)
        self.svm = nn.Sequential(nn.BatchNorm1d(features, affine=False), nn.Linear(features, self.recipe.classes))

    def _normalised_patches(self, x: Tensor) -> Tensor:
        v = patches(x, self.size, self.stride)
        variance, mean = torch.var_mean(v, -1, keepdim=True, correction=0)
        return (v - mean) / (variance + 0.01 * self.recipe.data.pixel_variance / self.recipe.data.pixels).sqrt()

    def adapt(self, sample: DataSample) -> None:
        v = self._normalised_patches(sample.pixels[:500]).flatten(0, -2)
        variances, axes = principal_axes(v, v.shape[1])
        self.patch_mean.copy_(v.mean(0))
        self.whitening.copy_(axes.T @ (axes / (variances + 0.1).sqrt()[:, None]))

    def visible(self, x: Tensor) -> Tensor:
        return ((self._normalised_patches(x) - self.patch_mean) @ self.whitening).float()

    @torch.no_grad()
    def infer(self, v: Tensor, iterations: int = ITERATIONS) -> tuple[Tensor, Tensor]:
        """ĥ and ŝ of the mean-field posterior, by damped parallel updates."""
        a, beta = self.log_a.exp(), self.log_beta.exp()
        drive = (v @ self.w).float() * beta
        rivalry = (self.w.T @ self.w).float().fill_diagonal_(0) * beta
        constant = self.b + 0.5 * (a / (a + beta)).log()
        h, s = self.b.sigmoid().expand_as(drive), self.mu.expand_as(drive)
        for _ in range(iterations):
            new, cap = s.lerp((a * self.mu + drive - (h * s) @ rivalry) / (a + beta), DAMPING), s.abs() / 2
            s = new.where(new * s >= 0, new.clamp(-cap, cap))
            r = drive - (h * s) @ rivalry
            h = h.lerp(torch.sigmoid(constant + s * (r - 0.5 * beta * s) - 0.5 * a * (s - self.mu).square()), DAMPING)
        return h, s

    def forward(self, batch: Batch, progress: float) -> Losses:
        """Minus the expected log joint, with the posterior held fixed."""
        v = self.visible(batch.inputs).flatten(0, -2)
        v = v[torch.randint(len(v), (8 * len(batch.inputs),), device=v.device)]
        h, s = self.infer(v, 2 * ITERATIONS)
        a, beta = self.log_a.exp(), self.log_beta.exp()
        spread_on, spread_off = 1 / (a + beta).detach(), 1 / a.detach()  # Variances of s given h = 1 and h = 0.
        error = (v - (h * s) @ self.w.T).square().sum(1) + (h * (s.square() + spread_on) - (h * s).square()).sum(1)
        slab_error = h * ((s - self.mu).square() + spread_on) + (1 - h) * spread_off
        return {
            "patches": 0.5 * (beta * error.mean() - v.shape[1] * (self.log_beta - math.log(2 * math.pi))),
            "slabs": 0.5 * (a * slab_error.mean(0) - self.log_a).sum(),
            "spikes": functional.binary_cross_entropy_with_logits(self.b, h.mean(0), reduction="sum"),
        }

    def after_step(self, step: int) -> None:
        self.w.copy_(functional.normalize(self.w, dim=0))

    def embed(self, x: Tensor) -> Tensor:
        h = self.infer(self.visible(x))[0].movedim(-1, 1)
        pool = functional.adaptive_avg_pool2d if h.ndim == 4 else functional.adaptive_avg_pool3d
        return pool(h.cpu() if h.is_mps else h, GRID).flatten(1).sqrt().to(x.device)  # MPS has no such pooling.

    def hinge(self, batch: Batch, progress: float) -> Losses:
        """The one-against-all SVM with a squared hinge, in its primal form."""
        signs = 2 * functional.one_hot(batch.labels, self.recipe.classes) - 1
        margins = signs * self.svm(self.embed(batch.labelled)).float()
        weight = self.svm.get_parameter("1.weight")
        return {
            "hinge": (1 - margins).relu().square().sum(1).mean(),
            "weights": PENALTY * weight.shape[1] * weight.square().sum() / self.recipe.data.labelled,
        }

    def stages(self) -> list[Stage]:
        dictionary = ParameterGroup([self.w, self.b, self.mu, self.log_a, self.log_beta], "adam", 1e-2)
        svm = ParameterGroup(list(self.svm.parameters()), "adam", 1e-3)
        return [
            Stage([Update(self, [dictionary])], images=self.recipe.optimiser.batch_size, share=0.4),
            Stage([Update(self.hinge, [svm])], labelled=self.recipe.optimiser.batch_size, share=0.6),
        ]

    def probabilities(self, x: Tensor) -> Tensor:
        return cast(Tensor, (2 * self.svm(self.embed(x))).softmax(1))  # Margins, not calibrated probabilities.
