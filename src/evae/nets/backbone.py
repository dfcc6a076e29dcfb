"""A frozen, pretrained vision model from Hugging Face, as a function from images to features."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from evae.errors import EvaeError

_NAMES = {"dinov2-small": "facebook/dinov2-small"}
_USUAL_SIDE = 224


class Backbone(nn.Module):
    """Takes images of any size, (N, channels, height, width) in 0-1. Only safetensors load, and no model's own code."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        try:
            import transformers
        except ImportError:
            raise EvaeError("A backbone needs transformers. Install it with: pip install transformers") from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.source = str(Path(name).resolve()) if Path(name).is_dir() else _NAMES.get(name, name)
        try:
            model, found = transformers.AutoModel.from_pretrained(
                self.source,
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.float32,
                output_loading_info=True,
            )
            processor = transformers.ImageProcessingMixin.get_image_processor_dict(self.source)[0]
        except (OSError, ValueError, ImportError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise EvaeError(f"Cannot load the backbone {name!r}, as a folder or from Hugging Face: {cause}") from error
        self.model = getattr(model, "vision_model", model).eval().requires_grad_(False)
        if self.model.main_input_name != "pixel_values":
            raise EvaeError(f"The backbone {name!r} does not take images. Choose a vision model.")
        self.side = _side(processor)
        for part, key in (("mean", "image_mean"), ("deviation", "image_std")):
            self.register_buffer(part, torch.tensor(processor.get(key, 0.5)).view(-1, 1, 1))
        digest = hashlib.sha256(str(self.side).encode())
        for key, tensor in [*model.state_dict().items(), ("mean", self.mean), ("deviation", self.deviation)]:
            if key not in found["missing_keys"]:  # A layer that the checkpoint lacks is random, and is not used.
                digest.update(tensor.contiguous().numpy().tobytes())
        self.fingerprint = digest.hexdigest()[:16]

    def forward(self, x: Tensor) -> Tensor:
        x = x[:, :3] if x.shape[1] >= 3 else x[:, :1].expand(-1, 3, -1, -1)
        shrinks = max(x.shape[2:]) > self.side
        x = nn.functional.interpolate(x, (self.side, self.side), mode="bicubic", antialias=shrinks).clamp(0, 1)
        hidden = self.model(pixel_values=(x - self.mean) / self.deviation).last_hidden_state.float()
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], 1)  # The class token, and the patches' mean.


def _side(processor: dict[str, Any]) -> int:
    size = processor.get("crop_size") or processor.get("size") or _USUAL_SIDE
    return size if isinstance(size, int) else min(size.values())
