"""One base VAE, with β on its KL term. It uses no labels."""

from evae.methods.generative import Generative
from evae.methods.networks import Networks
from evae.training.stages import Batch, Losses, Stage, Update


class SingleVAE(Generative):
    uses_labels = False

    def __init__(self, networks: Networks) -> None:
        super().__init__(networks, ["base"])

    def forward(self, batch: Batch, progress: float) -> Losses:
        vae = self.vaes["base"]
        base = vae(batch.pixels, None, self.recipe.samples, vae.encoder(batch.images))
        self.moments["base"].observe(base.z[0], None)
        return {"base_reconstruction": -base.log_likelihood.mean(), "base_kl": self.recipe.beta * base.kl.mean()}

    def stages(self) -> list[Stage]:
        return [Stage([Update(self, self.networks.groups(self.vaes["base"]))], self.recipe.batch_size)]
