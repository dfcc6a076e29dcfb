"""The Encapsulated VAE of Bai, Quan and Luo (2019): Eq. 9 and Algorithm 1."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from evae.config import alpha_ratio
from evae.methods.consistency import Consistency
from evae.methods.generative import Generative
from evae.methods.networks import ROLES, Networks
from evae.methods.supervised import Supervised
from evae.nets.coupling import Coupling
from evae.nets.vae import Pass
from evae.training.stages import Batch, Losses, Stage, Update


class EncapsulatedVAE(Generative):
    def __init__(self, networks: Networks) -> None:
        super().__init__(networks, ROLES)
        recipe = self.recipe
        self.coupling = (
            Coupling(2 * recipe.latent_dim, recipe.pixel_variance) if recipe.kernel == "scaled" else Coupling()
        )
        self.labeller: Supervised | None = None
        if recipe.classes:
            # Table 1 reads q(y|x) off the scaffold's encoder. By default it has layers of its own, out of the reach
            # of the ELBO, whose thousands of terms would drown the label's one.
            classifier = networks.classifier(self.vaes["scaffold"].encoder if recipe.paper else None)
            self.labeller = (Consistency if recipe.consistency else Supervised)(networks, classifier)

    def minus_j(self, b: Pass, s: Pass) -> Losses:
        """Eq. 9, negated, term by term:  J = ELBO_base + ELBO_scaffold + α (R_e − R_d)."""
        r_e, r_d = self.coupling(b.z, s.z, b.mean, s.mean)
        alpha = self.alpha()
        return {
            "base_reconstruction": -b.log_likelihood.mean(),
            "base_kl": b.kl.mean(),
            "scaffold_reconstruction": -s.log_likelihood.mean(),
            "scaffold_kl": s.kl.mean(),
            "latent_coupling": -alpha * r_e.mean(),
            "decoder_coupling": alpha * r_d.mean(),
        }

    def critical_alpha(self) -> Tensor | float:
        return self.coupling.critical_alpha(*(vae.likelihood.largest_variance() for vae in self.vaes.values()))

    def alpha(self) -> Tensor | float:
        alpha = self.recipe.alpha
        return alpha_ratio(alpha) * self.critical_alpha() if isinstance(alpha, str) else alpha

    def forward(self, batch: Batch, progress: float, learning: Sequence[str] = ROLES) -> Losses:
        recipe, labeller = self.recipe, self.labeller
        # Beside a classifier that needs most of the time, the VAEs make do with half of each batch.
        x = batch.images if labeller is None or recipe.paper else batch.images[: max(2, len(batch.images) // 2)]
        with torch.set_grad_enabled("scaffold" in learning):
            features = self.vaes["scaffold"].encoder(x)
        y, losses = None, {}
        if labeller is not None:
            with torch.no_grad():
                logits = labeller.classifier.head(features).float() if recipe.paper else labeller.logits(batch.images)
            y = logits.argmax(1).where(batch.known < 0, batch.known)[: len(x)]
            if "scaffold" in learning:
                weight = recipe.pixels if recipe.paper else 1  # In a shared encoder, a label weighs as one per pixel.
                losses = {
                    name: weight * loss for name, loss in labeller.taught(batch, progress, logits.softmax(1)).items()
                }
        b, s = self._pass("base", x, y, learning), self._pass("scaffold", x, y, learning, features)
        return self.minus_j(b, s) | losses

    def _pass(
        self, role: str, x: Tensor, y: Tensor | None, learning: Sequence[str], features: Tensor | None = None
    ) -> Pass:
        with torch.set_grad_enabled(role in learning):
            result = self.vaes[role](x, y, self.recipe.samples, features)
        if role in learning:
            self.moments[role].observe(result.z[0], y)
        return result

    def stages(self) -> list[Stage]:
        groups = {role: self.networks.groups(vae) for role, vae in self.vaes.items()}
        labelled = 0
        if self.labeller is not None:
            classifier = self.labeller.classifier
            groups["scaffold"] += self.networks.groups(classifier.head if self.recipe.paper else classifier)
            labelled = self.labeller.batch_sizes()[1]
        if self.recipe.update == "joint":
            updates = [Update(self, [*groups["base"], *groups["scaffold"]])]
        else:  # Algorithm 1: each VAE in turn, with fresh noise, while the other is fixed.
            updates = [Update(partial(self, learning=[role]), groups[role]) for role in ROLES]
        return [Stage(updates, self.recipe.batch_size, labelled)]

    def after_step(self, step: int) -> None:
        if self.labeller is not None:
            self.labeller.after_step(step)

    def probabilities(self, x: Tensor) -> Tensor:
        assert self.labeller is not None
        return self.labeller.probabilities(x)
