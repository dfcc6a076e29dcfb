"""Where to compute, and with which random numbers."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from evae.data.storage import IN_MEMORY_BYTES
from evae.errors import EvaeError, check_range
from evae.training.precision import has_bfloat16


def choose_device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    usable = [kind for kind, present in available.items() if present]
    kind, _, number = (usable[0] if name == "auto" else name).partition(":")
    if kind == "cuda" and not number:
        number = os.environ.get("LOCAL_RANK", "")  # Under torchrun, each process of a machine has a GPU of its own.
        if number and kind in usable and int(number) >= torch.cuda.device_count():
            raise EvaeError(f"There are more processes than the {torch.cuda.device_count()} GPUs here. Start fewer.")
    known = {"", *map(str, range(torch.cuda.device_count() if kind == "cuda" else 0))}
    if kind not in usable or number not in known:
        raise EvaeError(f"There is no device {name!r} here. Use auto or one of: {', '.join(usable)}.")
    return torch.device(kind, int(number or 0)) if kind == "cuda" else torch.device(kind)


def every_device(name: str, count: int | None) -> list[str]:
    """Where `count` workers compute. Without a count, there is one for each GPU."""
    device = choose_device(name)
    if count is not None:
        check_range("devices", count, 1, torch.cuda.device_count() if device.type == "cuda" else 64)
    if device.type != "cuda" or ":" in name:
        return [name] * (count or 1)
    return [f"cuda:{number}" for number in range(count or torch.cuda.device_count())]


def room_for_data(device: torch.device) -> int:
    """In bytes."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 2
    return torch.mps.recommended_max_memory() // 4 if device.type == "mps" else IN_MEMORY_BYTES


def training_speed(device: torch.device) -> float:
    """Roughly, in operations per second: the share of a matrix product's rate that small convolutions keep up."""
    side, share = (1024, 0.6) if device.type == "cpu" else (4096, 0.25)
    matrix = torch.linspace(-1, 1, side**2, device=device).view(side, side)
    matrix, seconds = matrix.bfloat16() if has_bfloat16(device) else matrix, []
    for _ in range(6):
        began = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - began)
    return share * 2 * side**3 / min(seconds)


def seed(number: int, device: torch.device) -> None:
    """Of this device and the CPU, and of no other."""
    torch.default_generator.manual_seed(number)
    if device.type == "cuda":
        torch.cuda.init()
        torch.cuda.default_generators[device.index].manual_seed(number)
    elif device.type == "mps":
        torch.mps.manual_seed(number)


@contextmanager
def _exact_convolutions() -> Iterator[None]:
    """TensorFloat-32 would make a prediction depend on the batch that its image is in.

    `cudnn.flags` would do this, but it raises once a user has set `torch.backends.fp32_precision`.
    """
    cudnn: Any = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark, cudnn.conv.fp32_precision
    cudnn.deterministic, cudnn.benchmark, cudnn.conv.fp32_precision = True, False, "ieee"
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark, cudnn.conv.fp32_precision = before


@contextmanager
def computing(number: int, device: torch.device) -> Iterator[None]:
    """Repeatable from the seed `number`, and the caller's own random numbers are left as they were."""
    module = None if device.type == "cpu" else torch.get_device_module(device)
    before, on_device = torch.get_rng_state(), module and module.get_rng_state(device)
    try:
        seed(number, device)
        with _exact_convolutions() if device.type == "cuda" else nullcontext():
            yield
    except RuntimeError as error:
        if "out of memory" not in str(error) and "can't allocate memory" not in str(error):
            raise
        raise EvaeError(f"Out of memory on {device}. Lower --batch-size, --size or --width.") from error
    finally:
        torch.set_rng_state(before)
        if module:
            module.set_rng_state(on_device, device)
