"""Networks for q(y|x)."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from evae.nets.layers import CONV, NORM, POOL, ChannelsLast, GlobalMax, Shape, output_shape
from evae.nets.whitening import PatchWhitening


class Classifier(nn.Module):
    """A trunk that gives features, (N, F), and a linear head."""

    def __init__(self, trunk: nn.Module, shape: Shape, classes: int) -> None:
        super().__init__()
        self.trunk = trunk
        self.head = nn.Linear(output_shape(trunk, shape)[0], classes)
        with torch.no_grad():
            self.head.weight *= 0.1

    def embed(self, x: Tensor) -> Tensor:
        features: Tensor = self.trunk(x)
        return features

    def forward(self, x: Tensor) -> Tensor:
        return self.head.forward(self.embed(x)).float()


class ConvTrunk(nn.Sequential):
    """Patch whitening, one convolution, then a pair of convolutions for each halving of the image."""

    def __init__(self, shape: Shape, widths: Sequence[int], stride: int, whitening_floor: float) -> None:
        dims = len(shape) - 1
        stem = PatchWhitening(shape, stride, whitening_floor)
        layers = [ChannelsLast(), stem, nn.ReLU(inplace=True), *_unit(dims, stem.conv.out_channels, widths[0])]
        for inputs, outputs in itertools.pairwise(widths):
            layers += [*_unit(dims, inputs, outputs, pool=True), *_unit(dims, outputs, outputs)]
        super().__init__(*layers, GlobalMax(), nn.Flatten())

    def filters(self) -> list[Tensor]:
        """The weights whose scale a normalisation cancels, which Muon can therefore keep at a fixed length."""
        return [layer.weight for layer in self if isinstance(layer, nn.Conv2d | nn.Conv3d)]


def _unit(dims: int, inputs: int, outputs: int, pool: bool = False) -> list[nn.Module]:
    conv = CONV[dims](inputs, outputs, 3, padding=1, bias=False)
    norm = NORM[dims](outputs, momentum=0.2)
    norm.weight.requires_grad_(False)
    with torch.no_grad():
        nn.init.dirac_(conv.weight[:inputs])  # Starting near the identity trains a plain stack as fast as a ResNet.
        conv.weight *= math.sqrt(outputs) / conv.weight.norm()
    pooling = [POOL[dims](2, ceil_mode=True)] if pool else []
    return [conv, *pooling, norm, nn.ReLU(inplace=True)]
