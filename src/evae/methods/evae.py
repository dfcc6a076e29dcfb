"""The Encapsulated VAE of Bai, Quan and Luo (2019): Eq. 9 and Algorithm 1."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from evae.config import alpha_ratio
from evae.methods.method import Method
from evae.methods.self_training import SelfTraining, Supervised
from evae.methods.two_views import TwoViewClassifier
from evae.nets.coupling import Coupling
from evae.nets.vae import VAEOutput
from evae.recipes.networks import ROLES, Networks
from evae.training.stages import Batch, Losses, ParameterGroup, Stage, Update

_PARTS = (*ROLES, "classifier")
_LONG_STAGE = 200  # Steps. Labels that need more may take all of a short budget, and the classifier comes first:
_VAE_EVERY = 6  # the VAEs then get one step in so many.


class EncapsulatedVAE(Method):
    needs_labels = False
    holds_out = warm_starts = every_task = True

    def __init__(self, networks: Networks) -> None:
        super().__init__(networks)
        recipe = self.recipe
        self.base, self.scaffold = map(networks.vae, ROLES)
        scaled = recipe.coupling.kernel == "scaled"
        self.coupling = Coupling(2 * recipe.vae.latent_dim, recipe.data.pixel_variance) if scaled else Coupling()
        # Table 1 reads q(y|x) off the scaffold's encoder. By default it has layers of its own, out of the reach of the
        # ELBO, whose thousands of terms would drown the label's one.
        self.shared = recipe.classifier.trunk == "encoder"
        self.classification: Supervised | None = None
        self.two_views = TwoViewClassifier(networks) if recipe.views else None
        if recipe.classes and not self.two_views:
            kind = SelfTraining if recipe.pseudo_labels.consistency or recipe.held_out is not None else Supervised
            self.classification = kind(networks, networks.classifier(self.scaffold.encoder if self.shared else None))

    def minus_j(self, b: VAEOutput, s: VAEOutput) -> Losses:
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
        alpha = self.recipe.coupling.alpha
        return alpha_ratio(alpha) * self.critical_alpha() if isinstance(alpha, str) else alpha

    def forward(
        self, batch: Batch, progress: float, learning: Sequence[str] = _PARTS, self_trains: bool = False
    ) -> Losses:
        """The losses, with gradients for the parts that are `learning`."""
        count = max(2, round(self.recipe.vae.batch_share * len(batch.inputs)))
        x, y, losses, encoded, outputs = batch.inputs[:count], None, {}, {}, []
        for role, vae in self.vaes.items():
            with torch.set_grad_enabled(role in learning):
                encoded[role] = vae.encoder(self.encoded(x, batch.pixels[:count]))
        if self.two_views and self.recipe.classes:
            y = self.task.kinds(batch.targets[:count], batch.known[:count], self.two_views.logits(x))
        if part := self.classification:
            with torch.no_grad():
                seen = batch.inputs if self_trains else x
                logits = part.classifier.head(encoded["scaffold"]).float() if self.shared else part.logits(seen)
            y = self.task.kinds(batch.targets[:count], batch.known[:count], logits[:count])
            if "classifier" in learning:
                weight = self.recipe.data.pixels if self.shared else 1  # There, a label weighs as one for each pixel.
                found = part(batch, progress, logits) if self_trains else Supervised.forward(part, batch, progress)
                losses = {name: weight * loss for name, loss in found.items()}
        for role, vae in self.vaes.items():
            with torch.set_grad_enabled(role in learning):
                outputs.append(vae(batch.pixels[:count], y, self.recipe.vae.samples, encoded[role]))
            if role in learning:
                vae.latents.observe(outputs[-1].z[0], y)
        return self.minus_j(*outputs) | losses

    def stages(self) -> list[Stage]:
        """The classifier's stages, with the VAEs training beside it in each."""
        part, (base, scaffold) = self.classification, map(self.networks.groups, self.vaes.values())
        own = self.networks.groups(part.classifier.head if self.shared else part.classifier) if part else []

        def updates(stage: Stage) -> list[Update]:
            def update(learning: Sequence[str], groups: list[ParameterGroup], every: int = 1) -> Update:
                return Update(partial(self, learning=learning, self_trains=stage.images > 0), groups, every)

            if self.recipe.coupling.update == "alternating":  # Algorithm 1: each in turn, while the other is fixed.
                return [update(["base"], base), update(["scaffold", "classifier"], scaffold + own)]
            if part and not self.shared and stage.least_steps > _LONG_STAGE:
                return [update(ROLES, base + scaffold, _VAE_EVERY), Update(partial(Supervised.forward, part), own)]
            return [update(_PARTS, base + scaffold + own)]

        stages = part.stages() if part else [Stage([])]
        return [replace(each, updates=updates(each), images=self.recipe.optimiser.batch_size) for each in stages]

    def after_step(self, step: int) -> None:
        if self.classification:
            self.classification.after_step(step)

    def embed(self, x: Tensor) -> Tensor:
        return self.two_views.embed(x) if self.two_views else super().embed(x)

    def features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        part = self.two_views or self.classification
        return part.features(x) if part else super().features(x)

    def logits(self, x: Tensor) -> Tensor:
        part = self.two_views or self.classification
        assert part
        return part.logits(x)

    def probabilities(self, x: Tensor) -> Tensor:
        part = self.two_views or self.classification
        assert part
        return part.probabilities(x)
