"""From latents to images in 0-1: by each VAE's own decoder, or by the flow that serves both."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from evae.data.images import Images, Inputs, as_tensor
from evae.data.targets import Targets
from evae.inference.flow import Flow
from evae.inference.model import Model
from evae.nets.moments import ClassMoments
from evae.recipes.networks import ROLES
from evae.training.device import computing
from evae.training.precision import lowest_dtype


@dataclass(frozen=True)
class Latents:
    z: Tensor
    kinds: Tensor  # Classes, findings or ranges of a number, as positions.

    def __getitem__(self, rows: slice) -> Latents:
        return Latents(self.z[rows], self.kinds[rows])

    def moved(self, kind: int, moments: ClassMoments) -> Latents:
        """By the difference between the mean of another kind and that of their own."""
        means = moments.means()
        return Latents(self.z + means[kind] - means[self.kinds], torch.full_like(self.kinds, kind))


@dataclass(frozen=True)
class VAEDecoder:
    model: Model
    role: str
    prior: bool = False

    def encode(self, images: np.ndarray) -> Tensor:
        vae, model = self.model.vaes[self.role], self.model
        inputs = model.prepare(images, for_vaes=True)
        return _on(model, model.map(lambda x, pixels: vae.encode(model.method.encoded(x, pixels)).mean, inputs))

    def latents(self, images: np.ndarray) -> Latents:
        """Without kinds, which this decoder is not told."""
        return Latents(z := self.encode(images), z.new_zeros(len(z), dtype=torch.long))

    def sample(self, count: int, kind: int | None) -> Tensor:
        return self._decoded(self.model.vaes[self.role].draw(count, kind, prior=self.prior))

    def decode(self, latents: Latents) -> Tensor:
        return self._decoded(latents.z)

    def change(self, images: np.ndarray, kind: int) -> Tensor:
        """What would have to be added to the images, for them to be of this kind."""
        before = Latents(self.encode(images), kinds_of(self.model, self.model.prepare(images)))
        return self.decode(before.moved(kind, self.model.vaes[self.role].latents)) - self.decode(before)

    def _decoded(self, z: Tensor) -> Tensor:
        return self.model.vaes[self.role].eval().decode(z).view(-1, *self.model.preprocessing.shape)


@dataclass(frozen=True)
class FlowDecoder:
    model: Model
    flow: Flow
    role: int

    def latents(self, images: np.ndarray) -> Latents:
        inputs = self.model.prepare(images)
        z = _on(self.model, latents_of(self.model, inputs)).chunk(len(ROLES), 1)[self.role]
        return Latents(self.flow.method.condition(self.role)(z), kinds_of(self.model, inputs))

    def sample(self, count: int, kind: int | None) -> Tensor:
        condition = self.flow.method.condition(self.role)
        kinds = (
            condition.moments.priors().cpu().multinomial(count, True) if kind is None else torch.full((count,), kind)
        )
        latents = Latents(condition.sample(kinds), kinds.to(self.model.device))
        return self._generated(torch.randn(count, *self.flow.method.shape), latents)

    def decode(self, latents: Latents) -> Tensor:
        """Always from the same noise, so that images differ only as their latents do."""
        noise = torch.randn(self.flow.method.shape, generator=torch.Generator().manual_seed(0))
        return self._generated(noise.expand(len(latents.z), -1, -1, -1), latents)

    def change(self, images: np.ndarray, kind: int) -> Tensor:
        model, method, before = self.model, self.flow.method, self.latents(images)
        after = before.moved(kind, method.condition(self.role).moments)
        encode = method.recipe.autoencoder.on(model.device, lowest_dtype(model.device))
        given = Images(images, model.preprocessing, model.device)
        grids = torch.cat([encode(given.scaled(each[None])) for each in given.given]).view(-1, *method.shape)
        edited = method.edit(grids, self.role, (before.z, before.kinds), (after.z, after.kinds))
        return self._pixels(edited) - self._pixels(grids)

    def _generated(self, noise: Tensor, latents: Latents) -> Tensor:
        return self._pixels(self.flow.method.generate(noise.to(self.model.device), self.role, latents.z, latents.kinds))

    def _pixels(self, grids: Tensor) -> Tensor:
        colour = self.flow.decode(grids).clamp(0, 1)
        return colour if self.model.preprocessing.shape[0] == 3 else colour.mean(1, keepdim=True)


Decoder = VAEDecoder | FlowDecoder


def decoder_of(model: Model, role: str, *, prior: bool = False) -> Decoder:
    """The prior is the VAEs' own, and so goes with their decoders."""
    if model.drawing_flow and not prior:
        return FlowDecoder(model, model.drawing_flow, ROLES.index(role))
    return VAEDecoder(model, role, prior)


def latents_of(model: Model, inputs: Inputs, rows: np.ndarray | None = None) -> np.ndarray:
    """What a flow is conditioned on: the base's posterior means for its view and its pixels, then the scaffold's."""

    def of_batch(x: Tensor, pixels: Tensor) -> Tensor:
        parts = model.method.embed(x), model.method.latents(x, pixels)
        return torch.cat([each.unflatten(1, (len(ROLES), -1)) for each in parts], 2).flatten(1)

    return model.map(of_batch, inputs, rows)


def kinds_of(model: Model, inputs: Inputs, rows: np.ndarray | None = None, targets: Targets | None = None) -> Tensor:
    """By the labels among any `targets`, and otherwise by the model's answers."""
    rows = np.arange(len(inputs)) if rows is None else rows
    if not model.classes:
        return _on(model, np.zeros(len(rows), int))
    logits = torch.from_numpy(model.map(lambda x, _: model.method.logits(x), inputs, rows))
    values, known = model.task.blank_targets(len(rows)) - 1, torch.zeros(len(rows), dtype=torch.bool)
    if targets:
        values, known = as_tensor(targets.values[rows]), as_tensor(targets.known[rows])
    with computing(0, torch.device("cpu")):
        return model.task.kinds(values, known, logits).to(model.device)


def _on(model: Model, array: np.ndarray) -> Tensor:
    return torch.from_numpy(array).to(model.device)
