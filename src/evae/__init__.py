"""Encapsulated Variational Autoencoders: classify and generate images from few labels."""

import importlib
from typing import TYPE_CHECKING, Any

from evae.errors import EvaeError

if TYPE_CHECKING:
    from evae.api.estimators import EVAE, Baseline, EVAERegressor, load
    from evae.api.splitting import LabelledKFold
    from evae.data.dataset import Dataset
    from evae.data.reading import read

__version__ = "0.5.0"
__all__ = ["EVAE", "Baseline", "Dataset", "EVAERegressor", "EvaeError", "LabelledKFold", "load", "read"]

# Imported on first use, so that `evae --help` does not wait for PyTorch.
_HOMES = {"Dataset": "evae.data.dataset", "read": "evae.data.reading", "LabelledKFold": "evae.api.splitting"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'evae' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES.get(name, "evae.api.estimators")), name)
