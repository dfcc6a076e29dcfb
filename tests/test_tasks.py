"""Findings, grades, numbers and patients, from the sheet to the report."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import sklearn
from helpers import bars, image_folder, read_csv, save_image, slow, write_sheet
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import cross_val_score
from sklearn.utils import estimator_checks

import evae
from evae.data import conversion
from evae.data.targets import findings_text


def made_up(task, count, shape=(12, 12), seed=0):
    """Bars that are there or not, or one bar whose width is the target."""
    random = np.random.default_rng(seed)
    x, widths, present = (
        random.integers(0, 30, (count, *shape)),
        np.arange(count) % 4,
        random.integers(0, 2, (count, 2)),
    )
    for image, width, (level, upright) in zip(x, widths, present, strict=True):
        if task == "multilabel":
            image[2:4] += 110 * level
            image[:, 4:6] += 110 * upright
        else:
            image[1 : 2 + 2 * width] += 200
    return x.astype(np.uint8), present if task == "multilabel" else widths if task == "ordinal" else 10.5 + 3 * widths


def as_text(task, y):
    if task == "multilabel":
        return [findings_text(row, ["Level", "Upright"]) for row in y]
    return [
        f"KL{each}" if task == "ordinal" else str(each + number / 1000).replace(".", ",")
        for number, each in enumerate(y)
    ]


def sheet_of(tmp_path, header, rows, **options):
    image_folder(tmp_path / "scans", [f"{number}.png" for number in range(len(rows))])
    write_sheet(tmp_path / "labels.csv", f"file,{header}", [(f"{n}.png", *row) for n, row in enumerate(rows)])
    data = evae.read(tmp_path / "scans", labels=tmp_path / "labels.csv", **options)
    return data.take(np.argsort([int(id[:-4]) for id in data.ids]))


@pytest.mark.parametrize("backbone", [slow(False), True])
@pytest.mark.parametrize(("task", "label"), [("multilabel", "Level"), ("ordinal", "KL3"), ("regression", "19")])
def test_every_command_works_for_every_task(tmp_path, run_cli, tiny_pair, task, label, backbone):
    x, y = made_up(task, 160)
    for number, image in enumerate(x):
        save_image(tmp_path / f"scans/{number:03}.png", image)
    texts = as_text(task, y)
    rows = [
        (f"{n:03}.png", texts[n] * (n < 60 or n >= 120), "test" * (n >= 120), n // 2, "AB"[n % 3 == 0])
        for n in range(160)
    ]
    source = ["scans", "--labels", write_sheet(tmp_path / "labels.csv", "file,label,split,patient,site", rows)]
    named = ["--task", task] * (task == "ordinal")
    assert json.loads(run_cli("check", *source, *named, "--json"))["task"] == task
    options = ["--backbone", tiny_pair] if backbone else ["--batch-size", 32]
    assert "of the test split" in " ".join(
        run_cli("fit", *source, *named, *options, "--out", "run", "--steps", 140, "--width", 0.4).split()
    )
    found = json.loads(
        run_cli("evaluate", "run", *source, "--json", "--by", "site", "--out", "paper", "--likelihood-images", 2)
    )
    assert found["mae"] < 1 if task == "regression" else found[found["headline"]] > 0.9
    assert sum(each["labelled"] for each in found["by"].values()) == 40 and len([*Path("paper").glob("*.svg")]) >= 2
    assert (
        json.loads(run_cli("evaluate", "run", *source, "--json", "--per-group"))["labelled"] == 20
        if task != "ordinal"
        else True
    )
    for _ in range(2):  # The second replaces the first, as evae's own.
        run_cli("predict", "run", "scans", "--out", "p.csv")
        run_cli("predict", "run", *source, "--out", "g.csv", "--per-group")
    first, model = read_csv(Path("p.csv"))[0], evae.load("run")
    assert len(read_csv(Path("g.csv"))) == 80 and isinstance(model, evae.EVAERegressor) == (task == "regression")
    assert (
        float(first["low"]) < float(first["value"]) < float(first["high"])
        if task == "regression"
        else first["label"] == texts[0]
    )
    run_cli("suggest", "run", *source, "--out", "next.csv", "-n", 8)
    write_sheet(
        Path("next.csv"), "id,label", [(row["id"], texts[int(row["id"][:3])]) for row in read_csv(Path("next.csv"))]
    )
    summary = json.loads(
        run_cli("fit", "scans", "--labels", "next.csv", "--init", "run", "--out", "more", "--steps", 2, "--json")
    )
    assert (summary["labelled"], summary["task"]) == (68, task)
    run_cli("sample", "run", "--label", label, "--out", "s.npy", "-n", 32)
    band = np.s_[:, 2:4, :3] if task == "multilabel" else np.s_[:, 6:8]
    assert np.load("s.npy")[band].mean() > model.sample(64)[band].mean()
    run_cli("report", "run", *source)
    if not backbone:
        run_cli("export", "run", "--out", "m.onnx")
        exported = onnxruntime.InferenceSession("m.onnx").run(None, {"images": x.astype(np.float32)})[0]
        np.testing.assert_allclose(
            exported, model.predict(x)[:, None] if task == "regression" else model.predict_proba(x), atol=1e-3
        )


@pytest.mark.parametrize("task", ["multilabel", "ordinal", "regression"])
def test_volumes_are_learned_with_unlabelled_ones(task):
    x, y = made_up(task, 90, (8, 8, 8))
    few = y.astype(float)
    few[48:] = np.nan
    model = evae.EVAE(task=task, steps=100, batch_size=24, width=0.5).fit(x, few)
    assert model.score(x[48:], y[48:]) > 0.7 and any("consistency" in row for row in model.history_)
    assert model.predict(x).shape == y.shape and model.explain(x[:2]).shape == (2, 8, 8, 8)


@pytest.mark.parametrize(
    ("header", "rows", "options", "task", "classes", "labels"),
    [
        (
            "label",
            [["b; A"], ["No Finding"], ["a"], [""]],
            {},
            "multilabel",
            ["A", "b"],
            [[1, 1], [0, 0], [1, 0], [-1, -1]],
        ),
        (
            "A,B",
            [[1, 1], [0, 0], [-1, 1], ["", 0], ["", ""]],
            {},
            "multilabel",
            ["A", "B"],
            [[1, 1], [0, 0], [-1, 1], [-1, 0], [-1, -1]],
        ),
        (
            "A,B",
            [["1.0", ""], ["", -1], ["", 1]],
            {"blanks_negative": True},
            "multilabel",
            ["A", "B"],
            [[1, 0], [0, -1], [0, 1]],
        ),
        ("No Finding,A,B", [[1, "", ""], ["", 1, 1]], {}, "multilabel", ["A", "B"], [[0, 0], [1, 1]]),
        ("A,B,age", [[1, 0, 5], [1, 1, 7]], {"label_column": ["B", "A"]}, "multilabel", ["A", "B"], [[1, 0], [1, 1]]),
        ("MEL,NV,UNK", [[0, 1, 0], [1, 0, 0], ["", "", ""]], {}, "multiclass", ["MEL", "NV"], [1, 0, -1]),
        ("label", [["KL10"], ["KL2"], ["KL0"]], {"task": "ordinal"}, "ordinal", ["KL0", "KL2", "KL10"], [2, 1, 0]),
        (
            "label",
            [["mild"], ["Severe"], ["none"]],
            {"order": "none,mild,moderate,severe"},
            "ordinal",
            ["none", "mild", "Severe"],
            [1, 2, 0],
        ),
        (
            "age",
            [["1,5"], ["-1"], ["2.25"], ["1e2"], ["7"], [""]],
            {},
            "regression",
            ["age"],
            [1.5, -1, 2.25, 100, 7, np.nan],
        ),
        ("age", [[3], [4]], {"task": "regression"}, "regression", ["age"], [3, 4]),
    ],
)
def test_a_sheet_is_read_as_its_task(tmp_path, header, rows, options, task, classes, labels):
    data = sheet_of(tmp_path, header, rows, **options)
    assert (data.task, data.classes) == (task, classes)
    np.testing.assert_array_equal(data.labels, labels)


@pytest.mark.parametrize(
    ("header", "rows", "options", "message"),
    [
        ("age", [[20 + each] for each in range(30)], {}, "--task regression"),
        ("label", [["mild"], ["severe"]], {"task": "ordinal"}, "--order"),
        ("label", [["mild"], ["severe"]], {"order": "mild,bad"}, "lacks 'severe'"),
        ("age", [[each + 0.5] for each in range(20)] + [["90+"]], {}, "90"),
        ("size", [["1,200"], ["950"]], {"task": "regression"}, "thousands"),
        ("A,B", [[1, 2], [0, 1]], {"label_column": ["A", "B"]}, "'B' does not"),
    ],
)
def test_an_ambiguous_sheet_asks(tmp_path, header, rows, options, message):
    with pytest.raises(evae.EvaeError, match=message):
        sheet_of(tmp_path, header, rows, **options)


@given(st.lists(st.lists(st.integers(0, 1), min_size=3, max_size=3), min_size=1))
def test_findings_survive_their_text(rows):
    names = ["a b", "c", "d"]
    found = conversion.findings_from_text([findings_text(np.array(row), names) for row in rows])
    assert conversion.matched(found, names).values.tolist() == rows


def test_an_unknown_finding_is_not_taken_for_an_absent_one(tiny_pair):
    x, y = made_up("multilabel", 200)
    partial = y.copy()
    partial[60:, 0] = np.where(y[60:, 0] == 1, -1, 0)
    model = evae.EVAE(backbone=tiny_pair, steps=1).fit(x, partial)
    assert model.predict_proba(x).shape == y.shape and model.predict_proba(x)[y[:, 0] == 1, 0].mean() > 0.8


def test_intervals_cover_as_often_as_asked(tiny_pair):
    x, y = made_up("regression", 900)
    y = y + np.random.default_rng(1).normal(0, 2, 900)
    model = evae.EVAERegressor(backbone=tiny_pair, steps=1).fit(
        x[:400], np.where(np.arange(400) < 300, y[:400], np.nan)
    )
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(x[400:], coverage).T
        assert np.mean((low <= y[400:]) & (y[400:] <= high)) == pytest.approx(coverage, abs=0.07)


def test_a_patient_is_positive_if_one_image_is(tiny_pair):
    def bags(count, seed):
        x, kinds = bars(24 * count, seed=seed)
        images, positive = x[kinds != 2][: 6 * count].reshape(count, 6, 12, 12), np.arange(count) % 2
        images[positive == 1, 3] = x[kinds == 2][: count // 2]
        return images.reshape(-1, 12, 12), positive.repeat(6), np.arange(count).repeat(6)

    (x, y, groups), (new, truth, patients) = bags(60, 0), bags(40, 1)
    model = evae.EVAE(backbone=tiny_pair, steps=1).fit(x, y, groups=groups)
    found = model.evaluate(new, truth, groups=patients, per_group=True, likelihood_images=0)
    assert (
        (found["labelled"], found["unit"]) == (40, "groups") and found["auc"] > 0.95 and model.estimate_["auc"][0] > 0.9
    )
    assert np.mean(model.predict(new) == (truth * (np.arange(240) % 6 == 3))) > 0.9
    assert np.mean(model.predictions(new, per_group=True, groups=patients).label == truth[::6]) > 0.85


def test_a_baseline_that_cannot_do_a_task_says_so():
    with pytest.raises(evae.EvaeError, match="learns only classes"):
        evae.Baseline("fixmatch", steps=1).fit(*made_up("multilabel", 20))


def test_scikit_learn_cross_validates_with_unlabelled_images_and_groups(tmp_path, tiny_pair):
    x, y = bars(90)
    few, groups = np.where(np.arange(90) < 45, y, -1), np.arange(90) % 30
    np.savez(tmp_path / "bars.npz", images=x, labels=few)
    for train, test in evae.LabelledKFold(3).split(x, few, groups):
        assert (few[test] >= 0).all() and (few[train] < 0).any() and not {*groups[train]} & {*groups[test]}
    with sklearn.config_context(enable_metadata_routing=True):
        model = evae.EVAE(backbone=tiny_pair, steps=1).set_fit_request(groups=True)
        data, folds = evae.read(tmp_path / "bars.npz"), evae.LabelledKFold(3)
        assert cross_val_score(model, data, few, cv=folds, scoring="accuracy", params={"groups": groups}).mean() > 0.8


@pytest.mark.parametrize("estimator", [evae.EVAE(), evae.EVAERegressor(), evae.Baseline()], ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        "estimator_cloneable", "estimator_repr", "no_attributes_set_in_init", "get_params_invariance", "set_params",
        "do_not_raise_errors_in_init_or_set_params", "mixin_order", "valid_tag_types", "estimator_tags_renamed",
        "estimators_unfitted",
    ],
)  # fmt: skip
def test_scikit_learns_checks_that_need_no_flat_rows(estimator, check):
    getattr(estimator_checks, f"check_{check}")(type(estimator).__name__, estimator)
    assert is_regressor(estimator) == (estimator.task == "regression") != is_classifier(estimator)


@pytest.mark.parametrize(
    ("text", "task", "classes"),
    [
        ("file;age\n" + "".join(f"{n}.png;{20 + n},{n}\n" for n in range(8)), "regression", ["age"]),
        ("file,label\n0.png,No Finding\n1.png,Mass\0|Edema\n", "multilabel", ["Edema", "Mass"]),
    ],
)
def test_decimal_commas_beside_numbered_files_and_findings_that_never_come_alone(tmp_path, text, task, classes):
    (tmp_path / "l.csv").write_text(text)
    data = evae.read(image_folder(tmp_path / "scans", [f"{n}.png" for n in range(8)]), labels=tmp_path / "l.csv")
    assert (data.task, data.classes) == (task, classes)
