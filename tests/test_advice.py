"""Outliers, suggestions and doubtful labels."""

import numpy as np
import pytest
from helpers import bars, read_csv, save_image

import evae

X, Y = bars(150)
FEW = np.where(np.arange(150) < 30, Y, -1)
ODD = {
    "blank": np.zeros_like(X[0]),
    "bright": np.random.default_rng(0).integers(0, 256, X[0].shape).astype(np.uint8),
    "inverted": 255 - X[0],
    "": np.maximum(X[0] % 30, 255 * np.eye(12, dtype=np.uint8)),
}


@pytest.mark.parametrize("kind", ODD)
def test_an_odd_image_comes_first_with_its_reason(trained, kind):
    found = trained[0].outliers(np.concatenate([bars(60, seed=1)[0], [ODD[kind]]]))
    assert list(found) == ["id", "score", "reason"] and found.score.is_monotonic_decreasing
    assert found.id[0] == "60" and found.score[0] > 6 > found.score[3] and np.isfinite(found.score).all()
    assert found.reason[0] != found.reason[60] == "nothing unusual"
    assert kind in found.reason[0] or kind == "bright"


def test_a_score_does_not_depend_on_the_other_images(trained):
    alone, among = trained[0].outliers(X[:1]), trained[0].outliers(np.concatenate([X[:1], 255 - X]))
    assert alone.score[0] == pytest.approx(among.set_index("id").score["0"], abs=1e-2)


def test_an_image_unlike_any_other_is_never_called_sure(trained):
    found = trained[0].predictions(np.stack([*bars(30, seed=1)[0], ODD["blank"], ODD["inverted"]]))
    assert found.unsure[30:].all() and found.unsure[found.confidence < 0.8].all() and found.unsure[:30].mean() < 0.3


@pytest.mark.parametrize(
    "options", [{"method": "vae"}, {"method": "supervised"}, {"registered": True}, {"method": "s3c"}]
)
def test_every_kind_of_model_gives_advice(options):
    model = evae.Baseline(**{"method": "evae"} | options, steps=5, batch_size=8, width=0.1).fit(X, FEW)
    assert model.outliers(np.concatenate([X[:20], [ODD["blank"]]])).id[0] == "20"
    assert len(set(model.suggest(X, FEW, n=5).id)) == 5


def test_suggestions_are_new_distinct_and_varied(trained):
    x = np.concatenate([X, X[25:60], [ODD["blank"]]])
    rows = trained[0].suggest(x, n=12).id.astype(int).to_numpy()
    assert len(np.unique(x[rows], axis=0)) == 12 and not {*range(30), *range(150, 155), 185} & {*rows}
    assert {*Y[rows]} == {0, 1, 2}
    assert len(trained[0].suggest(X, n=500)) == 120
    with pytest.raises(evae.EvaeError, match="has a label already"):
        trained[0].suggest(X, Y)


def test_wrong_labels_are_listed_though_the_network_was_trained_on_them():
    x, y = bars(300)
    given = np.where(np.arange(300) < 60, y, -1)
    given[[4, 20]] = 2, 0
    model = evae.EVAE(steps=200, batch_size=32, width=0.5).fit(x, given)
    found = model.doubtful_labels(x, given)
    assert {*zip(found.id, found.given, found.likelier, strict=True)} == {("4", 2, 1), ("20", 0, 2)}
    assert {*model.model_.findings.facts["doubts"]["id"]} == {"4", "20"}


def test_from_suggestions_to_a_better_run(run_cli, tmp_path):
    for number in range(40):
        save_image(tmp_path / f"scans/={number}.png", X[number])
    (tmp_path / "scans/broken.png").write_bytes((tmp_path / "scans/=0.png").read_bytes()[:60])
    rows = "".join(f"={n}.png,{'abc'[Y[n]]},p{n},{'test' if n > 8 else 'train'}\n" for n in range(12) if Y[n] < 2)
    (tmp_path / "first.csv").write_text("file,label,patient,split\n" + rows)
    source, tiny = ["scans", "--labels", "first.csv", "--group", "patient"], ["--steps", 120, "--batch-size", 16]
    run_cli("fit", *source, "--out", "run", *tiny, "--width", 0.25)
    for _ in range(2):
        run_cli("suggest", "run", *source, "-n", 9, "--out", "next.csv")
    sheet = read_csv(tmp_path / "next.csv")
    numbers = [int(row["id"].removeprefix("'=").removesuffix(".png")) for row in sheet]
    assert len(sheet) == 9 and not {0, 1, 3, 4, 6, 7, 9, 10} & {*numbers}
    assert {(row["label"], row["picked"]) for row in sheet} == {("", "model"), ("", "random")}
    filled = "id,label\n" + "".join(f"{row['id']},{'abc'[Y[n]]}\n" for row, n in zip(sheet, numbers, strict=True))
    (tmp_path / "next.csv").write_text(filled)
    assert "filled in" in run_cli("suggest", "run", *source, "--out", "next.csv", fails=True)
    assert (tmp_path / "next.csv").read_text() == filled
    run_cli("fit", *source, "--labels", "next.csv", "--init", "run", "--out", "second", *tiny)
    second = evae.load("second")
    assert second.classes_.tolist() == ["a", "b", "c"]
    x, y = bars(90, seed=1)
    assert second.score(x, np.array([*"abc"])[y]) > 0.9 > 0.7 > evae.load("run").score(x, np.array([*"abc"])[y])
    assert (second.summary_["images"], second.summary_["labelled"]) == (38, 15)
    run_cli("outliers", "second", "scans", "--out", "odd.csv")
    odd = read_csv(tmp_path / "odd.csv")
    assert len(odd) == 41 and odd[0]["id"] == "broken.png" and odd[0]["reason"].startswith("unreadable")
    (tmp_path / "clash.csv").write_text("id,label\n=0.png,b\n")
    assert "of first.csv" in run_cli("check", *source, "--labels", "clash.csv", fails=True)
