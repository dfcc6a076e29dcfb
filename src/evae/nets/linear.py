"""Linear-Gaussian VAEs on a backbone's features."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

_COMPONENTS = 256
_NOISE = 0.3  # The decoder's variance, as a share of a component's mean variance.


class LinearVAE(nn.Module):
    """q(z|x) = N(Ex, S) and p(x|z) = N(Dᵀz, I), where x holds the principal components of standardised features."""

    mean: Tensor
    axes: Tensor
    encoder: Tensor

    def __init__(self, features: int, latent_dim: int) -> None:
        super().__init__()
        components = min(features, _COMPONENTS)
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("axes", torch.zeros(components, features))
        self.register_buffer("encoder", torch.zeros(latent_dim, components))

    def adapt(self, features: Tensor) -> None:
        deviation = features.std(0, correction=0)
        scale = 1 / deviation.clamp(min=max(1e-6, 0.01 * float(deviation.median())))
        self.mean.copy_(features.mean(0))
        rank = min(len(self.axes) + 16, *features.shape)
        axes = torch.svd_lowrank((features - self.mean) * scale, rank)[2].T[: min(len(self.axes), len(features) - 1)]
        self.axes.zero_()[: len(axes)] = axes * scale
        self.axes /= (_NOISE * self(features)[:, : len(axes)].square().mean()).sqrt().clamp(min=1e-6)

    def forward(self, features: Tensor) -> Tensor:
        """x, in units of the decoder's deviation."""
        return (features - self.mean) @ self.axes.T


@dataclass
class LinearPosterior:
    encoder: Tensor  # E
    covariance: Tensor  # S

    def best_decoder(self, moments: Tensor) -> Tensor:
        """D, which is the regression of x on z. `moments` is E[xxᵀ]."""
        cross = self.encoder @ moments
        decoder: Tensor = torch.linalg.solve(cross @ self.encoder.T + self.covariance, cross)
        return decoder
