"""The networks that a recipe calls for, and the optimisers that suit them."""

import copy
from dataclasses import dataclass

from torch import Tensor, nn

from evae.errors import EvaeError
from evae.nets import autoencoders, residual
from evae.nets.classifiers import Classifier, ConvTrunk
from evae.nets.layers import Standardise, output_shape, scaled
from evae.nets.likelihoods import Bernoulli, DiagonalGaussian, Likelihood, LowRankGaussian
from evae.nets.moments import ClassMoments, Clusters
from evae.nets.posteriors import DiagonalPosterior, FullRankPosterior
from evae.nets.vae import VAE
from evae.nets.whitening import VoxelWhitening
from evae.recipes.recipe import Recipe
from evae.training.stages import ParameterGroup

Custom = nn.Module | tuple[nn.Module, nn.Module] | None  # For both VAEs, or the base's and the scaffold's.
ROLES = ("base", "scaffold")


@dataclass(frozen=True)
class Networks:
    """A researcher's own encoder and decoder take the place of the built-in ones. They are copied, never changed."""

    recipe: Recipe
    own_encoder: Custom = None
    own_decoder: Custom = None

    def vae(self, role: str) -> VAE:
        recipe, scaffold = self.recipe, role == "scaffold"
        encoder = self._encoder(role)
        features = output_shape(encoder, recipe.encoded_shape)[0]
        posterior = (FullRankPosterior if scaffold else DiagonalPosterior)(features, recipe.vae.latent_dim)
        fit = Clusters if recipe.vae.clusters else ClassMoments
        kinds = len(recipe.task.priors) if recipe.classes else 0
        latents = fit(recipe.vae.clusters or kinds or 1, recipe.vae.latent_dim)
        return VAE(encoder, posterior, self._decoder(role), self._likelihood(role), kinds * scaffold, latents)

    def classifier(self, trunk: nn.Module | None = None) -> Classifier:
        recipe, data = self.recipe.classifier, self.recipe.data
        if trunk is None:
            if recipe.trunk == "encoder" or self.own_encoder is not None:
                trunk = self._encoder("scaffold")
            elif recipe.trunk == "mlp":
                trunk = self._mlp(scaled([512], self.recipe.width))
            elif recipe.trunk == "voxels":
                trunk = VoxelWhitening(data.shape)
            else:
                trunk = ConvTrunk(data.shape, recipe.widths, recipe.stride, recipe.whitening_floor)
        return Classifier(trunk, data.input_shape, self.recipe.task.outputs)

    def groups(self, network: nn.Module) -> list[ParameterGroup]:
        recipe = self.recipe.optimiser
        parameters: list[Tensor] = [parameter for parameter in network.parameters() if parameter.requires_grad]
        if recipe.name != "muon":
            return [ParameterGroup(parameters, recipe.name, recipe.learning_rate, recipe.scheduled)]
        filters, learning_rate = residual.filters(network), 0.025
        if isinstance(network, Classifier) and isinstance(network.trunk, ConvTrunk):
            filters, learning_rate = network.trunk.filters(), 0.04
        others = [parameter for parameter in parameters if not any(parameter is each for each in filters)]
        muon = [ParameterGroup(filters, "muon", learning_rate)] if filters else []
        return [*muon, ParameterGroup(others, "adam", recipe.learning_rate)]

    def _widths(self, role: str) -> list[int]:
        """Of the default convolutional networks, which halve the image until it is about 4 pixels wide."""
        widths = [16, 32]
        while max(self.recipe.data.shape[1:]) > 5 * 2 ** len(widths):
            widths.append(min(2 * widths[-1], 64))
        if len(self.recipe.data.shape) == 4:
            widths = [width // 2 for width in widths]
        return scaled([*widths, 256 if role == "base" else 192], self.recipe.width)

    def _residual_widths(self) -> list[int]:
        """These halve the image until it is at most 8 pixels wide."""
        widths = [16, 48]
        while max(self.recipe.data.shape[1:]) > 8 * 2 ** len(widths):
            widths = [16, *(min(2 * width, 64) for width in widths)]
        return scaled(widths, self.recipe.width)

    def _mlp(self, widths: list[int]) -> nn.Module:
        shape = self.recipe.encoded_shape
        return nn.Sequential(Standardise(shape), *autoencoders.dense_encoder(shape, widths))

    def _encoder(self, role: str) -> nn.Module:
        data, kind, width, base = self.recipe.data, self.recipe.vae.kind, self.recipe.width, role == "base"
        if self.own_encoder is not None:
            encoder = _own(self.own_encoder, role)
            if len(_tried("encoder", encoder, data.input_shape)) != 1:
                raise EvaeError(f"The encoder must turn (N, {data.input_shape}) into features of shape (N, F).")
            return encoder
        if kind == "table1" and data.shape[0] == 1:
            return autoencoders.dense_encoder(data.shape, scaled([500, 300] if base else [500, 200, 100], width))
        if kind == "table1":
            return autoencoders.table1_conv_encoder(data.shape, scaled([32, 64 if base else 32, 200], width))
        if kind == "dense" or self.recipe.encoded_shape != data.shape:
            return self._mlp(scaled([256, 256] if base else [320, 192], width))
        if kind == "residual":
            body = residual.encoder(data.shape, self._residual_widths(), self._widths(role)[-1])
        else:
            body = autoencoders.conv_encoder(data.shape, self._widths(role))
        return nn.Sequential(Standardise(data.shape), *body)

    def _decoder(self, role: str) -> nn.Module:
        data, vae, width = self.recipe.data, self.recipe.vae, self.recipe.width
        if self.own_decoder is not None:
            decoder = _own(self.own_decoder, role)
            if _tried("decoder", decoder, (vae.latent_dim,)) not in (data.shape, (data.pixels,)):
                raise EvaeError(f"The decoder must turn (N, {vae.latent_dim}) into (N, {data.shape}).")
            return decoder
        if vae.kind == "table1":  # It names no CIFAR-10 decoder, so its MNIST one serves for both.
            return autoencoders.dense_decoder(data.shape, vae.latent_dim, scaled([200], width))
        if vae.kind == "dense":
            body = autoencoders.dense_decoder(data.shape, vae.latent_dim, scaled([256, 256], width))
        elif vae.kind == "residual":
            widths = self._residual_widths()
            body = nn.Sequential(residual.Decoder(data.shape, vae.latent_dim, widths, self._widths(role)[-1]))
        else:
            body = nn.Sequential(autoencoders.ConvDecoder(data.shape, vae.latent_dim, self._widths(role)))
        return body.append(autoencoders.AddMeanImage(data.pixels, sigmoid=vae.sigmoid or vae.likelihood == "bernoulli"))

    def _likelihood(self, role: str) -> Likelihood:
        recipe = self.recipe
        if recipe.vae.likelihood == "bernoulli":
            return Bernoulli()
        if recipe.vae.likelihood == "lowrank" and role == "scaffold":
            return LowRankGaussian(recipe.vae.sigma, recipe.data.pixels, sigmoid=recipe.vae.sigmoid)
        return DiagonalGaussian(recipe.vae.sigma, sigmoid=recipe.vae.sigmoid)


def _own(custom: Custom, role: str) -> nn.Module:
    network = custom[ROLES.index(role)] if isinstance(custom, tuple | list) and len(custom) == 2 else custom
    if not isinstance(network, nn.Module):
        raise EvaeError("An encoder or decoder must be a torch.nn.Module, or a pair for the base and the scaffold.")
    return copy.deepcopy(network).cpu()


def _tried(name: str, network: nn.Module, shape: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return output_shape(network, shape)
    except (RuntimeError, AttributeError) as error:
        raise EvaeError(f"The {name} must map a tensor of shape (N, {shape}) to one tensor, but: {error}") from error
