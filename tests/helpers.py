"""Small data and files that tests make for themselves."""

import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image

from evae.api.building import build
from evae.config import Config
from evae.data.dataset import from_arrays
from evae.data.holdout import Holdout
from evae.training.batches import TrainingData
from evae.training.loop import Trainer
from evae.training.processes import ProcessGroup


def slow(*values):
    """A case that `make test` leaves out, since a quicker one covers most of its code."""
    return pytest.param(*values, marks=pytest.mark.slow)


def bars(count, shape=(12, 12), seed=0):
    """Noisy images of a level bar, an upright bar or a square."""
    random = np.random.default_rng(seed)
    y = np.arange(count) % 3
    x = random.integers(0, 30, (count, *shape))
    for image, label in zip(x, y, strict=True):
        row, column = (random.integers(side // 3, side // 2 + 1) for side in shape[:2])
        image[
            [np.s_[row : row + 2], np.s_[:, column : column + 2], np.s_[row : row + 3, column : column + 3]][label]
        ] = 255
    return x.astype(np.uint8), y


def tiny_model(folder, seed=0):
    """A backbone with random weights."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 4}
    Dinov2Model(Dinov2Config(**sizes, initializer_range=0.1)).save_pretrained(folder)
    processor = {"crop_size": {"height": 16, "width": 16}, "image_mean": [0.5] * 3, "image_std": [0.2] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return str(folder)


def tiny_convnext(folder):
    """One in timm's format."""
    from safetensors.torch import save_file

    torch.manual_seed(0)
    widths, shapes = (8, 8, 16, 16), {"stem.0": (8, 3, 4, 4), "stem.1": (8,), "head.norm": (16,), "head.fc": (5, 16)}
    for stage, width in enumerate(widths):
        block = {
            "conv_dw": (width, 1, 7, 7),
            "norm": (width,),
            "mlp.fc1": (4 * width, width),
            "mlp.fc2": (width, 4 * width),
        }
        shapes |= {f"stages.{stage}.blocks.0.{name}": shape for name, shape in block.items()}
        if stage:
            before = widths[stage - 1]
            shapes |= {f"stages.{stage}.downsample.0": (before,), f"stages.{stage}.downsample.1": (width, before, 2, 2)}
    weights = {f"{name}.weight": 0.2 * torch.randn(shape) + (len(shape) == 1) for name, shape in shapes.items()}
    weights |= {f"{name}.bias": 0.2 * torch.randn(shape[0]) for name, shape in shapes.items()}
    weights |= {f"stages.{stage}.blocks.0.gamma": torch.ones(width) for stage, width in enumerate(widths)}
    folder.mkdir()
    save_file(weights, folder / "model.safetensors")
    own = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.2] * 3}
    (folder / "config.json").write_text(json.dumps({"architecture": "convnext_tiny", "pretrained_cfg": own}))
    return str(folder)


def tiny_autoencoder(folder):
    """Stable Diffusion's architecture, with random weights."""
    from diffusers import AutoencoderKL

    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    AutoencoderKL(**blocks, block_out_channels=[4, 4, 8, 8], norm_num_groups=2).save_pretrained(folder)
    return str(folder)


def trainer_for(x, y=None, **options):
    torch.manual_seed(0)
    data = from_arrays(x, y)
    model, _, inputs = build(Config(**options), data, torch.device("cpu"), (None, None))
    training_data = TrainingData(inputs, data.targets, Holdout.of(data, model.data.held_out))
    return Trainer(model.learner, training_data, 0, ProcessGroup(model.device))


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def noise(shape=(8, 8), seed=0, dtype=np.uint8, high=256):
    return np.random.default_rng(seed).integers(0, high, shape).astype(dtype)


def image_folder(root, names):
    for seed, name in enumerate(names):
        save_image(root / name, noise(seed=seed))
    return root


def labels_by_id(data):
    return {id: data.classes[label] if label >= 0 else None for id, label in zip(data.ids, data.labels, strict=True)}


def write_sheet(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def same_weights(a, b):
    first, second = a.model_.learner.state_dict(), b.model_.learner.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
