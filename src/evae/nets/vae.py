"""One VAE, with a prior that may depend on the class."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from evae.nets.likelihoods import Likelihood
from evae.nets.posteriors import DiagonalPosterior, Gaussian, standard_normal_log_prob


@dataclass(frozen=True)
class Pass:
    """A batch's way through a VAE."""

    z: Tensor  # (samples, N, K)
    output: Tensor  # (samples, N, D), before the likelihood's link function
    log_likelihood: Tensor  # (N,), the mean over samples
    kl: Tensor  # (N,)


class VAE(nn.Module):
    """With `classes`, the prior is p(z|y) = N(m_y, I) and the posterior q(z|x, y) is shifted by the same m_y.

    Its methods then take y one-hot, or as probabilities where a mean is wanted.
    """

    class_means: nn.Parameter | None

    def __init__(
        self,
        encoder: nn.Module,
        posterior: DiagonalPosterior,
        decoder: nn.Module,
        likelihood: Likelihood,
        classes: int = 0,
    ) -> None:
        super().__init__()
        self.encoder, self.posterior, self.decoder, self.likelihood = encoder, posterior, decoder, likelihood
        self.latent_dim = posterior.moments.out_features // 2
        self.class_means = nn.Parameter(0.5 * torch.randn(classes, self.latent_dim)) if classes else None

    def prior_mean(self, y: Tensor | None) -> Tensor | float:
        return 0.0 if self.class_means is None or y is None else (y @ self.class_means).float()

    def encode(self, x: Tensor, y: Tensor | None = None) -> Gaussian:
        q = self.posterior(self.encoder(x))
        return replace(q, mean=q.mean + self.prior_mean(y))

    def output(self, z: Tensor) -> Tensor:
        """(..., K) → (..., D)"""
        return self.decoder(z.flatten(0, -2)).float().reshape(*z.shape[:-1], -1)

    def decode(self, z: Tensor) -> Tensor:
        return self.likelihood.mean(self.output(z))

    def forward(self, x: Tensor, y: Tensor | None = None, samples: int = 1) -> Pass:
        q = self.posterior(self.encoder(x))  # Of z − m_y, whose prior is N(0, I).
        z = q.transform(q.noise(samples))
        if y is not None:
            z = z + self.prior_mean(y)
        output = self.output(z)
        return Pass(z, output, self.likelihood.log_prob(output, x.flatten(1)).mean(0), q.kl())

    def log_weights(self, x: Tensor, q: Gaussian, shares: Tensor, samples: int) -> Tensor:
        """log p(x, z) − log q(z|x) for draws of z, (samples, N). `shares` is p(y), which is summed out."""
        noise = q.noise(samples)
        z = q.transform(noise)
        if self.class_means is None:
            log_prior = standard_normal_log_prob(z)
        else:
            log_ratios = z @ self.class_means.T - 0.5 * self.class_means.square().sum(-1)
            log_prior = standard_normal_log_prob(z) + (log_ratios + shares.log()).logsumexp(-1)
        return self.likelihood.log_prob(self.output(z), x.flatten(1)) + log_prior - q.log_prob_of(noise)
