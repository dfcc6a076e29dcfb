"""From each released run format to the next. A step changes a run's description and weights in place."""

import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _from_1(description: dict[str, Any], weights: dict[str, Tensor]) -> None:
    recipe = description["recipe"]
    counts, paper = recipe["label_counts"], recipe["preset"] == "paper"
    recipe |= {
        "held_out": 0,
        "features": 0,
        "remembers": False,
        "mix": 0.0,
        "vae_kind": "dense" if recipe["registered"] or math.prod(recipe["shape"]) <= 1024 else "conv",
    }
    description["backbone"] = None
    description["data"] |= {"held_out": [], "labels": "", "continued": False}
    if recipe["method"] == "consistency":
        recipe["consistency"] = True  # That method did not read the option.
    prefix = {"consistency": "", "evae": "labeller."}.get(recipe["method"])
    if prefix is not None and counts and (recipe["consistency"] or not paper):
        weights[f"{prefix}seen_shares"] = torch.tensor(counts) / sum(counts)
        weights.setdefault(f"{prefix}taught_weight", torch.zeros(len(counts)))


def _from_2(description: dict[str, Any], weights: dict[str, Tensor]) -> None:
    description["recipe"] |= {"kept": 0.7, "clusters": 0}


def _from_3(description: dict[str, Any], weights: dict[str, Tensor]) -> None:
    recipe = description["recipe"]
    recipe |= {"threshold": 0.95, "noise": 0.3}
    recipe["augmentation"]["nudged"] = False
    if recipe["method"] == "s3c":
        recipe["stride"] = max(1, max(recipe["shape"][1:]) // 10)


def _from_4(description: dict[str, Any], weights: dict[str, Tensor]) -> None:
    prep = description["preprocessing"]
    reading, channels = prep["reading"], prep["shape"][0]
    space = list(prep["given_shape"])
    if len(space) == len(prep["shape"]):
        space = space[:-1] if space[-1] == channels else space[1:]
    low, high = (0, prep["white"]) if prep["white"] else (prep["low"], prep["high"])
    units = {"dtype": "float32", "low": -1e30, "high": 1e30}  # Standardised volumes say nothing of their files' units.
    prep["clips"] = False
    reading |= {
        "shape": [*space, channels],
        "units": units if reading["standardise"] else {"dtype": None, "low": low, "high": high},
        "spacing": prep.pop("spacing"),
        "contrasts": [],
        "standardise": bool(reading["standardise"]),
        "letterbox": False,
        "as_displayed": False,
    }
    description["data"]["withheld_digests"] = ""
    if description["backbone"]:
        description["backbone"] = {"networks": [description["backbone"] | {"last_layer": True}]}
    recipe = description["recipe"] = _nested(description["recipe"])
    if recipe["held_out"] == 0 or (recipe["held_out"] is None and recipe["method"] != "saas"):
        description["position"]["stage"] = min(1, description["position"]["stage"])  # The third was the second again.
    for name in list(weights):
        tensor = weights.pop(name)
        for old, new in _RENAMED:
            name = re.sub(old, new, name)
        weights[name if name.startswith("selection.") else f"method.{name}"] = tensor
    if "selection.probabilities" in weights:
        weights["selection.bias"] = torch.zeros(weights["selection.probabilities"].shape[-1])
    for prefix in [name.removesuffix("priors") for name in weights if name.endswith("alignment.priors")]:
        weights |= {prefix + name: weights[f"{prefix}priors"].clone() for name in ("reference", "estimate")}
        weights |= {f"{prefix}bias": torch.zeros_like(weights[f"{prefix}priors"]), f"{prefix}steps": torch.zeros(())}


_RENAMED = (
    (r"^(labeller\.)?trial\.", "selection."), (r"^labeller\.", "classification."), (r"_moments\.", ".latents."),
    ("sharpness$", "inverse_temperature"), ("steps_alone$", "labels_only_steps"), ("votes$", "ensemble"),
    ("seen_shares$", "pseudo_labeller.alignment.priors"), ("taught_weight$", "pseudo_labeller.class_weight"),
    (r"(^|classification\.)average\.", r"\1ema."),
)  # fmt: skip


def _nested(old: dict[str, Any]) -> dict[str, Any]:
    """Format 4's flat recipe, in which the preset and the data implied the rest."""

    def kept(*names: str) -> dict[str, Any]:
        return {name: old[name] for name in names}

    grey, augmentation = old["shape"][0] == 1, old["augmentation"]
    augmentation["shifts_at_test"] = augmentation.pop("nudged")
    trunk = "mlp" if old["features"] else "voxels" if old["registered"] else "conv"
    share = {"dense": 1 / 2, "conv": 1 / 4, "residual": 1 / 8}[old["vae_kind"]] if old["label_counts"] else 1.0
    new: dict[str, Any] = kept("method", "augmentation", "width") | {
        "data": kept("shape", "images", "pixel_variance", "registered", "features"),
        "classifier": kept("stride", "whitening_floor") | {"trunk": trunk, "widths": old["classifier_widths"]},
        "vae": kept("latent_dim", "likelihood", "sigmoid", "sigma", "samples", "beta", "clusters"),
        "coupling": kept("alpha", "kernel", "update"),
        "pseudo_labels": kept("consistency", "kept") | {"temporal_ensemble": old["remembers"], "mixup": old["mix"]},
        "optimiser": kept("batch_size"),
        "baselines": kept("epsilon", "threshold", "noise") | {"patch_stride": old["stride"]},
        "held_out": old["held_out"] if old["method"] in ("evae", "consistency") else None,
    }
    new["data"]["labels"] = {"counts": old["label_counts"]}
    new["pseudo_labels"]["recency"] = max(0.0, old["images"] / 5000 - 1)
    new["vae"] |= {"kind": old["vae_kind"], "batch_share": share}
    if old["preset"] == "paper":
        new["classifier"] |= {"trunk": "encoder", "label_smoothing": 0.0, "logit_scale": 1.0, "ema": False}
        new["vae"] |= {"kind": "table1", "batch_share": 1.0}
        new["optimiser"] |= {"name": "rmsprop" if grey else "adam", "learning_rate": 1e-3, "scheduled": False}
        new["optimiser"]["epochs"], new["baselines"]["xi"], new["held_out"] = 100 if grey else 50, 1e-4, None
    return new


STEPS: dict[int, Callable[[dict[str, Any], dict[str, Tensor]], None]] = {1: _from_1, 2: _from_2, 3: _from_3, 4: _from_4}
