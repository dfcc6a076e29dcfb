"""Which images to label next: uncertainty herding (Bae et al., 2025)."""

import heapq

import numpy as np

MOST = 20_000  # Images that one is compared with, or that are looked through.
RANDOM_SHARE = 0.25
_CANDIDATES, _CANDIDATES_EACH = 2000, 3  # At least so many images are weighed up, and so many for each pick.
_BANDWIDTH = 0.3  # Of the kernel, as a share of the mean squared distance between images.


def shuffled(count: int) -> np.ndarray:
    """A fixed order of rows, whose start is a fair sample. It is not the order in which labels are drawn."""
    return np.random.default_rng((0, 4)).permutation(count)


def choose(worth: np.ndarray, features: np.ndarray, labelled: np.ndarray, count: int) -> np.ndarray:
    """Rows, each the one that most brings the others near to a label. `worth` is how much each of those counts.

    `labelled` are the features of the images that have a label already.
    """
    if len(features) <= count or not count:
        return np.arange(min(len(features), count))
    # Priority sampling, which keeps sums of `worth` as they are.
    priority = worth / (1 - np.random.default_rng(0).uniform(size=len(worth)))
    drawn, left = np.split(np.argsort(-priority), [max(_CANDIDATES, _CANDIDATES_EACH * count)])
    points, worth = features[drawn], np.maximum(worth[drawn], priority[left[:1]].sum()).astype(np.float32)
    scale = _BANDWIDTH * 2 * float(points.var(0).sum()) + 1e-12
    kernel, covered = _kernel(points, points, scale), np.zeros(len(points), np.float32)
    for start in range(0, len(labelled), _CANDIDATES):
        covered = np.maximum(covered, _kernel(labelled[start : start + _CANDIDATES], points, scale).max(0))
    # A gain only ever falls, so one that still leads when it is worked out again is the greatest.
    gains, chosen = [(-np.inf, row) for row in range(len(points))], list[int]()
    while len(chosen) < count:
        row = heapq.heappop(gains)[1]
        entry = (-float(np.maximum(kernel[row] - covered, 0) @ worth), row)
        if gains and entry > gains[0]:
            heapq.heappush(gains, entry)
        else:
            chosen.append(row)
            covered = np.maximum(covered, kernel[row])
    return np.asarray(drawn[chosen])


def _kernel(a: np.ndarray, b: np.ndarray, scale: float) -> np.ndarray:
    closeness = 2 * a @ b.T - np.square(a).sum(1)[:, None] - np.square(b).sum(1)
    return np.asarray(np.exp(np.minimum(closeness, 0) / scale))
