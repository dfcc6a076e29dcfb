"""One base VAE, with β on its KL term. It uses no labels."""

from evae.methods.method import Method
from evae.recipes.networks import Networks
from evae.training.stages import Batch, Losses, Stage, Update


class SingleVAE(Method):
    uses_labels = needs_labels = False
    warm_starts = True

    def __init__(self, networks: Networks) -> None:
        super().__init__(networks)
        self.base = networks.vae("base")

    def forward(self, batch: Batch, progress: float) -> Losses:
        base = self.base(batch.pixels, None, self.recipe.vae.samples, self.base.encoder(batch.inputs))
        self.base.latents.observe(base.z[0], None)
        return {"base_reconstruction": -base.log_likelihood.mean(), "base_kl": self.recipe.vae.beta * base.kl.mean()}

    def stages(self) -> list[Stage]:
        return [Stage([Update(self, self.networks.groups(self.base))], self.recipe.optimiser.batch_size)]
