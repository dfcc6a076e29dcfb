"""Bounds and estimates of log p(x), in nats per image. J itself is neither, so it is never reported as one."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evae.errors import check_range
from evae.inference.model import Model

_VALUES_AT_ONCE = 2**19  # Of decoded images. More would fall out of the processor's cache.


def estimates(model: Model, images: np.ndarray, samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Each VAE's ELBO and importance-sampled log-likelihood, both of shape (N, VAEs)."""
    check_range("samples", samples, 1, 10**6)
    vaes, priors = model.vaes, model.recipe.task.priors

    def of_batch(inputs: Tensor, x: Tensor) -> Tensor:
        results, most = [], max(1, _VALUES_AT_ONCE // x.numel())
        sizes = [min(most, samples - done) for done in range(0, samples, most)]
        for vae in vaes.values():
            q, log_prior = vae.encode(inputs), partial(vae.log_prior, priors=priors)
            weights = torch.cat([vae.log_weights(x, q, log_prior, size) for size in sizes])
            results.append(torch.stack([weights.mean(0), weights.logsumexp(0) - math.log(samples)], 1))
        return torch.stack(results, 1)

    both = model.map(of_batch, model.prepare(images, draws=True, for_vaes=True))
    return both[..., 0], both[..., 1]


def of_mixture(log_likelihoods: np.ndarray) -> np.ndarray:
    """For the generator that picks one of the VAEs at random."""
    return np.asarray(np.logaddexp.reduce(log_likelihoods, axis=1) - math.log(log_likelihoods.shape[1]))


def measure(model: Model, images: np.ndarray, samples: int) -> dict[str, Any]:
    elbo, log_likelihood = estimates(model, images, samples)
    roles = list(model.vaes)
    nll = dict(zip(roles, (-log_likelihood.mean(0)).tolist(), strict=True))
    return {
        "elbo": dict(zip(roles, elbo.mean(0).tolist(), strict=True)),
        "nll": nll | {"mixture": -float(of_mixture(log_likelihood).mean())} if len(roles) > 1 else nll,
        "likelihood_images": len(images),
        "importance_samples": samples,
    }
