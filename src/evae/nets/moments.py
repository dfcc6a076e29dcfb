"""Where each class's latents lie, for sampling."""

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

    def __init__(self, classes: int, latent_dim: int) -> None:
        super().__init__()
        self.register_buffer("products", torch.zeros(classes, latent_dim + 1, latent_dim + 1))

    @torch.no_grad()
    def observe(self, z: Tensor, y: Tensor | None) -> None:
        """`z` is (N, K), and `y` (N,) or None for a single class."""
        rows = nn.functional.pad(z, (1, 0), value=1.0)
        with torch.autocast(z.device.type, enabled=False):
            if y is None:
                self.products[0].addmm_(rows.T, rows, beta=0.99)
            else:
                members = nn.functional.one_hot(y, len(self.products)).to(z.dtype)
                self.products.mul_(0.99).add_((members.T[..., None] * rows).mT @ rows)

    def shares(self) -> Tensor:
        counts = self.products[:, 0, 0] + 1
        return counts / counts.sum()

    def sample(self, y: Tensor) -> Tensor:
        # One imaginary draw from N(0, I) keeps a class that was never seen well defined.
        products = self.products.cpu().double() + torch.eye(self.products.shape[1])
        means = products[:, 1:, 0] / products[:, :1, 0]
        variances, axes = torch.linalg.eigh(
            products[:, 1:, 1:] / products[:, :1, :1] - means[..., None] * means[:, None]
        )
        roots = axes * variances.clamp(min=0).sqrt()[:, None]
        z = means[y] + (_SPREAD * roots[y] @ torch.randn(len(y), means.shape[1], 1).double())[..., 0]
        return z.float().to(self.products.device)
