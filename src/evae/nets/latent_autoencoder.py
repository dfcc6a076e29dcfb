"""Stable Diffusion's frozen autoencoder, between images and latent grids of an eighth of their side.

It runs the weights of diffusers' `AutoencoderKL` directly, because importing diffusers would add over a third to
`evae sample`. A test holds the two equal.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn import functional

from evae.errors import EvaeError
from evae.nets import hub
from evae.nets.features import batch_size, one_worker_per_core

SHRINK, CHANNELS = 8, 4
_ATTENTION = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}  # Older files have the former.


@dataclass(frozen=True)
class PretrainedAutoencoder:
    """As a run records it, with the height and width at which it sees images."""

    source: str
    revision: str | None
    space: tuple[int, int]

    @classmethod
    def default(cls, space: tuple[int, int]) -> PretrainedAutoencoder:
        folder = hub.folder_of(source := hub.source_of(hub.AUTOENCODER))
        return cls(source, None if hub.is_folder(source) else folder.name, space)

    @property
    def name(self) -> str:
        return Path(self.source).name

    @property
    def cache_name(self) -> str:
        return f"{self.revision or self.name}-{self.space[0]}x{self.space[1]}"

    @property
    def batch_side(self) -> int:
        return 2 * max(self.space)

    @property
    def latent_shape(self) -> tuple[int, int, int]:
        return CHANNELS, self.space[0] // SHRINK, self.space[1] // SHRINK

    def on(self, device: torch.device, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        """The encoder, from images of any size to flattened latents."""
        half = LatentAutoencoder(hub.folder_of(self.source, self.revision), "encoder", device, dtype)
        return lambda x: half.encode(functional.interpolate(x, self.space, mode="bilinear", antialias=True)).flatten(1)

    def decoder(self, device: torch.device, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        half = LatentAutoencoder(hub.folder_of(self.source, self.revision), "decoder", device, dtype)

        def decode(latents: Tensor) -> Tensor:
            with one_worker_per_core(device) as (pool, _):
                return torch.cat([*pool.map(half.decode, latents.split(batch_size(self.batch_side, device)))])

        return decode


class LatentAutoencoder:
    """Holds one half, "encoder" or "decoder". Images are (N, 1 or 3, height, width) in 0-1."""

    def __init__(self, folder: Path, half: str, device: torch.device, dtype: torch.dtype) -> None:
        self.weights: dict[str, Tensor] = {}
        self.device, self.dtype = device, dtype
        try:
            self.groups = json.loads((folder / "config.json").read_bytes())["norm_num_groups"]
            with safe_open(folder / hub.AUTOENCODER_WEIGHTS, "pt") as file:
                for name in file.keys():  # noqa: SIM118
                    if name.startswith(half) or "quant_conv" in name:
                        renamed = ".".join(_ATTENTION.get(part, part) for part in name.split("."))
                        self.weights[renamed] = self._placed(_with_upsampling(name, file.get_tensor(name)))
        except (OSError, ValueError, KeyError, SafetensorError) as error:
            raise EvaeError(
                f"Cannot load the autoencoder in {folder}: {error}. Delete it, to download it again."
            ) from error

    def encode(self, images: Tensor) -> Tensor:
        """The posterior's mean."""
        x = self._conv("encoder.conv_in", self._placed(images.expand(-1, 3, -1, -1) * 2 - 1))
        for block in self._numbered("encoder.down_blocks"):
            x = self._residuals(block, x)
            for name in self._numbered(f"{block}.downsamplers"):
                x = functional.conv2d(functional.pad(x, (0, 1, 0, 1)), *self._layer(f"{name}.conv"), stride=2)
        x = self._activated("encoder.conv_norm_out", self._middle("encoder.mid_block", x))
        return self._conv("quant_conv", self._conv("encoder.conv_out", x))[:, :CHANNELS].float()

    def decode(self, latents: Tensor) -> Tensor:
        x = self._conv("decoder.conv_in", self._conv("post_quant_conv", self._placed(latents)))
        x = self._middle("decoder.mid_block", x)
        for block in self._numbered("decoder.up_blocks"):
            x = self._residuals(block, x)
            for name in self._numbered(f"{block}.upsamplers"):
                x = functional.conv_transpose2d(x, *self._layer(f"{name}.conv"), stride=2, padding=1)
        return self._conv("decoder.conv_out", self._activated("decoder.conv_norm_out", x)).float() / 2 + 0.5

    def _placed(self, x: Tensor) -> Tensor:
        layout = torch.channels_last if x.ndim == 4 else torch.preserve_format
        return x.to(self.device, self.dtype, memory_format=layout)

    def _numbered(self, name: str) -> Iterator[str]:
        numbers = {key.removeprefix(f"{name}.").partition(".")[0] for key in self.weights if key.startswith(name)}
        return (f"{name}.{number}" for number in range(len(numbers)))

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def _conv(self, name: str, x: Tensor) -> Tensor:
        return functional.conv2d(x, *self._layer(name), padding=self._layer(name)[0].shape[-1] // 2)

    def _normalised(self, name: str, x: Tensor) -> Tensor:
        return functional.group_norm(x, self.groups, *self._layer(name), eps=1e-6)

    def _activated(self, name: str, x: Tensor) -> Tensor:
        return functional.silu(self._normalised(name, x), inplace=True)

    def _residual(self, name: str, x: Tensor) -> Tensor:
        branch = x
        for number in (1, 2):
            branch = self._conv(f"{name}.conv{number}", self._activated(f"{name}.norm{number}", branch))
        return branch.add_(x if x.shape == branch.shape else self._conv(f"{name}.conv_shortcut", x))

    def _residuals(self, block: str, x: Tensor) -> Tensor:
        for name in self._numbered(f"{block}.resnets"):
            x = self._residual(name, x)
        return x

    def _middle(self, block: str, x: Tensor) -> Tensor:
        x, name = self._residual(f"{block}.resnets.0", x), f"{block}.attentions.0"
        tokens = self._normalised(f"{name}.group_norm", x).flatten(2).mT[:, None]
        query, key, value = (functional.linear(tokens, *self._layer(f"{name}.to_{each}")) for each in "qkv")
        attended = functional.scaled_dot_product_attention(query, key, value)
        attended = functional.linear(attended, *self._layer(f"{name}.to_out.0"))[:, 0].mT
        return self._residual(f"{block}.resnets.1", x + attended.unflatten(2, x.shape[2:]))


def _with_upsampling(name: str, weight: Tensor) -> Tensor:
    """Doubling each pixel before a 3×3 convolution equals a transposed 4×4 one, which is under half the work."""
    if "upsamplers" not in name or weight.ndim != 4:
        return weight
    spread = torch.tensor([[0.0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]])
    return torch.unflatten(weight.flatten(2) @ torch.kron(spread, spread).T, 2, (4, 4)).transpose(0, 1)
