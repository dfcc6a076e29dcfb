"""Building networks from a description that may be damaged."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.randn, torch.full, torch.eye, torch.tril_indices)


class Allowance(TorchFunctionMode):
    """Within this context, new tensors may hold so many values in all. One more is refused before it is allocated."""

    def __init__(self, values: int) -> None:
        super().__init__()
        self.left = values

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _FACTORIES and args:
            sides = args[0] if isinstance(args[0], tuple | list) else args
            self.left -= abs(math.prod(map(int, sides))) ** (2 if func is torch.eye else 1)
            if self.left < 0:
                raise ValueError("its description claims far larger networks than its weights hold")
        return func(*args, **(kwargs or {}))
