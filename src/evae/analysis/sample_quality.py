"""Generated images against real ones, in the features of a separately trained classifier.

The Fréchet distance here is not FID: that name belongs to Inception's features.
"""

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

NEIGHBOURS = 3


def frechet_distance(real: np.ndarray, generated: np.ndarray) -> float:
    """Squared, between Gaussians fitted to the two sets of features."""
    a, b = ((rows - rows.mean(0)).astype(np.float64) / np.sqrt(len(rows) - 1) for rows in (real, generated))
    # With covariances AᵀA and BᵀB, the trace of their product's root is the nuclear norm of ABᵀ, also at low rank.
    overlap = linalg.svdvals(_triangle(a) @ _triangle(b).T).sum()
    return float(sum(np.square(each).sum() for each in (real.mean(0) - generated.mean(0), a, b)) - 2 * overlap)


def _triangle(rows: np.ndarray) -> np.ndarray:
    """A small matrix with the same AᵀA."""
    return np.asarray(linalg.qr(rows, mode="economic")[1])


def precision_recall(real: np.ndarray, generated: np.ndarray) -> tuple[float, float]:
    """The share of each set within the other's balls to their third neighbours (Kynkäänniemi et al., 2019)."""
    real_radii, generated_radii = (
        np.partition(cdist(rows, rows), NEIGHBOURS)[:, NEIGHBOURS] for rows in (real, generated)
    )
    distances = cdist(real, generated)
    return float((distances <= real_radii[:, None]).any(0).mean()), float((distances <= generated_radii).any(1).mean())


def measure(real: np.ndarray, generated: np.ndarray) -> dict[str, float]:
    precision, recall = precision_recall(real, generated)
    return {"frechet_distance": frechet_distance(real, generated), "precision": precision, "recall": recall}
