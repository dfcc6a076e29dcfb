"""A frozen, pretrained vision model, as a function from images to features."""

import hashlib
import json
import math
import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from evae.errors import EvaeError
from evae.nets.transform import Transform

_DEPTHS = (1 / 2, 3 / 4, 1)  # Of a transformer's blocks. A convolutional network gives its last three stages.
_SLICES = (3 / 8, 1 / 2, 5 / 8)  # Along each axis of a volume.
_FROM_TIMM = (
    (r"^stem\.0", "embeddings.patch_embeddings"), (r"^stem\.1", "embeddings.layernorm"), ("^stages", "encoder.stages"),
    ("downsample", "downsampling_layer"), ("blocks", "layers"), ("conv_dw", "dwconv"), (r"mlp\.fc", "pwconv"),
    ("gamma", "layer_scale_parameter"), (r"^head\.norm", "layernorm"), (r"\.norm\.", ".layernorm."),
)  # fmt: skip


class Backbone(nn.Module):
    """Takes images or volumes of any size, (N, channels, *space) in 0-1. Only safetensors load, and no model's code.

    With a `side`, the whole image is resized to that square. Without, the model's own preprocessing applies.
    `last_layer` gives the features that runs of formats 2 to 4 were trained on.
    """

    def __init__(self, folder: Path, side: int | None = None, *, last_layer: bool = False) -> None:
        super().__init__()
        self.last_layer, self.is_convolutional = last_layer, False  # The check below finds that out.
        try:
            config = json.loads((folder / "config.json").read_bytes())
            model, processor, missing = _timm(folder, config) if "pretrained_cfg" in config else self._load(folder)
            self.transform = (Transform.stretching if last_layer else Transform.of)(processor).whole(side)
            self.model: Any = getattr(model, "vision_model", model).eval().requires_grad_(False)
            self._check_repeatable()
        except (OSError, ValueError, ImportError, RuntimeError, TypeError, AttributeError, KeyError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise EvaeError(f"Cannot load the backbone in {folder}: {cause}") from error
        self.hash_of_tensors = self._hash_of_tensors(model, missing) if last_layer else None

    def _load(self, folder: Path) -> tuple[nn.Module, dict[str, Any], list[str]]:
        library = _transformers()
        # From a folder, transformers never asks the hub to convert a model that has no safetensors.
        model, found = library.AutoModel.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
        processor = json.loads((folder / "preprocessor_config.json").read_bytes())
        if not self.last_layer and {"image_processor_type", "feature_extractor_type"}.intersection(processor):
            processor = library.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False).to_dict()
        return model, processor, found["missing_keys"]

    def forward(self, x: Tensor) -> Tensor:
        """(N, features). A volume's are the mean over three slices in each of three planes."""
        if x.ndim == 5:
            slices = (x.select(axis, int(at * x.shape[axis])) for axis in (2, 3, 4) for at in _SLICES)
            return torch.stack([self.forward(each) for each in slices]).mean(0)
        if self.last_layer:
            hidden = self._outputs(x).last_hidden_state.float()
            return hidden.mean((2, 3)) if hidden.ndim == 4 else torch.cat([hidden[:, 0], hidden[:, 1:].mean(1)], 1)
        return pooled(*self.tokens(x))

    def tokens(self, x: Tensor) -> tuple[list[Tensor], Tensor]:
        """Normalised grids from three depths, each (N, rows, columns, width), and the model's own summary."""
        outputs = self._outputs(x)
        last, hidden = outputs.last_hidden_state.float(), outputs.hidden_states
        self.is_convolutional = last.ndim == 4
        if self.is_convolutional:
            grids, summary = [each.movedim(1, -1) for each in hidden[-3:]], last.mean((2, 3))
        else:  # Class and register tokens come before a square of patches.
            chosen = [hidden[math.ceil(depth * (len(hidden) - 1))] for depth in _DEPTHS]
            sides = [math.isqrt(int(each.shape[1])) for each in chosen]
            grids = [each[:, -(n**2) :].unflatten(1, (n, n)) for each, n in zip(chosen, sides, strict=True)]
            summary = last[:, 0] if last.shape[1] > sides[-1] ** 2 else last.mean(1)
        *grids, summary = (layer_norm(each.float(), each.shape[-1:]) for each in (*grids, summary))
        return grids, summary

    def _outputs(self, x: Tensor) -> Any:
        pixels = self.transform(x).to(next(self.model.parameters()).dtype)
        return self.model(pixel_values=pixels, output_hidden_states=True)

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


def pooled(grids: list[Tensor], summary: Tensor) -> Tensor:
    """Each grid's mean, and its mean over the central half of each side, where most images have their subject."""
    parts = []
    for grid in grids:
        rows, columns = (slice(side // 4, side - side // 4) for side in grid.shape[1:3])
        parts += [grid.mean((1, 2)), grid[:, rows, columns].mean((1, 2))]
    return torch.cat([*parts, summary], 1)


def _timm(folder: Path, config: dict[str, Any]) -> tuple[nn.Module, dict[str, Any], list[str]]:
    """timm's ConvNeXt weights, in transformers' model of that architecture."""
    if not config["architecture"].startswith("convnext_"):
        raise ValueError("of timm's models evae reads only ConvNeXt. Choose one in the format of transformers.")
    weights = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        for old, new in _FROM_TIMM:
            name = re.sub(old, new, name)
        if not name.startswith("head."):
            weights[name] = tensor.float()
    stages = [[each for name, each in weights.items() if re.search(rf"stages\.{n}\..*scale", name)] for n in range(4)]
    library, own = _transformers(), config["pretrained_cfg"]
    with torch.device("meta"):
        sizes = {"depths": [*map(len, stages)], "hidden_sizes": [len(blocks[0]) for blocks in stages]}
        model = library.ConvNextModel(library.ConvNextConfig(**sizes))
    model.load_state_dict(weights, assign=True)
    return model, {"size": own["input_size"][-1], "image_mean": own["mean"], "image_std": own["std"]}, []


def _transformers() -> Any:
    import transformers

    library: Any = transformers
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library
