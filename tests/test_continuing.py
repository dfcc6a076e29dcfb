"""`init`: going on from a trained run."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import bars, same_weights
from sklearn.base import clone

import evae

X, Y = bars(150)
NAMES = np.array(["level", "upright", "a square"], object)  # The last sorts first.
ROWS = np.arange(150)


@pytest.fixture(scope="module")
def two_classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two") / "run"
    labels = np.where((ROWS < 45) & (Y < 2), NAMES[Y], None)
    evae.EVAE(steps=100, batch_size=32, width=0.5).fit(X, labels, out=folder, report=False)
    return folder


def test_a_new_class_leaves_what_the_old_ones_had_learned(two_classes):
    new = np.where((ROWS >= 45) & (ROWS < 90), NAMES[Y], None)
    x, y = bars(90, seed=1)
    barely = evae.EVAE(steps=3).fit(X, new, init=two_classes)
    assert barely.classes_.tolist() == ["a square", "level", "upright"] and barely.summary_["labelled"] == 75
    assert barely.score(x[y < 2], NAMES[y[y < 2]]) > 0.9
    assert np.mean(barely.predict(barely.sample(20, "level")) == "level") > 0.8
    assert evae.EVAE(steps=100).fit(X, new, init=two_classes).score(x, NAMES[y]) > 0.9


def test_labels_that_the_earlier_run_knew_are_not_held_out(two_classes):
    model = evae.EVAE(steps=3).fit(X, NAMES[Y], init=two_classes)
    held = np.array(model.model_.data.held_out)
    assert len(held) and ((held >= 45) | (Y[held] == 2)).all()


def test_a_continued_run_resumes_without_its_parent(two_classes, tmp_path, stop_at):
    new = np.where(ROWS >= 140, NAMES[Y], None)
    unbroken = evae.EVAE(steps=10).fit(X, new, init=two_classes)
    with stop_at(4):
        evae.EVAE(steps=10).fit(X, new, init=two_classes, out=tmp_path)
    assert same_weights(evae.EVAE().fit(X, new, out=tmp_path, resume=True, report=False), unbroken)


def test_a_run_without_labels_gets_its_first_ones(tmp_path):
    parent = evae.EVAE(steps=100, batch_size=16, width=0.25).fit(X, out=tmp_path, report=False)
    model = evae.EVAE(steps=3).fit(X, np.where(ROWS < 9, Y, -1), init=tmp_path)
    assert len(model.classes_) == 3
    assert np.abs(model.reconstruct(X) - parent.reconstruct(X)).mean() < 3


def test_options_that_would_change_the_networks_are_refused(two_classes):
    with pytest.raises(evae.EvaeError, match=r"width=0\.5"):
        evae.EVAE(steps=1, width=2).fit(X, Y, init=two_classes)
    with pytest.raises(evae.EvaeError, match="shape"):
        evae.EVAE(steps=1).fit(X[:, :8], Y, init=two_classes)


def test_an_unfinished_run_of_format_1_is_resumed_and_continued(tmp_path):
    run = shutil.copytree(Path(__file__).parent / "released/1-unfinished", tmp_path / "run")
    x, y = bars(60)
    assert evae.EVAE(steps=3).fit(x, y, init=run).summary_["labelled"] == 60
    model = evae.EVAE().fit(x, np.where(np.arange(60) < 20, y, -1), out=run, resume=True)
    assert model.summary_["finished"] and model.summary_["steps"] == 20


def test_a_sheet_may_spell_an_earlier_class_differently(two_classes, tmp_path):
    np.save(tmp_path / "x.npy", X)
    (tmp_path / "new.csv").write_text("id,label\n147,LEVEL\n149,-1\n")
    model = evae.EVAE(steps=3).fit(evae.read(tmp_path / "x.npy", labels=tmp_path / "new.csv"), init=two_classes)
    assert model.classes_.tolist() == ["-1", "LEVEL", "upright"] and model.module_.recipe.data.labels.counts == (
        1,
        16,
        15,
    )


@pytest.mark.parametrize("how", [("--init", "first", "--out", "second"), ("--resume", "--out", "first")])
def test_an_option_counts_as_given_even_if_it_equals_its_default(run_cli, how):
    np.savez("bars.npz", images=X[:12], labels=Y[:12])
    run_cli("fit", "bars.npz", "--out", "first", "--steps", 1, "--width", 0.1, "--alpha", 0)
    assert "width=0.1" in run_cli("fit", "bars.npz", *how, "--width", 1, fails=True)
    assert "--slices" in run_cli("fit", "bars.npz", *how, "--slices", fails=True)
    if how[0] == "--resume":
        assert "alpha=0" in run_cli("fit", "bars.npz", *how, "--alpha", "align", fails=True)
    else:
        run_cli("fit", "bars.npz", *how, "--alpha", "align", "--steps", 1)
        assert (evae.load("second").alpha, evae.load("second").width) == ("align", 0.1)


def test_a_keyword_counts_as_given_too_and_a_clone_knows_which_were(two_classes):
    with pytest.raises(evae.EvaeError, match=r"width=0\.5"):
        evae.EVAE(steps=1, width=1.0).fit(X, Y, init=two_classes)
    assert clone(evae.EVAE(steps=1)).fit(X, NAMES[Y], init=two_classes).model_.config.width == 0.5


def test_an_unfinished_run_of_format_4_is_resumed(tmp_path):
    run = shutil.copytree(Path(__file__).parent / "released/4-unfinished", tmp_path / "run")
    x, y = bars(120)
    model = evae.EVAE().fit(x, np.where(np.arange(120) < 45, y, -1), out=run, resume=True, report=False)
    assert model.summary_["steps"] == 60 and model.score(x, y) > 0.6
