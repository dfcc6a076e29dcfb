"""Training steps per second from scratch, with and without Winograd's convolutions on a CPU, or graphs on a GPU."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import torch
from commands import made_up

import evae

SHAPES = {"32² in colour": (2000, 32, 32, 3), "64² in grey": (2000, 64, 64), "64³": (100, 64, 64, 64)}
GPU = torch.cuda.is_available()
WITHOUT = ("evae.training.graphs._EAGER_CALLS", 10**9) if GPU else ("evae.nets.winograd.pays", lambda *_: False)


def rate(data: dict[str, np.ndarray], steps: int) -> float:
    model = evae.EVAE(backbone=None, keep_labels=10, steps=steps).fit(data["images"], data["labels"], report=False)
    return steps / model.summary_["seconds"]


for title, shape in SHAPES.items():
    data, rates = made_up(*shape), []
    rate(data, 5)
    for context in (patch(*WITHOUT), nullcontext()):
        with context:
            rates.append(rate(data, 400 if GPU else 30))
    print(f"{title}: {rates[0]:.1f} steps/s without, {rates[1]:.1f} with", flush=True)
