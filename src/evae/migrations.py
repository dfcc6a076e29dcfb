"""From each released run format to the next. A step changes a run's description and weights in place."""

import math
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
    for name in [name for name in weights if name.endswith("seen_shares")]:
        prefix, priors = name.removesuffix("seen_shares") + "alignment.", weights.pop(name)
        weights |= {prefix + each: priors.clone() for each in ("priors", "reference", "estimate")}
        weights |= {f"{prefix}bias": torch.zeros_like(priors), f"{prefix}steps": torch.zeros(())}
    if description["backbone"]:
        description["backbone"]["stretches"] = True


STEPS: dict[int, Callable[[dict[str, Any], dict[str, Tensor]], None]] = {1: _from_1, 2: _from_2, 3: _from_3, 4: _from_4}
