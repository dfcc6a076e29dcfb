"""The estimate, the test split, and the commands for a paper."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import bars, read_csv, same_weights
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score

import evae
from evae.data.targets import LabelStatistics
from evae.tasks import task_for

X, Y = bars(240)
FEW = np.where(np.arange(240) < 90, Y, -1)


@pytest.fixture
def views(tiny_pair):
    return {"backbone": tiny_pair, "steps": 1, "width": 0.1}


def test_random_labels_are_estimated_at_chance_though_the_model_can_learn_them(views):
    shuffled = np.random.default_rng(0).permutation(Y[:60])
    model = evae.EVAE(**views).fit(X[:60], shuffled)
    value, low, high = model.estimate_["balanced_accuracy"]
    assert low < 1 / 3 < high and model.score(X[:60], shuffled) > value + 0.2


def test_near_copies_in_a_group_do_not_flatter_the_estimate(views):
    x = (
        X[:30].repeat(2, 0) + np.random.default_rng(0).integers(0, 2, (60, 12, 12)) * (X[:30].repeat(2, 0) < 99)
    ).astype(np.uint8)
    y, groups = np.random.default_rng(0).permutation(Y[:30]).repeat(2), np.arange(30).repeat(2)
    apart, together = (evae.EVAE(**views).fit(x, y, groups=each).estimate_["accuracy"][0] for each in (None, groups))
    assert together + 0.1 < apart


@pytest.mark.parametrize("backbone", [False, True])
def test_the_test_split_leads_the_report_and_steers_nothing(tmp_path, views, backbone):
    models = []
    for name, truth in (("right", Y[180:]), ("wrong", (Y[180:] + 1) % 3)):
        np.savez(tmp_path / f"{name}.npz", x_train=X[:180], y_train=FEW[:180], x_test=X[180:], y_test=truth)
        options = views if backbone else {"steps": 80, "batch_size": 32, "width": 0.4}
        models.append(evae.EVAE(**options).fit(evae.read(tmp_path / f"{name}.npz"), out=tmp_path / name))
    assert (
        same_weights(*models) and models[0].estimate_ == models[1].estimate_ == evae.load(tmp_path / "wrong").estimate_
    )
    right, wrong = (each.summary_["test"] for each in models)
    assert right["labelled"] == 60 and wrong["accuracy"] < 0.2 < 0.8 < right["accuracy"]
    page = (tmp_path / "wrong/report.html").read_text()
    assert "60 images of the test split" in page and "not been shown to do better than guessing" in page


def test_swapped_labels_are_found_out_of_fold_and_test_labels_never(tmp_path, views):
    noisy = Y.copy()
    noisy[[3, 40, 77, 200]] += 1
    noisy %= 3
    np.savez(tmp_path / "bars.npz", x_train=X[:180], y_train=noisy[:180], x_test=X[180:], y_test=noisy[180:])
    model = evae.EVAE(**views).fit(evae.read(tmp_path / "bars.npz"))
    assert {*model.doubtful_labels(evae.read(tmp_path / "bars.npz", split="all")).id} == {
        "train/3",
        "train/40",
        "train/77",
    }


def test_a_quarter_of_the_suggestions_is_random_and_the_run_remembers_the_rest(tmp_path, views):
    np.save(tmp_path / "bars.npy", X)
    sheet = evae.EVAE(**views).fit(X, FEW).suggest(X, n=20)
    assert sheet.picked.value_counts().to_dict() == {"model": 15, "random": 5} and sheet.id.astype(int).min() >= 90
    sheet.assign(label=Y[sheet.id.astype(int)]).to_csv(tmp_path / "next.csv", index=False)
    evae.EVAE(**views).fit(evae.read(tmp_path / "bars.npy", labels=tmp_path / "next.csv"), out=tmp_path / "run")
    assert "15 of the labelled images were chosen" in (tmp_path / "run/report.html").read_text()


def test_a_rare_class_is_called_when_it_is_likelier_than_usual(views):
    rare = np.where((Y == 2) & (np.random.default_rng(0).uniform(size=240) < 0.3), 1, 0)
    model = evae.EVAE(**views).fit(X, rare)
    chances, called = model.predict_proba(X)[:, 1], model.predict(X) == 1
    assert (called == (chances > rare.mean())).all() and called.sum() > 1.5 * (chances > 0.5).sum()


def test_thresholds_come_from_the_training_labels_and_not_from_those_scored(views):
    model, (x, y) = evae.EVAE(**views).fit(X, FEW), bars(60, seed=1)
    first, second = (
        model.evaluate(x, each, sensitivity=0.9, likelihood_images=0)["at_sensitivity"] for each in (y, y[::-1])
    )
    assert [each["threshold"] for each in first["per_class"].values()] == [
        each["threshold"] for each in second["per_class"].values()
    ]
    assert min(each["recall"] for each in first["per_class"].values()) > 0.6


def test_compare_pairs_two_runs_on_labels_that_neither_saw(run_cli, views):
    np.savez("bars.npz", images=X, labels=Y)
    evae.EVAE(**views).fit(X, FEW, out="good", report=False)
    evae.EVAE(**views).fit(
        X, np.where(np.arange(240) < 120, np.random.default_rng(0).permutation(Y), -1), out="bad", report=False
    )
    found, same = (json.loads(run_cli("compare", "good", other, "bars.npz", "--json")) for other in ("bad", "good"))
    assert (found["labelled"], found["better"]) == (120, "first") and found["difference_interval"][0] > 0.3
    assert same["difference_interval"] == [0, 0] and same["better"].startswith("neither")


def test_crossval_scores_every_label_once_and_writes_its_report(run_cli, tiny_pair):
    np.savez("bars.npz", images=X, labels=FEW)
    for _ in range(2):
        found = json.loads(
            run_cli("crossval", "bars.npz", "--backbone", tiny_pair, "--out", "cv", "--folds", 3, "--json")
        )
    assert found["labelled"] == len(read_csv(Path("cv/predictions.csv"))) == 90 and found["balanced_accuracy"] > 0.85
    assert "3-fold" in Path("cv/report.html").read_text() and Path("cv/roc.svg").exists()
    assert [row["images"] for row in read_csv(Path("cv/per-class.csv"))] == ["30"] * 3
    Path("cv/overall.csv").write_text("mine")
    assert "already exists" in run_cli("crossval", "bars.npz", "--out", "cv", fails=True)


@pytest.mark.parametrize("backbone", [False, True])
def test_a_heat_map_peaks_on_what_tells_the_classes_apart(run_cli, views, backbone):
    random, y = np.random.default_rng(0), np.arange(120) % 2
    x, corners = random.integers(0, 60, (120, 16, 16)).astype(np.uint8), 4 * random.integers(0, 4, (120, 2))
    for image, (row, column) in zip(x[1::2], corners[1::2], strict=True):
        image[row : row + 4, column : column + 4] = 255
    options = (
        views | {"backbone": views["backbone"].split(",")[0]}
        if backbone
        else {"steps": 80, "batch_size": 32, "width": 0.4}
    )
    maps = evae.EVAE(**options).fit(x, y, out="run", report=False).explain(x[1::2], 1)
    peaks = np.array([np.unravel_index(each.argmax(), each.shape) for each in maps])
    assert np.mean((np.abs(peaks - corners[1::2] - 1.5) < 3).all(1)) > 0.8 and (maps.min(), maps.max()) == (0, 1)
    np.save("two.npy", x[:2])
    run_cli("explain", "run", "two.npy", "--out", "maps")
    assert (
        sorted(path.name for path in Path("maps").iterdir()) == ["0.png", "1.png"]
        and Image.open("maps/1.png").mode == "RGB"
    )


@pytest.mark.parametrize(("separation", "gain"), [(1.4, 0.03), (6, -0.002)])
def test_a_bias_mends_under_calling_on_a_hard_task_and_leaves_an_easy_one_alone(separation, gain):
    random, task = np.random.default_rng(0), task_for(LabelStatistics((80, 20)), balanced=True)
    y = random.uniform(size=20_000) < 0.2
    logits = separation * (random.normal(size=len(y)) + separation * (y - 0.5)) + np.log(1 / 4) - 1
    probabilities = softmax(np.stack([0 * logits, logits], 1), 1)
    mended = probabilities * np.exp(task.bias_for(probabilities))
    before, after = (balanced_accuracy_score(y, task.decided(each)) for each in (probabilities, mended))
    assert after > before + gain
