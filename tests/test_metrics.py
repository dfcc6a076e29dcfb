"""Figures against scikit-learn and SciPy, and intervals against simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as theirs

from evae.analysis import intervals, metrics, shortcuts
from evae.analysis.curves import Curve
from evae.analysis.intervals import Sample

SEEDS = st.integers(0, 10**6)


def simulated(seed, count=60, classes=3, group=1):
    """Scores with ties. The images of a group share their class and most of their noise."""
    random = np.random.default_rng(seed)
    truth = np.r_[
        np.arange(classes),
        random.choice(classes, count - classes, p=np.arange(1, classes + 1) / sum(range(classes + 1))),
    ]
    logits = (1.5 * np.eye(classes)[truth] + random.normal(size=(count, classes))).repeat(group, 0)
    odds = np.exp((logits + random.normal(0, 0.2, logits.shape)).round(1))
    return odds / odds.sum(1, keepdims=True), truth.repeat(group), np.arange(count).repeat(group)


def results(probabilities, truth, groups, weights=None):
    return metrics.classification(
        probabilities, probabilities.argmax(1), "abc", truth, Sample.of(groups, weights), False
    )


@given(SEEDS)
def test_figures_of_classes_are_scikit_learns(seed):
    (p, truth, groups), weights = simulated(seed), np.random.default_rng(seed).uniform(0.5, 2, 60)
    found, said, weighted = results(p, truth, groups, weights), p.argmax(1), {"sample_weight": weights}
    assert found["balanced_accuracy"] == pytest.approx(theirs.balanced_accuracy_score(truth, said, **weighted))
    for column, each in enumerate(found["per_class"].values()):
        (tn, fp), (fn, tp) = theirs.confusion_matrix(truth == column, said == column, **weighted)
        expected = {
            "auc": theirs.roc_auc_score(truth == column, p[:, column], **weighted),
            "average_precision": theirs.average_precision_score(truth == column, p[:, column], **weighted),
            "recall": tp / (tp + fn), "specificity": tn / (tn + fp), "precision": tp / (tp + fp), "npv": tn / (tn + fn),
        }  # fmt: skip
        assert {name: each[name] for name in expected} == pytest.approx(expected)
        assert all(
            each[f"{name}_interval"][0] <= each[name] + 1e-9 <= each[f"{name}_interval"][1] + 2e-9 for name in expected
        )


@given(SEEDS)
def test_figures_of_grades_numbers_and_findings_are_scikit_learns(seed):
    p, truth, groups = simulated(seed)
    said, values, sample = p.argmax(1), p @ np.arange(3), Sample.of(groups)
    assert metrics.grades(said, truth, sample)["kappa"] == pytest.approx(
        theirs.cohen_kappa_score(truth, said, weights="quadratic")
    )
    found = metrics.numbers(values, values - 1, values + 1, truth, sample, False)
    assert (found["mae"], found["r2"]) == pytest.approx(
        (theirs.mean_absolute_error(truth, values), theirs.r2_score(truth, values))
    )
    flags = np.eye(3, dtype=int)[truth]
    flags[40:, 1] = -1
    each = [
        theirs.roc_auc_score(known[known >= 0], scores[known >= 0]) for known, scores in zip(flags.T, p.T, strict=True)
    ]
    assert metrics.findings(p, p > 0.3, "abc", flags, sample, False)["auc"] == pytest.approx(np.mean(each))


@given(st.integers(1, 200).flatmap(lambda count: st.tuples(st.integers(0, count), st.just(count))))
def test_the_interval_of_a_share_is_scipys(counts):
    expected = stats.binomtest(*counts).proportion_ci(method="wilson")
    assert intervals.wilson(counts[0] / counts[1], counts[1]) == pytest.approx([*expected], abs=1e-4)


@pytest.mark.parametrize("group", [1, 4])
def test_intervals_hold_about_95_times_in_100(group):
    p, truth, _ = simulated(0, 50_000, group=group)
    weights, names = np.ones((1, len(truth))), ("accuracy", "balanced_accuracy", "auc")
    right = p.argmax(1) == truth
    true = (
        right.mean(),
        metrics.balanced_accuracy(right, truth, weights)[0],
        metrics.macro_auc(p, np.eye(3)[truth], weights)[0],
    )
    draws = [results(*simulated(seed, group=group)) for seed in range(1, 121)]
    for name, value in zip(names, true, strict=True):
        assert (
            0.88 <= np.mean([each[f"{name}_interval"][0] <= value <= each[f"{name}_interval"][1] for each in draws]) < 1
        )


@given(SEEDS, st.floats(0.1, 1))
def test_an_operating_point_reaches_what_was_asked_and_gives_up_no_more(seed, wanted):
    p, truth, _ = simulated(seed)
    curve, (false, true, _) = (
        Curve.of(p[:, 2], truth == 2, np.ones(60)),
        theirs.roc_curve(truth == 2, p[:, 2], drop_intermediate=False),
    )
    called = p[:, 2] >= curve.threshold("sensitivity", wanted)
    assert called[truth != 2].mean() == pytest.approx(false[true >= wanted - 1e-9].min())
    called = p[:, 2] >= curve.threshold("specificity", wanted)
    assert called[truth == 2].mean() == pytest.approx(true[1 - false >= wanted - 1e-9].max())


def test_weights_undo_the_choice_of_hard_images():
    random = np.random.default_rng(0)
    margins = random.uniform(size=20_000)
    right, chosen = (
        random.uniform(size=20_000) < 0.5 + margins / 2,
        random.uniform(size=20_000) < np.where(margins < 0.2, 0.3, 0.03),
    )
    weights = intervals.post_stratified(margins[chosen], margins[~chosen], chosen.mean())
    assert right[chosen].mean() < 0.66 and np.average(right[chosen], weights=weights) == pytest.approx(0.75, abs=0.03)


def test_only_a_column_that_predicts_the_label_is_named():
    random, labels = np.random.default_rng(0), np.arange(100) % 2
    columns = {
        "site": np.where(random.uniform(size=100) < 0.9, labels, 2),
        "sex": random.integers(0, 2, 100),
        "patient": np.arange(100) % 20,
    }
    columns = {title: cells.astype(str) for title, cells in columns.items()}
    (warning,) = shortcuts.warnings(columns, labels, np.arange(100) % 20, random.uniform(size=100) < 0.9, labels)
    assert "'site'" in warning
