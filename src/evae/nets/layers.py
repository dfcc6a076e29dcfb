"""Building blocks that serve images and volumes alike."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from evae.nets import winograd

Shape = tuple[int, ...]  # (channels, height, width) or (channels, depth, height, width)


def _by_winograd(layer: nn.Conv2d | nn.Conv3d, x: Tensor) -> Tensor | None:
    plain = {*layer.kernel_size} == {3} and {*layer.stride, *layer.padding, *layer.dilation, layer.groups} == {1}
    if not (plain and layer.padding_mode == "zeros" and winograd.pays(x, layer.weight)):
        return None
    y = winograd.convolve(x, layer.weight)
    return y if layer.bias is None else y.add_(layer.bias.view(-1, *[1] * (x.ndim - 2)))


class Conv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) if (y := _by_winograd(self, input)) is None else y


class Conv3d(nn.Conv3d):
    """On CPUs, PyTorch's bfloat16 kernel gives wrong weight gradients for very thin volumes, so those use float32."""

    def forward(self, input: Tensor) -> Tensor:
        if (y := _by_winograd(self, input)) is not None:
            return y
        if input.shape[2] > 3:
            return super().forward(input)
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())


CONV = {2: Conv2d, 3: Conv3d}
CONV_TRANSPOSE = {2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}
NORM = {2: nn.BatchNorm2d, 3: nn.BatchNorm3d}
BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d
POOL = {2: nn.MaxPool2d, 3: nn.MaxPool3d}


def scaled(widths: Sequence[int], factor: float) -> list[int]:
    return [max(4, round(width * factor)) for width in widths]


def mlp(widths: Sequence[int]) -> nn.Sequential:
    """Linear layers from each width to the next, each followed by a ReLU."""
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*(layer for a, b in pairs for layer in (nn.Linear(a, b), nn.ReLU(inplace=True))))


@torch.no_grad()
def output_shape(network: nn.Module, shape: Shape) -> Shape:
    was_training = network.training
    result = network.eval()(torch.zeros(2, *shape))
    network.train(was_training)
    return tuple(result.shape[1:])


class ChannelsLast(nn.Module):
    """The memory order in which convolutions are fastest. On MPS, it breaks BatchNorm's gradients."""

    def forward(self, x: Tensor) -> Tensor:
        if x.device.type == "mps":
            return x.contiguous()
        return x.to(memory_format=torch.channels_last if x.ndim == 4 else torch.channels_last_3d)


class GlobalMax(nn.Module):
    """Adaptive pooling would do, but MPS lacks it for volumes, and on CUDA its gradient is not repeatable."""

    def forward(self, x: Tensor) -> Tensor:
        return (nn.functional.max_pool2d if x.ndim == 4 else nn.functional.max_pool3d)(x, list(x.shape[2:]))


class Standardise(nn.Module):
    """Subtracts the mean image and divides by the typical deviation from it, as measured on training images."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("deviation", torch.ones(()))

    def adapt(self, images: Tensor) -> None:
        self.mean.copy_(images.mean(0))
        self.deviation.copy_((images - self.mean).square().mean().sqrt().clamp(min=1e-6))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.deviation
