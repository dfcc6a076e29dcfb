"""Labels that look wrong. A network memorises a label itself, so its predictions for the neighbours are asked."""

import numpy as np

from evae.analysis.label_choice import MOST, shuffled

_NEIGHBOURS = 10
_DOUBTFUL = 0.65
_TRUSTED = 0.7  # The share of labels that the latents must agree with, to be asked.


def find(
    probabilities: np.ndarray, features: np.ndarray, latents: np.ndarray, labels: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, the most doubtful first; the class that is likelier for each; and by how much, from ½ to 1."""
    rows = np.flatnonzero(known)
    if not len(rows) or len(labels) <= _NEIGHBOURS:
        return rows[:0], rows[:0], np.empty(0)
    each = np.arange(len(rows))
    beliefs = np.stack([_of_neighbours(points, probabilities, rows) for points in (features, latents)])
    if np.mean(beliefs[1].argmax(1) == labels[rows]) < _TRUSTED:
        beliefs = beliefs[:1]  # As with photographs, whose latents hold colour and layout, and not the class.
    doubts = beliefs.max(2) / (beliefs.max(2) + beliefs[:, each, labels[rows]])
    doubt, belief = doubts.max(0), beliefs[doubts.argmax(0), each]
    order = np.argsort(-doubt, kind="stable")[: (doubt > _DOUBTFUL).sum()]
    return rows[order], belief[order].argmax(1), doubt[order]


def _of_neighbours(points: np.ndarray, probabilities: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The mean probabilities of each row's nearest others, among at most 20,000."""
    from sklearn.neighbors import NearestNeighbors

    pool = shuffled(len(points))[:MOST]
    search = NearestNeighbors(n_neighbors=_NEIGHBOURS + 1, algorithm="brute").fit(points[pool])
    found = pool[search.kneighbors(points[rows], return_distance=False)]
    others = np.argsort(found == rows[:, None], 1, kind="stable")[:, :_NEIGHBOURS]
    return np.asarray(probabilities[np.take_along_axis(found, others, 1)].mean(1))
