"""Generated images against real ones, in the features of a network that training never uses."""

import functools

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch.nn.functional import interpolate

JUDGE, SIDE, NEIGHBOURS = "microsoft/resnet-50", 128, 5
_MEAN, _DEVIATION = (torch.tensor(each)[:, None, None] for each in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))


def small(images: np.ndarray, side: int = SIDE) -> torch.Tensor:
    """From 0-255 with channels last to colour in 0-1."""
    x = torch.tensor(images).reshape(*images.shape[:3], -1).movedim(-1, 1) / 255
    return interpolate(x, (side, side), mode="bilinear", antialias=True).expand(-1, 3, -1, -1)


@functools.cache
def _judge() -> torch.nn.Module:
    from transformers import AutoModel

    return AutoModel.from_pretrained(JUDGE)


@torch.no_grad()
def features(images: np.ndarray) -> torch.Tensor:
    parts = (small(images[start : start + 16]) for start in range(0, len(images), 16))
    return torch.cat([_judge()((each - _MEAN) / _DEVIATION).pooler_output.flatten(1) for each in parts]).double()


def kid(real: torch.Tensor, generated: torch.Tensor) -> float:
    """The unbiased squared MMD with the kernel (u·v / d + 1)³ (Bińkowski et al., 2018), times 1,000."""

    def kernel(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return (a @ b.T / a.shape[1] + 1) ** 3

    within = [
        (each.sum() - each.trace()) / (len(each) * (len(each) - 1))
        for each in (kernel(real, real), kernel(generated, generated))
    ]
    return float(1000 * (sum(within) - 2 * kernel(real, generated).mean()))


def coverage(real: torch.Tensor, generated: torch.Tensor) -> float:
    """Naeem et al. (2020), on as many real images as there are generated ones."""
    real = real[torch.randperm(len(real), generator=torch.Generator().manual_seed(0))[: len(generated)]]
    radii = torch.cdist(real, real).kthvalue(NEIGHBOURS + 1).values
    return float((torch.cdist(real, generated).amin(1) < radii).float().mean())


def ssim(a: np.ndarray, b: np.ndarray) -> float:
    """Wang et al. (2004), for (N, height, width) in 0-255."""

    def local(x: np.ndarray) -> np.ndarray:
        return gaussian_filter(x, (0, 1.5, 1.5))

    a, b = a / 255, b / 255
    means, squares = local(a) * local(b), local(a) ** 2 + local(b) ** 2
    structure = (2 * (local(a * b) - means) + 0.03**2) / (local(a * a + b * b) - squares + 0.03**2)
    return float(((2 * means + 0.01**2) / (squares + 0.01**2) * structure).mean())
