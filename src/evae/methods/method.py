"""What every method offers: losses to train on, and a classifier, generators or both to use afterwards."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import torch
from torch import Tensor, nn

from evae.methods.networks import Networks
from evae.methods.recipe import Glimpse
from evae.nets.autoencoders import AddMeanImage
from evae.nets.classifiers import Classifier
from evae.nets.layers import Standardise
from evae.nets.whitening import PatchWhitening, VoxelWhitening
from evae.training.stages import Batch, Losses, Stage, Trainable, Update


class Method(Trainable):
    uses_labels = True
    needs_labels = True
    exportable = True
    takes_features = True  # Whether a backbone's features can stand in for the images.

    def __init__(self, networks: Networks) -> None:
        super().__init__()
        self.networks, self.recipe = networks, networks.recipe

    def adapt(self, glimpse: Glimpse) -> None:
        """Fits the layers that are set from data, such as whitening, before the first step."""
        for module in self.modules():
            if isinstance(module, Standardise | PatchWhitening | VoxelWhitening):
                module.adapt(glimpse.inputs)
            if isinstance(module, AddMeanImage):
                module.adapt(glimpse.images)
            if isinstance(module, VoxelWhitening):
                module.adapt_to_labels(glimpse.labelled, glimpse.labels)

    def probabilities(self, x: Tensor) -> Tensor:
        """q(y|x), (N, classes)."""
        raise NotImplementedError

    def embed(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def features(self, x: Tensor) -> Tensor:
        """The space in which images of one class lie closest: a classifier's last layer, where there is one."""
        return self.embed(x)

    def read(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities that may be rough, and `features`. Data without labels is one class."""
        return self.probabilities(x) if self.recipe.classes else x.new_ones(len(x), 1), self.features(x)


class Classifying(Method):
    """One classifier, trained in one stage on a third as many labelled images as others."""

    def __init__(self, networks: Networks, classifier: Classifier | None = None) -> None:
        super().__init__(networks)
        self.classifier = classifier or networks.classifier()
        self.augment = self.recipe.augmentation

    def forward(self, batch: Batch, progress: float) -> Losses:
        raise NotImplementedError

    def stages(self) -> list[Stage]:
        return [Stage([Update(self, self.networks.groups(self.classifier))], *self.batch_sizes())]

    def batch_sizes(self) -> tuple[int, int]:
        """Of all images, and of labelled ones."""
        return self.recipe.batch_size, max(2, self.recipe.batch_size // 3)

    def both(self, first: Tensor, second: Tensor) -> tuple[Tensor, ...]:
        """The logits of two batches, from one pass."""
        return self.classifier(torch.cat([first, second])).split([len(first), len(second)])

    def predictor(self) -> Classifier:
        return self.classifier

    def logits(self, x: Tensor) -> Tensor:
        return self.predictor()(x)

    def probabilities(self, x: Tensor) -> Tensor:
        return torch.stack([self.logits(view).softmax(1) for view in self.augment.views(x)]).mean(0)

    def embed(self, x: Tensor) -> Tensor:
        return self.predictor().trunk(x)


class Averaging(Classifying):
    """What predicts is a moving average of the classifier's weights and statistics; in the paper preset, itself."""

    always_averages = False

    def __init__(self, networks: Networks, classifier: Classifier | None = None) -> None:
        super().__init__(networks, classifier)
        averages = self.always_averages or not self.recipe.paper
        self.average = copy.deepcopy(self.classifier).requires_grad_(False).eval() if averages else None

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.average:
            self.average.eval()
        return self

    def after_step(self, step: int) -> None:
        if self.average is None:
            return
        average, student = (
            [tensor for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()]
            for network in (self.average, self.classifier)
        )
        torch._foreach_lerp_(average, student, max(0.02, 8 / (step + 8)))

    def predictor(self) -> Classifier:
        return self.average or self.classifier


@contextmanager
def frozen_statistics(network: nn.Module) -> Iterator[None]:
    """BatchNorm still normalises by the batch, but does not learn from it."""
    norms = [module for module in network.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
    tracked = [norm.track_running_stats for norm in norms]
    for norm in norms:
        norm.track_running_stats = False
    try:
        yield
    finally:
        for norm, tracks in zip(norms, tracked, strict=True):
            norm.track_running_stats = tracks


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()
