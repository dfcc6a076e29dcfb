"""What methods that are made of VAEs share."""

from collections.abc import Sequence

import torch
from torch import Tensor

from evae.methods.method import Method
from evae.methods.networks import Networks
from evae.nets.moments import ClassMoments, Clusters
from evae.nets.vae import VAE


class Generative(Method):
    needs_labels = False

    def __init__(self, networks: Networks, roles: Sequence[str]) -> None:
        super().__init__(networks)
        self.vaes: dict[str, VAE] = {role: networks.vae(role) for role in roles}
        recipe, kind = self.recipe, Clusters if self.recipe.clusters else ClassMoments
        self.moments = {role: kind(recipe.clusters or recipe.classes or 1, recipe.latent_dim) for role in roles}
        for role in roles:
            self.add_module(role, self.vaes[role])
            self.add_module(f"{role}_moments", self.moments[role])

    def embed(self, x: Tensor) -> Tensor:
        return torch.cat([vae.encode(x).mean for vae in self.vaes.values()], 1)

    def decode(self, role: str, z: Tensor) -> Tensor:
        return self.vaes[role].decode(z).view(len(z), *self.recipe.shape)

    def decode_both(self, embeddings: Tensor) -> list[Tensor]:
        """Each VAE's images, from its part of what `embed` gives."""
        return list(map(self.decode, self.vaes, embeddings.chunk(len(self.vaes), 1)))

    def log_prior(self, role: str, z: Tensor) -> Tensor:
        moments = self.moments[role]
        return (
            moments.log_prob(z) if isinstance(moments, Clusters) else self.vaes[role].log_prior(z, self.recipe.shares)
        )

    def draw(self, role: str, count: int, label: int | None, *, prior: bool) -> Tensor:
        """Latents from the prior, or from the Gaussians fitted to the training images' latents."""
        vae, moments = self.vaes[role], self.moments[role]
        y = moments.shares().cpu().multinomial(count, True) if label is None else torch.full((count,), label)
        if not prior:
            return moments.sample(y)
        if isinstance(moments, Clusters):
            return moments.sample(y, spread=1)
        z = torch.randn(count, vae.latent_dim).to(moments.products.device)
        return z if vae.class_means is None else z + vae.class_means[y]
