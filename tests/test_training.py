import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from helpers import bars, same_weights, trainer_for
from hypothesis import given
from hypothesis import strategies as st

import evae
from evae.checkpoint import run as runs
from evae.methods.vae import SingleVAE
from evae.training.batches import _Epochs
from evae.training.budget import Budget, Clock

SMALL = {"batch_size": 8, "width": 0.1}


@pytest.fixture
def saves(monkeypatch):
    seen, save = [], runs.save
    monkeypatch.setattr(runs, "save", lambda folder, run: (seen.append(run), save(folder, run)))
    return seen


def poison(monkeypatch, is_bad):
    forward, calls = SingleVAE.forward, iter(range(10**6))

    def poisoned(self, batch, progress):
        factor = float("nan") if is_bad(next(calls)) else 1
        return {name: factor * loss for name, loss in forward(self, batch, progress).items()}

    monkeypatch.setattr(SingleVAE, "forward", poisoned)


def test_a_run_is_saved_every_tenth_of_its_budget(tmp_path, saves):
    evae.Baseline("vae", steps=50, **SMALL).fit(bars(20)[0], out=tmp_path)
    assert [run.description["position"]["step"] for run in saves] == [*range(0, 51, 5), 50]
    assert len(list(tmp_path.glob("weights-*"))) == 1


def test_a_passing_non_finite_loss_is_recovered_from(tmp_path, monkeypatch, saves, caplog):
    poison(monkeypatch, lambda call: call == 17)
    model = evae.Baseline("vae", steps=50, **SMALL).fit(bars(20)[0], out=tmp_path)
    assert "Going back to step 15" in caplog.text and model.summary_["steps"] == 50
    assert all(tensor.isfinite().all() for run in saves for tensor in run.weights.values())
    assert all(np.isfinite(list(row.values())).all() for row in model.history_)


def test_a_lasting_non_finite_loss_is_explained_and_not_saved(tmp_path, monkeypatch):
    poison(monkeypatch, lambda call: call >= 17)
    with pytest.raises(evae.EvaeError, match=r"base_reconstruction.*NaN"):
        evae.Baseline("vae", steps=50, **SMALL).fit(bars(20)[0], out=tmp_path)
    left = evae.load(tmp_path)
    assert not left.summary_["finished"] and np.isfinite(left.sample(2)).all()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_saves_and_resume_continues_exactly(tmp_path, run_cli):
    options = ["--steps", "50", "--keep-labels", "30", "--batch-size", "8", "--width", "0.1"]
    code = "import torch, evae.cli; torch.set_num_threads(1); evae.cli.main()"
    with subprocess.Popen(
        [sys.executable, "-c", code, "fit", "digits", "--out", "a", *options], stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if "20%" in line)
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 130 and "--resume" in rest and "Traceback" not in rest
    assert 10 <= json.loads((tmp_path / "a/run.json").read_text())["position"]["step"] < 50
    run_cli("fit", "digits", "--out", "a", "--resume")
    run_cli("fit", "digits", "--out", "b", *options)
    assert same_weights(evae.load("a"), evae.load("b"))


def test_resuming_needs_the_same_data_and_options(trained):
    x, y = bars(150)
    with pytest.raises(evae.EvaeError, match="not the images and labels"):
        evae.EVAE().fit(x, y, out=trained[1], resume=True)
    with pytest.raises(evae.EvaeError, match="steps=150"):
        evae.EVAE(steps=200).fit(x, y, out=trained[1], resume=True)


@pytest.mark.parametrize("options", [{}, {"likelihood": "lowrank"}, {"method": "saas"}, {"method": "vat"}])
def test_a_step_reads_no_value_back_from_the_device(options, monkeypatch):
    trainer = trainer_for(*bars(30), **SMALL, **options)
    trainer.state.progress = 0.5
    for name in ("item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__float__", "__int__"):
        monkeypatch.setattr(torch.Tensor, name, lambda *_, name=name: pytest.fail(f"A step called Tensor.{name}"))
    trainer._step()
    assert trainer.state.step == 1


def test_minutes_include_start_up_and_what_was_already_done(monkeypatch):
    now = [110.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    clock = Clock(Budget(None, 2, started=100.0), progress=0.5)
    now[0] = 135
    assert 0.7 < clock.progress(0) < 0.8
    now[0] = 159
    assert clock.progress(0) == 1


@given(st.integers(1, 40), st.integers(1, 50))
def test_batches_cover_every_image_equally_often(count, size):
    epochs = _Epochs(count, (0,))
    drawn = [epochs.draw(step, size) for step in range(count)]
    assert (np.bincount(np.concatenate(drawn)) == size).all()
    np.testing.assert_array_equal(_Epochs(count, (0,)).draw(count - 1, size), drawn[-1])


@pytest.mark.parametrize(("affordable", "examined"), [(0, 100), (10**6, 1000)])
def test_a_slow_method_reviews_fewer_images(monkeypatch, affordable, examined):
    monkeypatch.setattr("evae.inference.model.Model.images_within", lambda *_: affordable)
    model = evae.Baseline("vae", minutes=0.005, **SMALL).fit(bars(1200)[0], report=False)
    assert len(model.model_.findings.facts["map"]["id"]) == min(examined, 700)
