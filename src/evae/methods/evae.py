"""The Encapsulated VAE of Bai, Quan and Luo (2019): Eq. 9 and Algorithm 1."""

from collections.abc import Sequence
from dataclasses import replace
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

_LONG_STAGE = 200  # Steps.
_VAE_EVERY = 6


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
            kind = Supervised if recipe.paper and not recipe.consistency else Consistency
            self.labeller = kind(networks, classifier)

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

    def forward(
        self,
        batch: Batch,
        progress: float,
        learning: Sequence[str] = ROLES,
        guessing: bool = False,
        classifying: bool = True,
    ) -> Losses:
        recipe, labeller = self.recipe, self.labeller
        count = max(2, round(recipe.vae_share * len(batch.images)))
        x, pixels, known = batch.images[:count], batch.pixels[:count], batch.known[:count]
        y, losses, features = None, {}, {}
        for role, vae in self.vaes.items():
            with torch.set_grad_enabled(role in learning):
                features[role] = vae.encoder(x)
        if labeller is not None:
            with torch.no_grad():
                if recipe.paper:
                    logits = labeller.classifier.head(features["scaffold"]).float()
                else:
                    logits = labeller.logits(batch.images if guessing else x)
            y = logits[:count].argmax(1).where(known < 0, known)
            if classifying and "scaffold" in learning:
                weight = recipe.pixels if recipe.paper else 1  # In a shared encoder, a label weighs as one per pixel.
                taught = labeller.taught(batch, progress, logits.softmax(1) if guessing else None)
                losses = {name: weight * loss for name, loss in taught.items()}
        b, s = (self._pass(role, features[role], pixels, y, role in learning) for role in ROLES)
        return self.minus_j(b, s) | losses

    def _pass(self, role: str, features: Tensor, pixels: Tensor, y: Tensor | None, learns: bool) -> Pass:
        with torch.set_grad_enabled(learns):
            result = self.vaes[role](pixels, y, self.recipe.samples, features)
        if learns:
            self.moments[role].observe(result.z[0], y)
        return result

    def stages(self) -> list[Stage]:
        """The classifier's stages, with the VAEs training beside it in each."""
        recipe, labeller = self.recipe, self.labeller
        groups = {role: self.networks.groups(vae) for role, vae in self.vaes.items()}
        own = (
            []
            if labeller is None
            else self.networks.groups(labeller.classifier.head if recipe.paper else labeller.classifier)
        )

        def updates(guessing: bool) -> list[Update]:
            if (
                recipe.update == "alternating"
            ):  # Algorithm 1: each VAE in turn, with fresh noise, while the other is fixed.
                both = {"base": groups["base"], "scaffold": groups["scaffold"] + own}
                return [Update(partial(self, learning=[role], guessing=guessing), both[role]) for role in ROLES]
            vaes = [*groups["base"], *groups["scaffold"]]
            if labeller is None or guessing or recipe.paper or recipe.steps_to_learn_labels < _LONG_STAGE:
                return [Update(partial(self, guessing=guessing), vaes + own)]
            # Many labels may take all of a short budget to learn, and the classifier comes first.
            return [Update(partial(self, classifying=False), vaes, _VAE_EVERY), Update(labeller.supervised, own)]

        stages = [Stage([])] if labeller is None else labeller.stages()
        return [replace(each, updates=updates(each.images > 0), images=recipe.batch_size) for each in stages]

    def after_step(self, step: int) -> None:
        if self.labeller is not None:
            self.labeller.after_step(step)

    def features(self, x: Tensor) -> Tensor:
        return super().features(x) if self.labeller is None else self.labeller.embed(x)

    def read(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return super().read(x) if self.labeller is None else self.labeller.read(x)

    def probabilities(self, x: Tensor) -> Tensor:
        assert self.labeller is not None
        return self.labeller.probabilities(x)
