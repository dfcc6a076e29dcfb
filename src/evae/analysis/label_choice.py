"""Which images to label next: margin sampling, spread out by k-means (Zhdanov, 2019)."""

import numpy as np

MOST = 20_000  # Images that one is compared with, or that are clustered.
PICKED, AT_RANDOM, BY_MODEL = "picked", "random", "model"  # The column that says how an image was picked.
RANDOM_SHARE = 0.25
_CANDIDATES_EACH = 100  # Images that are clustered for each suggestion.


def shuffled(count: int) -> np.ndarray:
    """A fixed order of rows, whose start is a fair sample. It is not the order in which labels are drawn."""
    return np.random.default_rng((0, 4)).permutation(count)


def choose(margins: np.ndarray, features: np.ndarray, count: int) -> np.ndarray:
    """Rows, one from the middle of each cluster of uncertain images, the weightiest cluster first."""
    if len(features) <= count or not count:
        return np.arange(min(len(features), count))
    from sklearn.cluster import KMeans

    uncertainty = 1 - margins + 1e-3
    # Drawn in proportion to their uncertainty, so that the clusters follow where it lies and not its extremes alone.
    keys = np.random.default_rng(0).exponential(size=len(features)) / uncertainty
    drawn = np.argsort(keys)[: min(max(_CANDIDATES_EACH * count, 3000), MOST)]
    points = features[drawn] + np.random.default_rng(0).normal(0, 1e-4, features[drawn].shape)
    clusters = KMeans(count, n_init=1, max_iter=20, random_state=0).fit(points, sample_weight=uncertainty[drawn])
    order = np.argsort(np.square(points - clusters.cluster_centers_[clusters.labels_]).sum(1))
    middles = order[np.unique(clusters.labels_[order], return_index=True)[1]]
    weight = np.bincount(clusters.labels_, uncertainty[drawn])[clusters.labels_[middles]]
    return np.take(drawn, middles[np.argsort(-weight)])
