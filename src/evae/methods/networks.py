"""The networks that a recipe calls for, and the optimisers that suit them."""

import copy
from dataclasses import dataclass

from torch import Tensor, nn

from evae.errors import EvaeError
from evae.methods.recipe import Recipe
from evae.nets import autoencoders, residual
from evae.nets.classifiers import Classifier, ConvTrunk
from evae.nets.layers import Standardise, output_shape, scaled
from evae.nets.likelihoods import Bernoulli, DiagonalGaussian, Likelihood, LowRankGaussian
from evae.nets.posteriors import DiagonalPosterior, FullRankPosterior
from evae.nets.vae import VAE
from evae.nets.whitening import VoxelWhitening
from evae.training.stages import Group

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
        features = output_shape(encoder, recipe.input_shape)[0]
        posterior = (FullRankPosterior if scaffold else DiagonalPosterior)(features, recipe.latent_dim)
        return VAE(encoder, posterior, self._decoder(role), self._likelihood(role), recipe.classes * scaffold)

    def classifier(self, trunk: nn.Module | None = None) -> Classifier:
        recipe = self.recipe
        if trunk is None:
            if recipe.paper or self.own_encoder is not None:
                trunk = self._encoder("scaffold")
            elif recipe.features:
                trunk = self._feature_reader(scaled([512], recipe.width))
            elif recipe.registered:
                trunk = VoxelWhitening(recipe.shape)
            else:
                trunk = ConvTrunk(recipe.shape, recipe.classifier_widths, recipe.stride, recipe.whitening_floor)
        return Classifier(trunk, recipe.input_shape, recipe.classes)

    def groups(self, network: nn.Module) -> list[Group]:
        parameters: list[Tensor] = [parameter for parameter in network.parameters() if parameter.requires_grad]
        dense: list[Tensor] = []
        if isinstance(network, VAE) and self.own_encoder is None and self.own_decoder is None:
            dense = [each for layer in network.modules() if isinstance(layer, nn.Linear) for each in layer.parameters()]
        if self.recipe.paper:
            return [Group(parameters, "rmsprop" if self.recipe.shape[0] == 1 else "adam", 1e-3, False, dense)]
        filters, rate = residual.filters(network), 0.025
        if isinstance(network, Classifier) and isinstance(network.trunk, ConvTrunk):
            filters, rate = network.trunk.filters(), 0.04
        others = [parameter for parameter in parameters if not any(parameter is each for each in filters)]
        return [Group(filters, "muon", rate)] * bool(filters) + [Group(others, "adam", 2e-3, dense=dense)]

    def _widths(self, role: str) -> list[int]:
        """Of the default convolutional networks, which halve the image until it is about 4 pixels wide."""
        widths = [16, 32]
        while max(self.recipe.shape[1:]) > 5 * 2 ** len(widths):
            widths.append(min(2 * widths[-1], 64))
        if len(self.recipe.shape) == 4:
            widths = [width // 2 for width in widths]
        return scaled([*widths, 256 if role == "base" else 192], self.recipe.width)

    def _residual_widths(self) -> list[int]:
        """These halve the image until it is at most 8 pixels wide."""
        widths = [16, 48]
        while max(self.recipe.shape[1:]) > 8 * 2 ** len(widths):
            widths = [16, *(min(2 * width, 64) for width in widths)]
        return scaled(widths, self.recipe.width)

    def _feature_reader(self, widths: list[int]) -> nn.Module:
        shape = self.recipe.input_shape
        return nn.Sequential(Standardise(shape), *autoencoders.dense_encoder(shape, widths))

    def _encoder(self, role: str) -> nn.Module:
        recipe, base = self.recipe, role == "base"
        if self.own_encoder is not None:
            encoder = _own(self.own_encoder, role)
            if len(_tried("encoder", encoder, recipe.input_shape)) != 1:
                raise EvaeError(f"The encoder must turn (N, {recipe.input_shape}) into features of shape (N, F).")
            return encoder
        if recipe.features:
            return self._feature_reader(scaled([256, 256] if base else [320, 192], recipe.width))
        if recipe.paper and recipe.shape[0] == 1:
            return autoencoders.dense_encoder(
                recipe.shape, scaled([500, 300] if base else [500, 200, 100], recipe.width)
            )
        if recipe.paper:
            return autoencoders.table1_conv_encoder(recipe.shape, scaled([32, 64 if base else 32, 200], recipe.width))
        if recipe.vae_kind == "dense":
            body = autoencoders.dense_encoder(recipe.shape, scaled([256, 256] if base else [320, 192], recipe.width))
        elif recipe.vae_kind == "residual":
            body = residual.encoder(recipe.shape, self._residual_widths(), self._widths(role)[-1])
        else:
            body = autoencoders.conv_encoder(recipe.shape, self._widths(role))
        return nn.Sequential(Standardise(recipe.shape), *body)

    def _decoder(self, role: str) -> nn.Module:
        recipe = self.recipe
        if self.own_decoder is not None:
            decoder = _own(self.own_decoder, role)
            if _tried("decoder", decoder, (recipe.latent_dim,)) not in (recipe.shape, (recipe.pixels,)):
                raise EvaeError(f"The decoder must turn (N, {recipe.latent_dim}) into (N, {recipe.shape}).")
            return decoder
        if recipe.paper:  # Table 1 names no CIFAR-10 decoder, so its MNIST one serves for both.
            return autoencoders.dense_decoder(recipe.shape, recipe.latent_dim, scaled([200], recipe.width))
        if recipe.vae_kind == "dense":
            body = autoencoders.dense_decoder(recipe.shape, recipe.latent_dim, scaled([256, 256], recipe.width))
        elif recipe.vae_kind == "residual":
            body = nn.Sequential(
                residual.Decoder(recipe.shape, recipe.latent_dim, self._residual_widths(), self._widths(role)[-1])
            )
        else:
            body = nn.Sequential(autoencoders.ConvDecoder(recipe.shape, recipe.latent_dim, self._widths(role)))
        return body.append(
            autoencoders.AddMeanImage(recipe.pixels, sigmoid=recipe.sigmoid or recipe.likelihood == "bernoulli")
        )

    def _likelihood(self, role: str) -> Likelihood:
        recipe = self.recipe
        if recipe.likelihood == "bernoulli":
            return Bernoulli()
        if recipe.likelihood == "lowrank" and role == "scaffold":
            return LowRankGaussian(recipe.sigma, recipe.pixels, sigmoid=recipe.sigmoid)
        return DiagonalGaussian(recipe.sigma, sigmoid=recipe.sigmoid)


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
