"""The interpolations that figures show and that the rating study asks about."""

from pathlib import Path

import numpy as np

from evae.api.estimators import Estimator
from evae.data.dataset import Dataset
from evae.errors import EvaeError
from evae.report import pictures
from evae.report.files import Output

FILE = "interpolations.npz"
PAIRS = 5
STEPS = 9


def ends(data: Dataset) -> list[tuple[np.ndarray, np.ndarray]]:
    """From a 2 to a 9 as in the paper; in other data from the first class to the last, or between any images."""
    if not data.showable.any():
        raise EvaeError("Every image has text burned in, its header says, so none can be shown in an interpolation.")
    data = data.take(data.showable).without_unused_classes()
    names = [str(name) for name in data.classes]
    first, last = (names.index("2"), names.index("9")) if {"2", "9"} <= set(names) else (0, len(names) - 1)
    starts, stops = (np.flatnonzero(data.labels == label) for label in (first, last))
    if len(names) < 2:
        starts, stops = np.arange(len(data)), np.arange(len(data))[::-1]
    return [(data.images[a], data.images[b]) for a, b in zip(starts[:PAIRS], stops, strict=False)]


def tiles_of(model: Estimator, rows: np.ndarray) -> np.ndarray:
    return np.stack([pictures.tiles_of(row, model.model_.preprocessing) for row in rows])


def interpolated(model: Estimator, data: Dataset) -> np.ndarray:
    """Tiles, (pairs, decoders, steps, height, width, channels)."""
    return np.stack([tiles_of(model, model.interpolate(a, b, STEPS, "both")) for a, b in ends(data)])


def sampled(model: Estimator) -> np.ndarray:
    """Tiles from the prior, (decoders, steps, height, width, channels)."""
    return tiles_of(model, np.stack([model.sample(STEPS, decoder=role, prior=True) for role in ("base", "scaffold")]))


def save(out: Output, by_alpha: dict[str, np.ndarray]) -> None:
    out.write_arrays(alphas=np.array(list(by_alpha)), tiles=np.stack(list(by_alpha.values())))


def load(folder: Path) -> dict[str, np.ndarray]:
    if not (folder / FILE).is_file():
        raise EvaeError(f"{folder} has no {FILE}. Give the --out folder of `evae sweep` or `evae reproduce figure3`.")
    with np.load(folder / FILE) as saved:
        return dict(zip(saved["alphas"].tolist(), saved["tiles"], strict=True))
