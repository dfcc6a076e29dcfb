"""Which side of α_c a trained EVAE is on, and whether it has collapsed. `docs/method.md` derives the law."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evae.inference.model import Model
from evae.methods.evae import EncapsulatedVAE


def predicted_distance(alpha: float, critical: float, h_x: float) -> float:
    """‖δ‖² = h_x ln(α / α_c) above α_c, and 0 below."""
    return h_x * math.log(max(1, alpha / critical))


def diagnose(model: Model, images: np.ndarray) -> dict[str, Any]:
    """Distances are squared and summed over pixels or latents, at one draw of z as in training."""
    method = model.method
    assert isinstance(method, EncapsulatedVAE)

    def of_batch(inputs: Tensor, x: Tensor) -> Tensor:
        b, s = (vae(x, features=vae.encoder(inputs)) for vae in method.vaes.values())
        x_b, x_s = b.mean[0], s.mean[0]
        squares = [each.square().sum(1) for each in (b.z[0] - s.z[0], x_b - x.flatten(1), x_s - x.flatten(1))]
        return torch.cat([torch.stack(squares, 1), x_b - x_s], 1)

    rows = model.map(of_batch, model.prepare(images, draws=True, for_vaes=True))
    (latent_distance, *errors), delta = rows[:, :3].mean(0).tolist(), rows[:, 3:]
    distance, fixed_pattern = float(np.square(delta).sum(1).mean()), float(np.square(delta.mean(0)).sum())
    alpha, critical, variance = float(method.alpha()), float(method.critical_alpha()), method.recipe.data.pixel_variance
    # Either the decoders differ mostly by one pattern that ignores the image, or one is no better than the mean image.
    collapsed = alpha > critical and (fixed_pattern > max(distance / 2, variance / 4) or max(errors) > 0.9 * variance)
    regime = "diverse" if alpha > critical else "aligned" if alpha else "independent"
    return {
        "alpha": alpha,
        "critical_alpha": critical,
        "regime": "collapsed" if collapsed else regime,
        "decoder_distance": distance,
        "predicted_decoder_distance": predicted_distance(alpha, critical, method.coupling.h_x),
        "fixed_pattern": fixed_pattern,
        "latent_distance": latent_distance,
        "squared_error": dict(zip(method.vaes, errors, strict=True)),
        "pixel_variance": variance,
    }
