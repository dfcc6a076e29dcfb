"""Which images to label next."""

import numpy as np

from evae.analysis import outliers
from evae.analysis.survey import MOST, Survey, has_label, is_held_out
from evae.data.dataset import Dataset
from evae.errors import EvaeError, check_range
from evae.methods.model import Model

_CANDIDATES_EACH = 100  # Images that are clustered for each suggestion.


def to_label(model: Model, data: Dataset, count: int) -> np.ndarray:
    check_range("The number of suggestions", count, 1, MOST // 10)
    known = has_label(model, data) | is_held_out(model, data)
    rows = np.flatnonzero(~known)
    if not len(rows):
        raise EvaeError("Each of these images has a label already, or is held out, so there is nothing to suggest.")
    images = model.prepare(data.images)
    return choose(Survey.of(model, images, rows), data, outliers.glance(model, images), count, known)


def choose(survey: Survey, data: Dataset, oddness: np.ndarray, count: int, barred: np.ndarray) -> np.ndarray:
    """Rows of the data, one from the middle of each cluster of unsure images, the weightiest cluster first."""
    from sklearn.cluster import KMeans

    free = np.flatnonzero(~barred[survey.rows])
    free = free[np.sort(np.unique(data.digests[survey.rows[free]], return_index=True)[1])]
    usual = oddness[survey.rows[free]] < outliers.ODD  # A label on a blank image would teach nothing.
    free = free[usual] if usual.sum() >= count else free
    if len(free) <= count:
        return survey.rows[free]
    best = np.sort(np.pad(survey.probabilities[free], ((0, 0), (1, 0))), 1)
    doubt = 1 - (best[:, -1] - best[:, -2]) + 1e-3
    # Drawn in proportion to their doubt, so that the clusters follow where doubt lies and not its extremes alone.
    luck = np.random.default_rng(0).exponential(size=len(free)) / doubt
    drawn = np.argsort(luck)[: min(max(_CANDIDATES_EACH * count, 3000), MOST)]
    free, doubt = free[drawn], doubt[drawn]
    points = survey.features[free] + np.random.default_rng(0).normal(0, 1e-4, survey.features[free].shape)
    clusters = KMeans(count, n_init=1, max_iter=20, random_state=0).fit(points, sample_weight=doubt)
    distance = np.square(points - clusters.cluster_centers_[clusters.labels_]).sum(1)
    order = np.argsort(distance)
    middles = order[np.unique(clusters.labels_[order], return_index=True)[1]]
    weight = np.bincount(clusters.labels_, doubt)[clusters.labels_[middles]]
    return survey.rows[free[middles[np.argsort(-weight)]]]
