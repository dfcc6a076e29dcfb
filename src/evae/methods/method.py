"""What every method offers: named losses to train on, and a classifier, VAEs or both to use afterwards."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from evae.data.statistics import DataSample
from evae.nets.autoencoders import AddMeanImage
from evae.nets.classifiers import Classifier
from evae.nets.layers import BATCH_NORMS, Standardise
from evae.nets.vae import VAE
from evae.nets.whitening import PatchWhitening, VoxelWhitening
from evae.recipes.networks import Networks
from evae.training.stages import Batch, Losses, Stage, Trainable, Update


class Method(Trainable):
    uses_labels = True
    needs_labels = True
    swaps_weights = False  # While it predicts, which neither ONNX nor a second thread could follow.
    takes_backbone = True
    holds_out = False  # Whether its stages are labels only and then self-training, for `fit` to choose between.
    every_task = False  # Whether it learns grades, findings and numbers, as well as classes.
    warm_starts = False  # Whether `--init` can continue it.

    def __init__(self, networks: Networks) -> None:
        super().__init__()
        self.networks, self.recipe, self.task = networks, networks.recipe, networks.recipe.task

    @property
    def vaes(self) -> dict[str, VAE]:
        """By role. Empty for a method that cannot generate."""
        return {role: child for role, child in self.named_children() if isinstance(child, VAE)}

    @property
    def is_thread_safe(self) -> bool:
        """While it predicts. A researcher's own networks may keep state."""
        return not self.swaps_weights and self.networks.own_encoder is None and self.networks.own_decoder is None

    def adapt(self, sample: DataSample) -> None:
        """Fits the layers that are set from data, such as whitening, before the first step."""
        for module in self.modules():
            if isinstance(module, Standardise | PatchWhitening | VoxelWhitening):
                module.adapt(self.encoded(sample.inputs, sample.pixels))
            if isinstance(module, AddMeanImage):
                module.adapt(sample.pixels)
            if isinstance(module, VoxelWhitening):
                module.adapt_to_labels(sample.labelled, sample.labels)

    def probabilities(self, x: Tensor) -> Tensor:
        """q(y|x), (N, classes)."""
        raise NotImplementedError

    def logits(self, x: Tensor) -> Tensor:
        return self.probabilities(x).clamp(min=1e-30).log()

    def embed(self, x: Tensor) -> Tensor:
        return self.latents(x, x)

    def encoded(self, x: Tensor, pixels: Tensor) -> Tensor:
        """Which of the view and the pixels the encoders of `vaes` get."""
        return pixels if self.recipe.views else x

    def latents(self, x: Tensor, pixels: Tensor) -> Tensor:
        return torch.cat([vae.encode(self.encoded(x, pixels)).mean for vae in self.vaes.values()], 1)

    def decode(self, latents: Tensor) -> list[Tensor]:
        """Each VAE's images, from its part of the latents."""
        parts = zip(self.vaes.values(), latents.chunk(len(self.vaes), 1), strict=True)
        return [vae.decode(z).view(len(z), *self.recipe.data.shape) for vae, z in parts]

    def features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Rough probabilities, and the space in which a class's images lie closest. No labels means one class."""
        return self.probabilities(x) if self.recipe.classes else x.new_ones(len(x), 1), self.embed(x)


class ClassifierMethod(Method):
    """One classifier, trained in one stage on a third as many labelled images as others.

    With `ema`, an exponential moving average of its weights and statistics is the teacher, and predicts.
    """

    def __init__(self, networks: Networks, classifier: Classifier | None = None, *, ema: bool | None = None) -> None:
        super().__init__(networks)
        self.classifier, self.augment = classifier or networks.classifier(), self.recipe.augmentation
        averages = self.recipe.classifier.ema if ema is None else ema
        self.ema = copy.deepcopy(self.classifier).requires_grad_(False).eval() if averages else None

    @property
    def teacher(self) -> Classifier:
        return self.ema or self.classifier

    def forward(self, batch: Batch, progress: float) -> Losses:
        raise NotImplementedError

    def stages(self) -> list[Stage]:
        return [Stage([Update(self, self.networks.groups(self.classifier))], *self.batch_sizes())]

    def batch_sizes(self) -> tuple[int, int]:
        """Of all images, and of labelled ones."""
        return self.recipe.optimiser.batch_size, max(2, self.recipe.optimiser.batch_size // 3)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.ema:
            self.ema.eval()
        return self

    def after_step(self, step: int) -> None:
        if self.ema:  # `AveragedModel` would wait for the device at every step, to read its count.
            average, student = (
                [tensor for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()]
                for network in (self.ema, self.classifier)
            )
            get_ema_multi_avg_fn(min(0.98, step / (step + 8)))(average, student, None)

    def both(self, first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
        """The logits of two batches, from one pass."""
        return torch.split(self.classifier(torch.cat([first, second])), [len(first), len(second)])

    def logits(self, x: Tensor) -> Tensor:
        return self.teacher.forward(x)

    def probabilities(self, x: Tensor) -> Tensor:
        views = self.augment.at_test_time(x)
        return torch.stack([self.task.probabilities(self.logits(view)) for view in views]).mean(0)

    def embed(self, x: Tensor) -> Tensor:
        return self.teacher.embed(x)


@contextmanager
def frozen_statistics(network: nn.Module) -> Iterator[None]:
    """BatchNorm still normalises by the batch, but does not learn from it."""
    norms = [module for module in network.modules() if isinstance(module, BATCH_NORMS) and module.track_running_stats]
    for norm in norms:
        norm.track_running_stats = False
    try:
        yield
    finally:
        for norm in norms:
            norm.track_running_stats = True


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()
