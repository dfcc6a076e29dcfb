"""The base's diagonal Gaussian posterior, the scaffold's full-rank one, and the layers that produce them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Gaussian:
    """q(z|x) = N(μ, LLᵀ) with L = diag(σ) + `lower`. Without `lower` it is diagonal."""

    mean: Tensor  # (N, K)
    log_sigma: Tensor  # (N, K)
    lower: Tensor | None = None  # (N, K, K), zero on and above the diagonal

    def transform(self, noise: Tensor) -> Tensor:
        """z = μ + Lε, for noise of shape (samples, N, K)."""
        z = self.mean + self.log_sigma.exp() * noise
        if self.lower is None:
            return z
        with torch.autocast(noise.device.type, enabled=False):
            return z + torch.einsum("nij,snj->sni", self.lower, noise)

    def noise(self, samples: int) -> Tensor:
        return torch.randn(samples, *self.mean.shape, device=self.mean.device)

    def log_prob_of(self, noise: Tensor) -> Tensor:
        """log q(z|x) at z = transform(noise)."""
        return standard_normal_log_prob(noise) - self.log_sigma.sum(-1)

    def kl(self) -> Tensor:
        """KL(q ‖ N(0, I)) = ½(‖L‖²_F + ‖μ‖² − K) − Σ log L_kk, per image."""
        kl = (0.5 * ((2 * self.log_sigma).expm1() + self.mean.square()) - self.log_sigma).sum(-1)
        return kl if self.lower is None else kl + 0.5 * self.lower.square().sum((-2, -1))


def standard_normal_log_prob(z: Tensor) -> Tensor:
    return -0.5 * (z.square().sum(-1) + z.shape[-1] * math.log(2 * math.pi))


class DiagonalPosterior(nn.Module):
    def __init__(self, features: int, latent_dim: int) -> None:
        super().__init__()
        self.moments = nn.Linear(features, 2 * latent_dim)

    def forward(self, features: Tensor) -> Gaussian:
        mean, log_sigma = self.moments(features).float().chunk(2, dim=-1)
        return Gaussian(mean, log_sigma.clamp(max=5))  # One wild step must not overflow σ².


class FullRankPosterior(DiagonalPosterior):
    """Starts diagonal. The K(K−1)/2 other entries come from a narrow layer, so they cost little."""

    positions: Tensor

    def __init__(self, features: int, latent_dim: int, bottleneck: int = 16) -> None:
        super().__init__(features, latent_dim)
        rows, columns = torch.tril_indices(latent_dim, latent_dim, offset=-1)
        self.register_buffer("positions", rows * latent_dim + columns, persistent=False)
        self.narrow = nn.Linear(features, bottleneck)
        self.weight = nn.Parameter(torch.zeros(len(rows), bottleneck))
        self.bias = nn.Parameter(torch.zeros(len(rows)))

    def forward(self, features: Tensor) -> Gaussian:
        diagonal = super().forward(features)
        n, k = diagonal.mean.shape
        entries = nn.functional.linear(self.narrow(features).tanh(), self.weight, self.bias).float()
        lower = entries.new_zeros(n, k * k).index_copy(1, self.positions, entries).view(n, k, k)
        # Each row is in units of its own σ: otherwise optimiser noise in K − 1 entries swamps a small σ.
        return Gaussian(diagonal.mean, diagonal.log_sigma, lower * (diagonal.log_sigma.exp() / math.sqrt(k))[..., None])
