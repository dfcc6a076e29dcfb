"""A frozen, pretrained vision model from Hugging Face, as a function from images to features."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from evae.errors import EvaeError, some

_NAMES = {"dinov2-small": "facebook/dinov2-small"}
_REVISIONS = {"facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
_FILES = ("config.json", "preprocessor_config.json", "model*.safetensors", "model.safetensors.index.json")
_USUAL_SIDE = 224
_STEPS = {"resize", "center_crop", "rescale", "normalize", "flip_channel_order", "convert_rgb", "reduce_labels"}


@dataclass(frozen=True)
class Transform:
    """A model's own preprocessing, from intensities in 0-1."""

    size: int | tuple[int, int]  # The shortest side, or height and width.
    crop: tuple[int, int] | None = None
    bicubic: bool = True
    scale: float = 1.0
    mean: float | list[float] = 0.0
    deviation: float | list[float] = 1.0
    bgr: bool = False

    @classmethod
    def of(cls, processor: dict[str, Any]) -> "Transform":
        """From the settings of transformers' image processor."""
        unknown = [key for key, on in processor.items() if key.startswith("do_") and on and key[3:] not in _STEPS]
        if unknown := unknown + [key for key in ("rescale_offset", "include_top") if processor.get(key)]:
            raise ValueError(f"its preprocessing has steps that evae lacks: {some(unknown)}")
        crop = _sides(processor.get("crop_size")) if processor.get("do_center_crop", "size" not in processor) else None
        given = processor.get("size") if processor.get("do_resize", True) else None
        shortest = given.get("shortest_edge") if isinstance(given, dict) else given
        size: int | tuple[int, int] = shortest if shortest and crop else _sides(given) or crop or _sides(_USUAL_SIDE)
        if processor.get("crop_pct") and shortest and shortest < 384:  # ConvNeXt's rule, which ResNet shares.
            size, crop = int(shortest / processor["crop_pct"]), crop or _sides(shortest)
        bare = "image_processor_type" not in processor  # Then no class has filled in its defaults.
        normalises = processor.get("do_normalize", bare and "image_mean" in processor)
        return cls(
            size,
            crop,
            processor.get("resample", 3) != 2,
            255 * (processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1),
            processor.get("image_mean", 0.5) if normalises else 0.0,
            processor.get("image_std", 0.5) if normalises else 1.0,
            bool(processor.get("do_flip_channel_order")),
        )

    @classmethod
    def stretching(cls, processor: dict[str, Any]) -> "Transform":
        """What runs of formats 2 to 4 were trained with."""
        size = processor.get("crop_size") or processor.get("size") or _USUAL_SIDE
        side = size if isinstance(size, int) else min(size.values())
        return cls((side, side), mean=processor.get("image_mean", 0.5), deviation=processor.get("image_std", 0.5))

    def __call__(self, x: Tensor) -> Tensor:
        x = x[:, :3] if x.shape[1] >= 3 else x[:, :1].expand(-1, 3, -1, -1)
        sides, size = x.shape[2:], self.size
        new = size if isinstance(size, tuple) else tuple(int(side * size / min(sides)) for side in sides)
        shrinks = any(old > side for old, side in zip(sides, new, strict=True))
        x = nn.functional.interpolate(x, new, mode="bicubic" if self.bicubic else "bilinear", antialias=shrinks)
        if self.crop:
            rows, columns = new[0] - self.crop[0], new[1] - self.crop[1]
            x = nn.functional.pad(x, (-(columns // 2), -columns // 2, -(rows // 2), -rows // 2))
        mean, deviation = (x.new_tensor(each).view(-1, 1, 1) for each in (self.mean, self.deviation))
        x = (x.clamp(0, 1) * self.scale - mean) / deviation
        return x.flip(1) if self.bgr else x


def _sides(size: Any) -> Any:
    if isinstance(size, dict):
        return (size["height"], size["width"]) if size.get("height") else _sides(size.get("shortest_edge"))
    return size and (size, size)


class Backbone(nn.Module):
    """Takes images of any size, (N, channels, height, width) in 0-1. Only safetensors load, and no model's own code.

    `fingerprint` is a hash of its files or, if it `stretches` as in run formats 2 to 4, of its tensors.
    """

    def __init__(self, name: str, revision: str | None = None, *, stretches: bool = False) -> None:
        super().__init__()
        try:
            import transformers
        except ImportError:
            raise EvaeError("A backbone needs transformers. Install it with: pip install transformers") from None
        library: Any = transformers
        library.logging.set_verbosity_error()
        library.logging.disable_progress_bar()
        local = Path(name).is_dir()
        self.source = str(Path(name).resolve()) if local else _NAMES.get(name, name)
        try:
            # From a folder, transformers never asks the hub to convert a model that has no safetensors.
            folder = Path(self.source) if local else _downloaded(self.source, revision or _REVISIONS.get(self.source))
            model, found = library.AutoModel.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
            )
            processor = json.loads((folder / "preprocessor_config.json").read_bytes())
            if not stretches and {"image_processor_type", "feature_extractor_type"}.intersection(processor):
                processor = library.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False).to_dict()
            self.transform = (Transform.stretching if stretches else Transform.of)(processor)
            self.model = getattr(model, "vision_model", model).eval().requires_grad_(False)
            self._check_repeatable()
        except (OSError, ValueError, ImportError, RuntimeError, TypeError, AttributeError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise EvaeError(f"Cannot load the backbone {name!r}, as a folder or from Hugging Face: {cause}") from error
        self.revision = None if local else folder.name
        self.fingerprint = self._hash_of_tensors(model, found["missing_keys"]) if stretches else _hash_of_files(folder)

    def forward(self, x: Tensor) -> Tensor:
        hidden: Tensor = self.model(pixel_values=self.transform(x)).last_hidden_state.float()
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], 1)  # The class token, and the patches' mean.

    @torch.no_grad()
    def _check_repeatable(self) -> None:
        if self.model.main_input_name != "pixel_values":
            raise ValueError("it does not take images. Choose a vision model.")
        image = torch.linspace(0, 1, 3 * 32 * 32).view(1, 3, 32, 32)
        with torch.random.fork_rng(devices=[]):
            first, second = (self(image) for _ in range(2))
        if not torch.allclose(first, second, atol=1e-4):
            raise ValueError("its features are random, as those of a masked autoencoder are. Choose another model.")

    def _hash_of_tensors(self, model: nn.Module, missing: list[str]) -> str:
        assert isinstance(self.transform.size, tuple)
        digest = hashlib.sha256(str(self.transform.size[0]).encode())
        tensors = [tensor for key, tensor in model.state_dict().items() if key not in missing]
        for tensor in (*tensors, torch.tensor(self.transform.mean), torch.tensor(self.transform.deviation)):
            digest.update(tensor.contiguous().numpy().tobytes())
        return digest.hexdigest()[:16]


def _downloaded(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, revision=revision, allow_patterns=list(_FILES)))


def _hash_of_files(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _FILES for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]
