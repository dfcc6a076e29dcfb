"""Training steps per second from scratch, with and without Winograd's convolutions, on a CPU without bfloat16."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
from commands import made_up

import evae

SHAPES = {"32² in colour": (2000, 32, 32, 3), "64² in grey": (2000, 64, 64), "64³": (100, 64, 64, 64)}


def rate(data: dict[str, np.ndarray], steps: int) -> float:
    model = evae.EVAE(backbone=None, keep_labels=10, steps=steps, device="cpu")
    model.fit(data["images"], data["labels"], report=False)
    return steps / model.summary_["seconds"]


for title, shape in SHAPES.items():
    data, rates = made_up(*shape), []
    rate(data, 5)
    for context in (patch("evae.nets.winograd.pays", lambda *_: False), nullcontext()):
        with context:
            rates.append(rate(data, 30))
    print(f"{title}: {rates[0]:.1f} steps/s without, {rates[1]:.1f} with", flush=True)
