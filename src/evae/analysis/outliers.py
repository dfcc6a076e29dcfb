"""How unlike the training images an image is, and why.

Each sign is measured in robust standard deviations from its value on the training images.
"""

from typing import Any

import numpy as np

from evae.analysis import signs
from evae.analysis.signs import Anchors
from evae.analysis.survey import shuffled
from evae.data.dataset import Dataset
from evae.data.images import Images
from evae.methods.model import Model

ODD = 6.0  # A score from which an image counts as odd.
NORMAL = "nothing unusual"
_UNUSUAL = 3.0
_UNREADABLE = 1000.0  # Also the highest score.
_REASONS = {  # For a value that is too low, where that is odd at all, and for one that is too high.
    "brightness": ("much darker than the others", "much brighter than the others"),
    "contrast": ("blank, or with very little contrast", "far more contrast than the others"),
    "roughness": ("blurred, or without detail", "noisy"),
    "layout": ("inverted, or laid out unlike the others", None),
    "reconstruction": (None, "the generator cannot redraw it"),
    "disagreement": (None, "the two VAEs redraw it differently"),
    "latent": (None, "far from the others in the latent space"),
    "features": (None, "unlike any of the classes"),
}
_PRECEDENCE = {"brightness": (1, 1), "contrast": (4, 1), "roughness": (1, 3), "layout": (2, 0)}  # Too low, too high.
_REFERENCE_IMAGES = 1000

Norms = dict[str, list[float]]  # For each sign: its median, and its spread below and above that.


def norms_of(model: Model, images: Images, most: int = _REFERENCE_IMAGES) -> tuple[Norms, Anchors]:
    """What is normal for these images, and the tensors that the signs are measured against."""
    count, order = min(most, _REFERENCE_IMAGES, (len(images) + 1) // 2), shuffled(len(images))
    anchors = signs.anchors_of(model, images, order[:count])
    measured = signs.every_sign(model, images, anchors, order[count : 2 * count] if len(order) > count else order)
    norms = {}
    for name, values in measured.items():
        # The 5th and 95th percentiles, so that a skewed sign or a rare kind of image is not taken for oddness.
        low, middle, high = np.quantile(values, [0.05, 0.5, 0.95]).tolist()
        least = max(0.02, (high - low) / 8)
        norms[name] = [middle, max(least, (middle - low) / 1.645), max(least, (high - middle) / 1.645)]
    return norms, anchors


def scores(model: Model, images: Images, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A score and a reason for each row. A run without norms of its own compares the images with each other."""
    norms, anchors = _saved(model) or norms_of(model, images)
    names, excess = _excess(signs.every_sign(model, images, anchors, rows), norms)
    score = np.linalg.norm(excess, axis=0).clip(max=_UNREADABLE)
    # The plain signs name a cause, where the networks' only say that something is amiss.
    precedence = np.array([_PRECEDENCE.get(name, (0, 0)) for name in names])
    rank = np.where(excess < -ODD, precedence[:, :1], precedence[:, 1:] * (excess > ODD))
    chief = (rank * _UNREADABLE + np.abs(excess).clip(max=_UNREADABLE - 1)).argmax(0)
    reasons = [
        _REASONS[names[sign]][int(excess[sign, row] > 0)] or NORMAL if score[row] > _UNUSUAL else NORMAL
        for row, sign in enumerate(chief)
    ]
    return score, reasons


def glance(model: Model, images: Images) -> np.ndarray:
    """A score from the pixels alone, which costs almost nothing. It is 0 for a run that has no norms."""
    if (saved := _saved(model)) is None:
        return np.zeros(len(images))
    norms, anchors = saved
    return np.linalg.norm(_excess(signs.of_pixels(model, images, anchors), norms)[1], axis=0)


def odd_at_a_glance(model: Model, images: Images) -> np.ndarray:
    return glance(model, images) > ODD


def ranked(model: Model, data: Dataset) -> dict[str, list[Any]]:
    """Columns, oddest first. Unreadable files come before all others."""
    rows = [(id, _UNREADABLE, f"unreadable: {why}") for id, why in data.skipped.items()]
    if len(data):
        score, reasons = scores(model, model.prepare(data.images), np.arange(len(data)))
        rows += [(data.ids[row], float(score[row]), reasons[row]) for row in np.argsort(-score, kind="stable")]
    return {name: [row[position] for row in rows] for position, name in enumerate(("id", "score", "reason"))}


def _saved(model: Model) -> tuple[Norms, Anchors] | None:
    norms = model.state.description.get("norms")
    return (norms, model.state.anchors) if norms else None


def _excess(measured: dict[str, np.ndarray], norms: Norms) -> tuple[list[str], np.ndarray]:
    """Signed deviations, (signs, N), that are 0 on a side that is not odd."""
    rows = []
    for name, values in measured.items():
        (middle, below, above), (too_low, too_high) = norms[name], _REASONS[name]
        gap = np.nan_to_num(values - middle, nan=_UNREADABLE, posinf=_UNREADABLE, neginf=-_UNREADABLE)
        rows.append(np.where(gap < 0, gap / below * bool(too_low), gap / above * bool(too_high)))
    return list(measured), np.array(rows, np.float64)
