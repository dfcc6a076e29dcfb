"""The test on held-out labels, calibration, intervals, and the recipe's robustness."""

import numpy as np
import pytest
import torch
from helpers import bars, same_weights, trainer_for
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import evae
from evae.analysis.intervals import Sample, wilson
from evae.analysis.metrics import calibration_error
from evae.data import holdout, splits
from evae.data.dataset import Dataset, from_arrays
from evae.data.targets import LabelStatistics
from evae.methods.self_training import SelfTraining
from evae.nets.classifiers import Classifier
from evae.tasks.alignment import DistributionAlignment
from evae.tasks.multiclass import Multiclass
from evae.training.selection import HoldOutSelection

SMALL = {"batch_size": 24, "width": 0.25}


def half_labelled(count):
    x, y = bars(count)
    return x, np.where(np.arange(count) < count // 2, y, -1)


@given(st.integers(0, 99), st.integers(10, 300), st.integers(2, 6), st.integers(1, 12))
def test_held_out_labels_are_whole_groups_and_leave_every_class(seed, count, classes, group_size):
    random = np.random.default_rng(seed)
    labels = np.r_[np.arange(classes), random.integers(-1, classes, count)]
    images = random.integers(0, 20, (len(labels), 1, 2)).astype(np.uint8)  # Many are copies.
    groups = np.where(random.random(len(labels)) < 0.2, "", (random.permutation(len(labels)) // group_size).astype(str))
    data = Dataset(images, [], labels, list(range(classes)), groups=groups)
    barred = random.random(len(labels)) < 0.02
    rows = holdout.choose(data, seed, barred)
    assert rows == holdout.choose(data, seed, barred)
    left = np.setdiff1d(np.arange(len(labels)), holdout.Holdout.of(data, rows).kept_away)
    assert not rows or holdout.FEWEST <= len(rows) <= 0.4 * (labels >= 0).sum() + classes
    assert (labels[rows] >= 0).all() and not barred[rows].any()
    assert set(labels[left]) >= set(range(classes))
    assert not (set(groups[rows]) - {""}) & set(groups[left])
    assert not set(data.digests[rows]) & set(data.digests[left])


def test_held_out_images_are_trained_on_only_in_the_last_stage():
    trainer = trainer_for(*half_labelled(120), **SMALL)
    held, seen = set(trainer.data.holdout.rows), []
    for edge in trainer.edges[1:]:
        seen.append(held & {*trainer.batches.labelled, *trainer.batches.pool})
        trainer._advance(edge)
    assert len(held) == 12 and seen == [set(), set(), held]


def test_pseudo_labels_that_do_harm_are_noticed_and_the_labels_only_classifier_is_kept(monkeypatch, tmp_path):
    forward = SelfTraining.forward

    def misled(self, batch, progress):
        if not len(batch.inputs):
            return forward(self, batch, progress)
        return {"labels": torch.nn.functional.cross_entropy(self.classifier(batch.labelled), (batch.labels + 1) % 3)}

    monkeypatch.setattr(SelfTraining, "forward", misled)
    model = evae.Baseline("consistency", steps=300, **SMALL).fit(*half_labelled(300), out=tmp_path, report=False)
    found = evae.load(tmp_path).summary_["comparison"]
    assert (found["verdict"], found["kept"], found["held_out"]) == ("hurt", "labels only", 30)
    assert found["interval"][0] <= found["gain"] < found["interval"][1] < 0
    assert model.score(*bars(90, seed=1)) > 0.95


@pytest.mark.parametrize(
    ("labels", "options", "verdict", "words"),
    [
        (9, {}, "too few labels", "not calibrated"),
        (60, {"steps": 150}, "too few labels", "12 held-out labels"),
        (60, {}, "too little time", "more minutes"),
        (120, {}, "not compared", "Every image has a label"),
        (60, {"consistency": False}, "not compared", "labels alone"),
        (60, {"method": "vat"}, "not compared", "default recipe"),
    ],
)
def test_the_verdict_claims_no_more_than_is_known(labels, options, verdict, words):
    x, y = bars(120)
    y[labels:] = -1
    found = evae.Baseline(**{"method": "evae", "steps": 5} | options, **SMALL).fit(x, y).summary_["comparison"]
    assert found["verdict"] == verdict and words in found["text"]


def test_hidden_labels_steer_neither_the_selection_nor_the_report():
    x, y = bars(150)
    kept = splits.keep_labels(from_arrays(x, y), 60, 0).labels
    hidden, blanked = evae.EVAE(keep_labels=60, steps=10, **SMALL).fit(x, y), evae.EVAE(steps=10, **SMALL).fit(x, kept)
    assert same_weights(hidden, blanked) and hidden.model_.selection is not None
    assert hidden.model_.findings.facts == blanked.model_.findings.facts


def test_the_datas_own_class_shares_are_found_from_equal_labels():
    x, y = bars(900)
    rows = np.r_[:30, np.flatnonzero((y == 0) | (np.arange(900) % 24 < 3))[30:]]
    model = evae.Baseline("consistency", steps=300, **SMALL).fit(x[rows], np.where(rows < 30, y[rows], -1))
    np.testing.assert_allclose(
        model.module_.pseudo_labeller.alignment.priors.cpu(), np.bincount(y[rows]) / len(rows), atol=0.1
    )
    assert model.score(*bars(90, seed=1)) > 0.95


def test_the_interval_on_the_gain_covers_it_also_when_groups_go_together():
    random, covered = np.random.default_rng(0), []
    selection = HoldOutSelection(
        Multiclass(LabelStatistics((1, 1)), True), 200, Classifier(torch.nn.Flatten(), (1,), 2)
    )
    selection.groups, selection.labels = torch.arange(200) // 10, torch.arange(200) % 2
    for _ in range(200):
        right = torch.from_numpy((random.random((2, 20)) < [[0.6], [0.8]]).repeat(10, 1))
        selection.probabilities = torch.nn.functional.one_hot(
            selection.labels.where(right, 1 - selection.labels)
        ).float()
        (alone, helped), error = selection.scores()
        covered.append(abs(helped - alone - 0.2) < stats.t.ppf(0.975, 19) * error)
    assert 0.9 < np.mean(covered) < 0.995


def test_calibration_undoes_overconfidence_and_few_labels_do_not_make_it_certain():
    torch.manual_seed(0)
    logits = 2 * torch.randn(3000, 5)
    labels, inflated = logits.softmax(1).multinomial(1)[:, 0], (3 * logits).softmax(1)
    inverse = Multiclass((), False).inverse_temperature(inflated, labels)
    assert inverse == pytest.approx(1 / 3, rel=0.08)
    confidence, predicted = (3 * inverse * logits).softmax(1).max(1)
    assert calibration_error(confidence.numpy(), (predicted == labels).numpy()) < 0.03
    assert (
        1
        < Multiclass((), False).inverse_temperature(torch.tensor([[0.9, 0.1]] * 8), torch.zeros(8, dtype=torch.long))
        < 1.5
    )


@given(st.integers(1, 60), st.floats(0, 1))
def test_intervals_are_wilsons_and_copies_within_a_group_add_nothing(count, share):
    right = np.arange(count) < share * count
    expected = stats.binomtest(int(right.sum()), count).proportion_ci(method="wilson")
    np.testing.assert_allclose(wilson(*Sample.of(np.arange(count)).share(right)), expected, atol=1e-3)
    np.testing.assert_allclose(
        wilson(*Sample.of(np.arange(count).repeat(7)).share(right.repeat(7))), expected, atol=1e-3
    )


def test_pseudo_labels_that_say_little_do_not_move_the_class_priors():
    alignment = DistributionAlignment(torch.tensor([2 / 3, 1 / 3]))
    flat = torch.tensor([0.62, 0.38]) + torch.linspace(-0.05, 0.05, 64)[:, None] * torch.tensor([1, -1])
    for _ in range(300):
        targets = alignment(flat)
    np.testing.assert_allclose(alignment.priors, [2 / 3, 1 / 3], atol=0.02)
    assert targets[:, 0].std() > 2 * flat[:, 0].std()


@pytest.mark.parametrize("drift", [2.0, 4.0])
def test_a_class_that_begins_to_swallow_another_is_pushed_back(drift):
    torch.manual_seed(0)
    alignment, truth, right = DistributionAlignment(torch.full((4,), 0.25)), torch.arange(128) % 4, []
    for step in range(500):
        logits = 4 * torch.nn.functional.one_hot(truth) + 0.5 * torch.randn(128, 4)
        logits[:, 0] += drift * min(1, max(0, step - 100) / 200) * torch.where(truth == 1, 1.0, 0.5)
        targets = alignment(logits.softmax(1))
        right.append((targets.argmax(1) == truth).float().mean())
    assert targets.mean(0).max() < 0.35 and targets.mean(0).min() > 0.18 and np.mean(right[-50:]) > 0.95


def test_many_labels_come_before_the_vaes():
    trainer = trainer_for(*half_labelled(900), **SMALL)
    before = trainer.learner.method.base.posterior.moments.weight.clone()
    trainer.state.step = 1
    for _ in range(5):
        trainer._step()
    assert torch.equal(before, trainer.learner.method.base.posterior.moments.weight)
    trainer._step()
    assert not torch.equal(before, trainer.learner.method.base.posterior.moments.weight)
