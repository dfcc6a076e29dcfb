"""How good predictions are. Each figure `x` that has a 95% interval comes with `x_interval`."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from evae.analysis import intervals
from evae.analysis.curves import Curve, at_decisions, ratio
from evae.analysis.intervals import Sample, of_resampled, of_share

_BINS = 15
_PLOTTED_BINS = 10
_MOST_CURVES = 20
_MOST_PLOTTED_CLASSES = 50  # With more, AUC also has no interval.
_PLOTTED_NUMBERS = 1000

Results = dict[str, Any]


def classification(
    probabilities: np.ndarray,
    predicted: np.ndarray,
    names: Sequence[str],
    truth: np.ndarray,
    sample: Sample,
    plots: bool,
) -> Results:
    """With `plots`, also the numbers behind the curves and the confusion and reliability plots."""
    confidence, right = probabilities[np.arange(len(predicted)), predicted], predicted == truth
    each = np.arange(len(names))
    found = {
        "error": float(np.average(~right, weights=sample.weights)),
        **of_share("accuracy", right, sample),
        **_balanced_accuracy(right, truth, sample),
        "calibration_error": calibration_error(confidence, right),
        **_one_against_the_rest(
            probabilities, predicted[:, None] == each, truth[:, None] == each, names, sample, plots
        ),
    }
    if plots:
        found["reliability"] = _reliability(confidence, right, sample)
        if len(names) <= _MOST_PLOTTED_CLASSES:
            cells = np.bincount(truth * len(names) + predicted, minlength=len(names) ** 2)
            found["confusion"] = cells.reshape(len(names), -1).tolist()
    return found


def findings(
    probabilities: np.ndarray, called: np.ndarray, names: Sequence[str], truth: np.ndarray, sample: Sample, plots: bool
) -> Results:
    known = truth >= 0
    stated, present = probabilities[known], truth[known] == 1
    found = {
        **of_share("accuracy", ((called == truth) | ~known).all(1), sample),
        "calibration_error": calibration_error(stated, present),
        **_one_against_the_rest(probabilities, called == 1, truth, names, sample, plots),
    }
    return found | ({"reliability": _reliability(stated, present, sample[known.nonzero()[0]])} if plots else {})


def grades(predicted: np.ndarray, truth: np.ndarray, sample: Sample) -> Results:
    """Both are ranks."""
    weights = sample.resampled
    return of_resampled("kappa", kappa(predicted, truth, weights)) | of_resampled("mae", mae(predicted, truth, weights))


def numbers(
    values: np.ndarray, low: np.ndarray, high: np.ndarray, truth: np.ndarray, sample: Sample, plots: bool
) -> Results:
    weights, errors = sample.resampled, values - truth
    centred = truth - truth.mean()
    variance = _mean(centred**2, weights) - _mean(centred, weights) ** 2
    bias, deviation = float(errors.mean()), float(errors.std(ddof=min(1, len(errors) - 1)))
    found = {
        **of_resampled("mae", mae(values, truth, weights)),
        **of_resampled("r2", 1 - ratio(_mean(errors**2, weights), variance.round(14))),
        **of_share("coverage", (low <= truth) & (truth <= high), sample),
        "mae_of_a_constant": float(np.abs(truth - np.median(truth)).mean()),
        "bias": bias,
        "limits_of_agreement": [bias - intervals.Z * deviation, bias + intervals.Z * deviation],
    }
    shown = np.random.default_rng(0).permutation(len(truth))[:_PLOTTED_NUMBERS]
    pairs = np.stack([truth[shown], values[shown]], 1)
    return found | ({"pairs": pairs.tolist()} if plots else {})


def balanced_accuracy(right: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Like the next three, it gives a value for each row of weights."""
    recalls = [ratio(weights[:, rows] @ right[rows], weights[:, rows].sum(1)) for rows in members(truth)]
    return _macro(recalls)


