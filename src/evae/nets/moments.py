"""Where the training images' latents lie, by class or by cluster."""

import math
from typing import cast

import torch
from torch import Tensor, nn

_SPREAD = 0.85  # The tails of a Gaussian fit reach into other classes and into places that no image fills.


class ClassMoments(nn.Module):
    """A running Gaussian fit to the latents of each class.

    Training images fill only a part of the prior, the more so when the coupling shrinks the posteriors. Drawing from
    this fit gives better images than the prior does, and lets a VAE that knows no classes generate a chosen one.
    """

    products: Tensor  # Moving sums of [1, z][1, z]ᵀ.
    pooled = ("products",)
    memory = 0.99

    def __init__(self, classes: int, latent_dim: int) -> None:
        super().__init__()
        self.register_buffer("products", torch.zeros(classes, latent_dim + 1, latent_dim + 1))

    @torch.no_grad()
    def observe(self, z: Tensor, y: Tensor | None) -> None:
        """`z` is (N, K), and `y` (N,) or None for a single class."""
        rows = nn.functional.pad(z, (1, 0), value=1.0)
        with torch.autocast(z.device.type, enabled=False):
            if y is None:
                self.products[0].addmm_(rows.T, rows, beta=self.memory)
            else:
                members = nn.functional.one_hot(y, len(self.products)).to(z.dtype)
                self.products.mul_(self.memory).add_((members.T[..., None] * rows).mT @ rows)

    def priors(self) -> Tensor:
        counts = self.products[:, 0, 0] + 1
        return counts / counts.sum()

    def means(self) -> Tensor:
        return self.products[:, 1:, 0] / (self.products[:, :1, 0] + 1)

    def sample(self, y: Tensor, spread: float = _SPREAD) -> Tensor:
        # One imaginary draw from N(0, I) keeps a class that was never seen well defined.
        products = self.products.cpu().double() + torch.eye(self.products.shape[1])
        means = products[:, 1:, 0] / products[:, :1, 0]
        variances, axes = torch.linalg.eigh(
            products[:, 1:, 1:] / products[:, :1, :1] - means[..., None] * means[:, None]
        )
        roots = axes * variances.clamp(min=0).sqrt()[:, None]
        z = means[y] + (spread * roots[y] @ torch.randn(len(y), means.shape[1], 1).double())[..., 0]
        return cast(Tensor, z.float().to(self.products.device))


class Clusters(ClassMoments):
    """A mixture of Gaussians, fitted by stochastic EM. It fits the latents more closely than N(0, I) does."""

    memory = 0.997

    @torch.no_grad()
    def observe(self, z: Tensor, y: Tensor | None) -> None:
        # The smaller clusters are favoured, or those that fall behind while the latents still move would die out.
        logits = self._log_joint(z) - 3 * self.priors().log()
        super().observe(z, (logits - torch.empty_like(logits).exponential_().log()).argmax(1))

    def log_prob(self, z: Tensor) -> Tensor:
        return self._log_joint(z).logsumexp(-1)

    def _log_joint(self, z: Tensor) -> Tensor:
        """(..., K) → (..., clusters). The mean of [1, z][1, z]ᵀ whitens [1, z] into [1, standard normal]."""
        with torch.autocast(z.device.type, enabled=False):
            identity = torch.eye(self.products.shape[1], device=z.device)
            products = self.products + identity
            roots = torch.linalg.cholesky_ex(products / products[:, :1, :1]).L
            inverses = torch.linalg.solve_triangular(roots, identity, upper=False)[:, 1:]
            white = torch.einsum("...j,cij->...ci", nn.functional.pad(z, (1, 0), value=1.0), inverses)
            scales = roots.diagonal(0, 1, 2).log().sum(1) + 0.5 * z.shape[-1] * math.log(2 * math.pi)
            return cast(Tensor, self.priors().log() - scales - 0.5 * white.square().sum(-1))
