"""The fastest arithmetic that the hardware has."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from evae.nets import winograd


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    """In hardware, and not switched off. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    held_back = "AVX2" in (torch.backends.cpu.get_cpu_capability(), os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper())
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16")) and not held_back


def lowest_dtype(device: torch.device) -> torch.dtype:
    """For a frozen network."""
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


@contextmanager
def fast_arithmetic(device: torch.device) -> Iterator[None]:
    """Gives up precision for speed: bfloat16, or on a CPU without it, Winograd's convolutions."""
    mixed = has_bfloat16(device)
    transforms = device.type == "cpu" and not mixed
    with torch.autocast(device.type, torch.bfloat16, enabled=mixed), winograd.enabled.set(transforms):
        yield
