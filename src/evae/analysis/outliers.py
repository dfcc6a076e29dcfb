"""How unlike the training images an image is, and why.

Each measure counts in robust standard deviations from its median on the training images.
"""

import numpy as np

ODD = 6.0  # A score from which an image counts as odd.
NORMAL = "nothing unusual"
_UNUSUAL = 3.0
HIGHEST = 1000.0  # Also the score of an unreadable file.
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

ReferenceStatistics = dict[str, list[float]]  # For each measure: its median, and its spread below and above that.
Measures = dict[str, np.ndarray]


def reference_statistics(measures: Measures) -> ReferenceStatistics:
    found = {}
    for name, values in measures.items():
        # The 5th and 95th percentiles, so that a skewed measure or a rare kind of image is not taken for oddness.
        low, middle, high = np.quantile(values, [0.05, 0.5, 0.95]).tolist()
        least = max(0.02, (high - low) / 8)
        found[name] = [middle, max(least, (middle - low) / 1.645), max(least, (high - middle) / 1.645)]
    return found


def z_scores(measures: Measures, reference: ReferenceStatistics) -> np.ndarray:
    """(measures, N), and 0 on a side that is not odd."""
    rows = []
    for name, values in measures.items():
        (middle, below, above), (too_low, too_high) = reference[name], _REASONS[name]
        gap = np.nan_to_num(values - middle, nan=HIGHEST, posinf=HIGHEST, neginf=-HIGHEST)
        rows.append(np.where(gap < 0, gap / below * bool(too_low), gap / above * bool(too_high)))
    return np.array(rows, np.float64)


def scores(measures: Measures, reference: ReferenceStatistics) -> tuple[np.ndarray, list[str]]:
    """A score and a reason for each image."""
    names, z = list(measures), z_scores(measures, reference)
    score = np.linalg.norm(z, axis=0).clip(max=HIGHEST)
    # The pixels' measures name a cause, where the networks' only say that something is amiss.
    precedence = np.array([_PRECEDENCE.get(name, (0, 0)) for name in names])
    if_low, if_high = precedence[:, :1], precedence[:, 1:] * (z > ODD)
    rank = np.where(z < -ODD, if_low, if_high)
    chief = (rank * HIGHEST + np.abs(z).clip(max=HIGHEST - 1)).argmax(0)
    reasons = [_REASONS[names[measure]][int(z[measure, row] > 0)] for row, measure in enumerate(chief)]
    return score, [reason if reason and score[row] > _UNUSUAL else NORMAL for row, reason in enumerate(reasons)]