def macro_auc(probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _macro([Curve.of(*each, weights).auc() for each in zip(probabilities.T, truth.T, strict=True)])


def kappa(predicted: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Cohen's, with quadratic weights."""
    by_chance = _mean(predicted**2 + truth**2, weights) - 2 * _mean(predicted, weights) * _mean(truth, weights)
    return np.asarray(1 - ratio(_mean((predicted - truth) ** 2, weights), by_chance.round(12)))


def mae(values: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _mean(np.abs(values - truth), weights)


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """The expected gap between confidence and accuracy, over bins of equal width."""
    return float(np.abs(np.bincount(_bins(confidence, _BINS), confidence - correct)).sum() / len(correct))


def _balanced_accuracy(right: np.ndarray, truth: np.ndarray, sample: Sample) -> Results:
    """A bootstrap sees no spread in a class of two images that are both right, so Jeffreys' prior sets a floor."""
    shares, counts = np.array([sample[rows].share(right[rows]) for rows in members(truth)]).T
    shrunk = (shares * counts + 0.5) / (counts + 1)
    floor = (shrunk * (1 - shrunk) / (counts + 2)).sum() / len(counts) ** 2
    half = intervals.Z * max(floor, float(balanced_accuracy(right, truth, sample.resampled).var())) ** 0.5
    value = float(shares.mean())
    middle = value + np.clip(shrunk.mean() - value, -half, half) / 2
    return {
        "balanced_accuracy": value,
        "balanced_accuracy_interval": np.clip([middle - half, middle + half], 0, 1).tolist(),
    }


def _one_against_the_rest(
    probabilities: np.ndarray, called: np.ndarray, truth: np.ndarray, names: Sequence[str], sample: Sample, plots: bool
) -> Results:
    resamples = len(names) <= _MOST_PLOTTED_CLASSES
    weights, per_class = sample.resampled if resamples else sample.weights[None], {}
    curves: Results = {}
    areas: dict[str, list[np.ndarray]] = {"auc": [], "average_precision": []}
    for name, scores, calls, column in zip(names, probabilities.T, called.T, truth.T.astype(np.int8), strict=True):
        curve, counts = Curve.of(scores, column, weights), [int((column == each).sum()) for each in (1, 0)]
        per_class[name] = {"images": counts[0], "found": int(calls[column == 1].sum())} | at_decisions(
            calls, column, sample
        )
        for area, values in areas.items():
            values.append(getattr(curve, area)())
            per_class[name] |= _area(area, values[-1], min(counts))
        if plots and min(counts) and len(curves) < _MOST_CURVES:
            curves[name] = curve.points()
    found: Results = {}
    for area, values in areas.items():
        found |= _area(area, _macro(values), sample.count // 2)
    return found | {"per_class": per_class} | ({"curves": curves} if plots else {})


def _area(name: str, values: np.ndarray, fewest: int) -> Results:
    """Where every resample is perfect, the interval is that of so many hits in a row."""
    found = of_resampled(name, values)
    if len(values) == 1:
        return found | {f"{name}_interval": None}
    return found | {f"{name}_interval": intervals.wilson(1, max(1, fewest))} if values[0] > 1 - 1e-9 else found


def _reliability(confidence: np.ndarray, right: np.ndarray, sample: Sample) -> list[list[float]]:
    """For each bin: the confidence, the accuracy, and its interval."""
    bins = members(_bins(confidence, _PLOTTED_BINS))
    shares = [sample[rows].share(right[rows]) for rows in bins]
    return [
        [float(confidence[rows].mean()), each[0], *intervals.wilson(*each)]
        for rows, each in zip(bins, shares, strict=True)
    ]


def members(labels: np.ndarray) -> list[np.ndarray]:
    """The rows of each label that occurs, in ascending order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray(weights @ values / weights.sum(1))


def _macro(values: list[np.ndarray]) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.asarray(np.nanmean(values, 0))


def _bins(confidence: np.ndarray, count: int) -> np.ndarray:
    return np.asarray(np.minimum((confidence * count).astype(int), count - 1))
