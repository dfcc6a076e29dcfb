"""One VAE, with a prior that may depend on the class."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor, nn

from evae.nets.likelihoods import Likelihood
from evae.nets.moments import ClassMoments, Clusters
from evae.nets.posteriors import DiagonalPosterior, Gaussian, standard_normal_log_prob

_GAIN = 10.0  # Class means must follow the latents over several units, far further than any weight moves.


@dataclass(frozen=True)
class VAEOutput:
    """A batch's way through a VAE."""

    z: Tensor  # (samples, N, K)
    mean: Tensor  # (samples, N, D)
    log_likelihood: Tensor  # (N,), the mean over samples
    kl: Tensor  # (N,)


class VAE(nn.Module):
    """With `classes`, the prior is p(z|y) = N(m_y, I), with learned means."""

    def __init__(
        self,
        encoder: nn.Module,
        posterior: DiagonalPosterior,
        decoder: nn.Module,
        likelihood: Likelihood,
        classes: int = 0,
        latents: ClassMoments | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.posterior, self.decoder, self.likelihood = encoder, posterior, decoder, likelihood
        self.latent_dim = posterior.moments.out_features // 2
        self.offsets = nn.Parameter(torch.zeros(classes, self.latent_dim)) if classes else None
        self.latents = latents or ClassMoments(classes or 1, self.latent_dim)  # Where the training images' latents lie.

    @property
    def class_means(self) -> Tensor | None:
        return None if self.offsets is None else _GAIN * self.offsets

    def encode(self, x: Tensor) -> Gaussian:
        return cast(Gaussian, self.posterior(self.encoder(x)))

    def output(self, z: Tensor) -> Tensor:
        """(..., K) → (..., D)"""
        return cast(Tensor, self.decoder(z.flatten(0, -2)).float().reshape(*z.shape[:-1], -1))

    def decode(self, z: Tensor) -> Tensor:
        return self.likelihood.mean(self.output(z))

    def forward(
        self, x: Tensor, y: Tensor | None = None, samples: int = 1, features: Tensor | None = None
    ) -> VAEOutput:
        """`y` holds class numbers. `features` are the encoder's, where it sees other than the pixels `x`."""
        q = self.encode(x) if features is None else self.posterior(features)
        z = q.transform(q.noise(samples))
        if y is not None and (means := self.class_means) is not None:
            q = replace(q, mean=q.mean - means[y])
        mean, log_likelihood = self.likelihood(self.output(z), x.flatten(1))
        return VAEOutput(z, mean, log_likelihood.mean(0), q.kl())

    def log_prior(self, z: Tensor, priors: Tensor) -> Tensor:
        """`priors` is p(y), which is summed out."""
        if isinstance(self.latents, Clusters):
            return self.latents.log_prob(z)
        if self.class_means is None:
            return standard_normal_log_prob(z)
        log_ratios = z @ self.class_means.T - 0.5 * self.class_means.square().sum(-1)
        return standard_normal_log_prob(z) + (log_ratios + priors.to(z.device).log()).logsumexp(-1)

    def draw(self, count: int, label: int | None, *, prior: bool) -> Tensor:
        """Latents from the prior, or from the Gaussians fitted to the training images' latents."""
        y = self.latents.priors().cpu().multinomial(count, True) if label is None else torch.full((count,), label)
        if not prior:
            return self.latents.sample(y)
        if isinstance(self.latents, Clusters):
            return self.latents.sample(y, spread=1)
        z = torch.randn(count, self.latent_dim).to(self.latents.products.device)
        return z if self.class_means is None else z + self.class_means[y]

    def log_weights(self, x: Tensor, q: Gaussian, log_prior: Callable[[Tensor], Tensor], samples: int) -> Tensor:
        """log p(x, z) − log q(z|x) for draws of z, (samples, N)."""
        noise = q.noise(samples)
        z = q.transform(noise)
        return cast(Tensor, self.likelihood(self.output(z), x.flatten(1))[1] + log_prior(z) - q.log_prob_of(noise))
