"""The EVAE on two backbones' views of each image, and the linear classifier that reads it.

Both VAEs are linear, so each of Algorithm 1's alternating steps has a closed form, and needs only second moments.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from evae.methods.method import Method
from evae.nets.linear import LinearPosterior, LinearVAE
from evae.recipes.networks import Networks
from evae.recipes.recipe import ViewsRecipe

_SWEEPS = 20
_COUPLED_IMAGES = 10_000
_SHRINKAGE = 0.2  # Of the covariances in the canonical correlation analysis from which the ascent starts.
_WEIGHT_AT_CRITICAL = 300  # α / h_z against the ELBOs, at α = α_c. So `align` means the same for images of any size.


class CoupledViews(nn.Module):
    """The base and the scaffold. They take both views' features side by side."""

    share: Tensor  # How much of a posterior's precision comes from the coupling.

    def __init__(self, recipe: ViewsRecipe) -> None:
        super().__init__()
        self.views = nn.ModuleList(LinearVAE(width, recipe.latent_dim) for width in recipe.widths)
        self.widths, self.width = list(recipe.widths), recipe.latent_dim + sum(len(vae.axes) for vae in self._pair)
        self.register_buffer("share", torch.zeros(()))

    @property
    def _pair(self) -> list[LinearVAE]:
        return [each for each in self.views if isinstance(each, LinearVAE)]

    def couple(self, features: Tensor, alpha_ratio: float) -> None:
        """Maximises J on these images. `alpha_ratio` is α / α_c."""
        features = features[torch.randperm(len(features))[:_COUPLED_IMAGES]].float()
        for vae, view in zip(self._pair, features.split(self.widths, 1), strict=True):
            vae.adapt(view)
        x = [each.double() for each in self._components(features)]
        moments = [[a.T @ b / len(a) for b in x] for a in x]
        posteriors, weight = ascend(moments, len(self._pair[0].encoder), _WEIGHT_AT_CRITICAL * alpha_ratio)
        for vae, posterior in zip(self._pair, posteriors, strict=True):
            vae.encoder.copy_(posterior.encoder)
        self.share.fill_(2 * weight / (1 + 2 * weight))

    def _components(self, features: Tensor) -> list[Tensor]:
        return [vae(view) for vae, view in zip(self._pair, features.split(self.widths, 1), strict=True)]

    def _means(self, components: list[Tensor]) -> list[Tensor]:
        return [x @ vae.encoder.T for vae, x in zip(self._pair, components, strict=True)]

    def embed(self, x: Tensor) -> Tensor:
        return torch.cat(self._means(self._components(x)), 1)

    def forward(self, x: Tensor) -> Tensor:
        """The representation, of unit length: what the views agree on, beside what each sees alone."""
        components = self._components(x)
        base, scaffold = self._means(components)
        return normalize(torch.cat([self.share * normalize(base + scaffold), normalize(torch.cat(components, 1))], 1))

    def of_all(self, features: Tensor) -> Tensor:
        return torch.cat([self(each.float()) for each in features.split(1024)])


class TwoViewClassifier(Method):
    """Nothing in it is trained by gradient: `couple` fits the VAEs, and cross-validation the head."""

    def __init__(self, networks: Networks) -> None:
        super().__init__(networks)
        assert self.recipe.views
        self.pair, outputs = CoupledViews(self.recipe.views), self.task.outputs
        self.linear = nn.Linear(self.pair.width, outputs).requires_grad_(False) if outputs else None

    def embed(self, x: Tensor) -> Tensor:
        return self.pair.embed(x)

    def logits(self, x: Tensor) -> Tensor:
        assert self.linear
        with torch.autocast(x.device.type, enabled=False):
            return self.linear.forward(self.pair(x))

    def probabilities(self, x: Tensor) -> Tensor:
        return self.task.probabilities(self.logits(x))

    def features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        z = self.pair(x)
        return self.task.probabilities(self.linear(z)) if self.linear else z.new_ones(len(z), 1), z


def ascend(
    moments: list[list[Tensor]], latent_dim: int, strength: float, sweeps: int = _SWEEPS
) -> tuple[list[LinearPosterior], float]:
    """Coordinate ascent on  ELBO_base + ELBO_scaffold + α exp(−E‖z_b − z_s‖² / h_z),  where `strength` is α / h_z.

    By Jensen's inequality the last term is a lower bound on α R_e. Its tangent is −λ E‖z_b − z_s‖² and a constant,
    which leaves a least-squares problem. `moments[v][w]` is E[x_v x_wᵀ]. Also returns the last λ.
    """
    identity, h_z = torch.eye(latent_dim).double(), 2 * latent_dim
    own = [moments[v][v] + 1e-6 * torch.eye(len(moments[v][v])) for v in (0, 1)]
    predictors = [torch.linalg.solve(own[v], moments[v][1 - v]).T for v in (0, 1)]  # Of the other view, from view v.
    q = _from_correlations(moments, latent_dim, strength)
    weight = strength
    for _ in range(sweeps):
        weight = strength * math.exp(-_distance(q, moments) / h_z)
        for v in (0, 1):
            decoder = q[v].best_decoder(moments[v][v])
            covariance = torch.linalg.inv(decoder @ decoder.T + (1 + 2 * weight) * identity)
            q[v] = LinearPosterior(covariance @ (decoder + 2 * weight * q[1 - v].encoder @ predictors[v]), covariance)
    return q, weight


def _from_correlations(moments: list[list[Tensor]], latent_dim: int, weight: float) -> list[LinearPosterior]:
    """The optimum for noiseless decoders: each canonical direction, shrunk by how much the views differ along it."""
    scales = [(each + _SHRINKAGE * each.mean() + 1e-6).rsqrt() for each in (moments[v][v].diag() for v in (0, 1))]
    left, correlations, right = torch.linalg.svd(scales[0][:, None] * moments[0][1] * scales[1], full_matrices=False)
    sizes = (1 + 2 * weight * (1 - correlations[:, None]).clamp(min=0)).rsqrt()
    covariance, rows = torch.eye(latent_dim).double() * 0.01 / (1 + 2 * weight), (0, 0, 0, latent_dim - len(sizes))
    encoders = (nn.functional.pad(sizes * each, rows) for each in (left.T * scales[0], right * scales[1]))
    return [LinearPosterior(each, covariance) for each in encoders]


def _distance(q: list[LinearPosterior], moments: list[list[Tensor]]) -> float:
    """E‖z_b − z_s‖²"""
    pairs = [(v, w) for v in (0, 1) for w in (0, 1)]
    means = sum((-1) ** (v + w) * (q[v].encoder @ moments[v][w] * q[w].encoder).sum() for v, w in pairs)
    return float(means + q[0].covariance.trace() + q[1].covariance.trace())
