"""p(x|z). Each takes a decoder's raw output, (samples, N, D), and flattened images in 0-1, (N, D)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss


class Likelihood(nn.Module):
    def mean(self, output: Tensor) -> Tensor:
        return output.sigmoid()

    def forward(self, output: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean, and log p(x|z) of shape (samples, N)."""
        raise NotImplementedError

    def largest_variance(self) -> Tensor | float:
        """λ_max of the covariance, which sets α_c."""
        raise NotImplementedError


class Bernoulli(Likelihood):
    def forward(self, output: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        losses = binary_cross_entropy_with_logits(output, x.expand_as(output), reduction="none")
        return self.mean(output), -losses.sum(-1)

    def largest_variance(self) -> float:
        return 0.25


class DiagonalGaussian(Likelihood):
    """N(mean, σ²I). Table 1's mean is a sigmoid; a linear one is what the α law assumes."""

    def __init__(self, sigma: float, *, sigmoid: bool) -> None:
        super().__init__()
        self.sigma, self.sigmoid = sigma, sigmoid

    def mean(self, output: Tensor) -> Tensor:
        return output.sigmoid() if self.sigmoid else 0.25 * output + 0.5  # The sigmoid's tangent at 0.

    def forward(self, output: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, constant = self.mean(output), x.shape[-1] * math.log(self.sigma * math.sqrt(2 * math.pi))
        return mean, mse_loss(mean, x.expand_as(mean), reduction="none").sum(-1) * (-0.5 / self.sigma**2) - constant

    def largest_variance(self) -> Tensor | float:
        return self.sigma**2


class LowRankGaussian(DiagonalGaussian):
    """N(mean, σ²(I + WWᵀ)), with one learned W for all images."""

    def __init__(self, sigma: float, pixels: int, *, sigmoid: bool, rank: int = 8) -> None:
        super().__init__(sigma, sigmoid=sigmoid)
        self.factor = nn.Parameter(torch.randn(pixels, rank) * 0.1 / math.sqrt(pixels))

    def forward(self, output: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, diagonal = super().forward(output, x)
        with torch.autocast(x.device.type, enabled=False):
            # Woodbury's identity and the determinant lemma, on I + WᵀW = CCᵀ.
            gram = self.factor.T @ self.factor
            root = torch.linalg.cholesky_ex(gram + torch.eye(len(gram), device=x.device)).L
            projected = ((x - mean) / self.sigma) @ self.factor
            explained = torch.linalg.solve_triangular(root.T, projected, upper=True, left=False)
            return mean, diagonal + 0.5 * explained.square().sum(-1) - root.diagonal().log().sum()

    @torch.no_grad()
    def largest_variance(self) -> Tensor:
        with torch.autocast(self.factor.device.type, enabled=False):
            # Repeated squaring leaves the top eigenspace; an eigensolver would wait for the device.
            gram = power = self.factor.T @ self.factor
            for _ in range(8):
                power = power / power.trace()
                power = power @ power
            return self.sigma**2 * (1 + (gram * power).sum() / power.trace())
