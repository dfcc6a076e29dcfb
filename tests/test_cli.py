import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import bars, read_csv, save_image
from PIL import Image

import evae

TINY = ("--steps", 3, "--batch-size", 8, "--width", 0.1)


@pytest.fixture
def arrays(tmp_path):
    (x, y), (test_x, test_y) = bars(30), bars(12, seed=1)
    np.savez(tmp_path / "bars.npz", x_train=x, y_train=y, x_test=test_x, y_test=test_y)
    return tmp_path / "bars.npz"


def test_help_does_not_import_the_heavy_libraries():
    code = "import sys, evae.cli; evae.cli.run(['fit', '--help']); assert not {'torch', 'numpy'} & set(sys.modules)"
    assert "--keep-labels" in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.slow
def test_demo(run_cli, tmp_path):
    assert "From 50 labels" in run_cli("demo")
    truth = evae.read("digits", split="test").labels
    assert np.mean([int(row["label"]) for row in read_csv(tmp_path / "evae-demo/predictions.csv")] == truth) > 0.7
    for name in ("samples.png", "interpolation.png"):
        assert np.ptp(Image.open(tmp_path / "evae-demo" / name)) > 200


def test_predict_evaluate_and_embed_use_the_test_split(run_cli, trained, arrays, tmp_path):
    (model, run), (x, y) = trained, bars(12, seed=1)
    run_cli("predict", run, arrays, "--out", "p.csv")
    rows = read_csv(tmp_path / "p.csv")
    assert list(rows[0]) == ["id", "label", "confidence", "unsure", "p_0", "p_1", "p_2"]
    assert [row["id"] for row in rows] == [str(number) for number in range(12)]
    np.testing.assert_allclose(
        [[float(row[f"p_{c}"]) for c in range(3)] for row in rows], model.predict_proba(x), rtol=1e-5
    )
    figures = json.loads(run_cli("evaluate", run, arrays, "--json", "--judge", run))
    assert figures["error"] == np.mean(model.predict(x) != y)
    assert {"balanced_accuracy", "auc", "calibration_error", "per_class", "elbo", "nll", "recall"} <= set(figures)
    assert "balanced accuracy" in run_cli("evaluate", run, arrays, "--split", "train")
    run_cli("embed", run, arrays, "--out", "e.npz")
    run_cli("embed", run, arrays, "--out", "e.csv", "--split", "all")
    np.testing.assert_array_equal(np.load("e.npz")["embeddings"], model.transform(x))
    assert read_csv(tmp_path / "e.csv")[30]["id"] == "test/0"


def test_fit_never_trains_on_the_test_split(run_cli, arrays):
    assert json.loads(run_cli("fit", arrays, "--out", "run", "--json", *TINY))["images"] == 30
    assert "training split only" in run_cli("fit", arrays, "--out", "other", "--split", "all", fails=True)


def test_sample_and_interpolate(run_cli, trained, arrays, tmp_path):
    model, run = trained
    run_cli("sample", run, "--out", "files", "-n", 3, "--label", 1, "--decoder", "scaffold")
    written = [np.asarray(Image.open(path)) for path in sorted((tmp_path / "files").iterdir())]
    np.testing.assert_array_equal(written, model.sample(3, 1, "scaffold").round())
    run_cli("sample", run, "--out", "grid.png", "-n", 9)
    assert Image.open("grid.png").size == (188, 188)
    for name in ("i.png", "i.gif"):
        run_cli("interpolate", run, arrays, "--start", 0, "--end", 1, "--out", name)
    assert Image.open("i.png").size == (9 * 62 + 2, 2 * 62 + 2) and Image.open("i.gif").n_frames > 8


def test_a_folder_from_check_to_prediction(run_cli, tmp_path):
    for number, (image, label) in enumerate(zip(*bars(12), strict=True)):
        save_image(tmp_path / "scans" / ["=1+1", "<script>", "größe"][label] / f"{number}.png", image)
    (tmp_path / "scans/größe/bad.png").write_bytes((tmp_path / "scans/größe/2.png").read_bytes()[:60])
    for name in ("a", "b"):
        save_image(tmp_path / f"scans/unlabelled/{name}.png", np.zeros((20, 30, 3), np.uint8))
    found = json.loads(run_cli("check", "scans", "--json"))
    assert (found["images"], found["labelled"], list(found["skipped"])) == (14, 12, ["größe/bad.png"])
    assert [found["blank"]] == found["duplicates"] == [["unlabelled/a.png", "unlabelled/b.png"]]
    assert Image.open("evae-check.png").height > 200
    run_cli("fit", "scans", "--out", "run", *TINY)
    assert list(json.loads(next(tmp_path.glob("run/records-*")).read_text())["skipped"]) == ["größe/bad.png"]
    run_cli("predict", "run", "scans", "--out", "p.csv")
    rows = {row["id"]: row for row in read_csv(tmp_path / "p.csv")}
    assert len(rows) == 15 and rows["größe/bad.png"]["label"].startswith("unreadable: ")
    assert not any(cell.startswith("=") for row in rows.values() for cell in row.values())
    assert list(rows).index("größe/bad.png") == 12
    assert "'=1+1/0.png" in rows and evae.read("scans", labels="p.csv").labels.min() >= 0
    for name in ("2.png", "bad.png"):
        run_cli("predict", "run", f"scans/größe/{name}", "--out", "one.csv")
        assert read_csv(tmp_path / "one.csv")[0]["label"] == rows[f"größe/{name}"]["label"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit digits --out new --colour red", "No such option"),
        ("fit digits --out new --alpha -1", "not negative"),
        ("fit digits --out new --method gan", "Unknown method"),
        ("fit digits --out new --resume", "no run in"),
        ("fit digits --out new --group patient", "no label sheet"),
        ("fit nowhere --out new", "no file or folder"),
        ("fit digits --out RUN", "already holds a run"),
        ("fit digits --out bars.npz", "is a file"),
        ("predict new digits --out p.csv", "no run in"),
        ("predict RUN digits --out p.csv", "shape"),
        ("predict RUN bars.npz --out bars.npz", "also an input"),
        ("predict RUN bars.npz --out p.csv --split val", "no val split"),
        ("embed RUN bars.npz --out e.txt", ".npz or .csv"),
        ("sample RUN --out s.png --label 7", "no class '7'"),
        ("sample RUN --out s.png -n 0", "between 1 and"),
        ("sample RUN --out s.png --decoder top", "Unknown decoder"),
        ("interpolate RUN bars.npz --start 0 --end 99 --out i.png", "'99'"),
        ("reproduce table9 --out new", "Unknown experiment"),
    ],
)
def test_a_mistake_gets_one_line(run_cli, trained, arrays, tmp_path, arguments, message):
    assert message in run_cli(*(trained[1] if word == "RUN" else word for word in arguments.split()), fails=True)
    assert [path.name for path in tmp_path.iterdir()] == ["bars.npz"]


def test_version(run_cli):
    assert run_cli("--version") == f"evae {evae.__version__}\n"
