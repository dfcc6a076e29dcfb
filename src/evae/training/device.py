"""Where to compute, and with which random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from evae.data.storage import IN_MEMORY_BYTES
from evae.errors import EvaeError


def choose_device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    usable = [kind for kind, present in available.items() if present]
    kind, _, number = (usable[0] if name == "auto" else name).partition(":")
    known = {"", *map(str, range(torch.cuda.device_count() if kind == "cuda" else 0))}
    if kind not in usable or number not in known:
        raise EvaeError(f"There is no device {name!r} here. Use auto or one of: {', '.join(usable)}.")
    return torch.device(kind, int(number or 0)) if kind == "cuda" else torch.device(kind)


def room_for_data(device: torch.device) -> int:
    """In bytes."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 2
    return torch.mps.recommended_max_memory() // 4 if device.type == "mps" else IN_MEMORY_BYTES


def random_state(device: torch.device) -> dict[str, Tensor]:
    state = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_random_state(device: torch.device, state: dict[str, Tensor]) -> None:
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Repeatable inside, and the caller's own random numbers are left as they were."""
    before, cudnn = random_state(device), torch.backends.cudnn
    try:
        generators = {kind: torch.Generator("cpu" if kind == "cpu" else device) for kind in before}
        set_random_state(device, {kind: each.manual_seed(seed).get_state() for kind, each in generators.items()})
        with cudnn.flags(enabled=cudnn.enabled, deterministic=True):
            yield
    finally:
        set_random_state(device, before)
