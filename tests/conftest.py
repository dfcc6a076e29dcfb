import gc
import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from helpers import bars, tiny_autoencoder, tiny_convnext, tiny_model
from hypothesis import settings

import evae
from evae import cli
from evae.checkpoint import run as runs
from evae.nets import hub

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
gc.set_threshold(200_000)  # As the command line does.
os.environ["OMP_NUM_THREADS"] = "1"  # For the workers and their commands, whose idle threads would spin.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import ONNX Runtime themselves.


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("EVAE_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def tiny_pair(tmp_path_factory):
    """Two backbones, as `--backbone` takes them."""
    folder = tmp_path_factory.mktemp("backbones")
    with torch.random.fork_rng(devices=[]):  # It may be made in the middle of a fit.
        return f"{tiny_model(folder / 'vit')},{tiny_convnext(folder / 'convnext')}"


@pytest.fixture(scope="session")
def autoencoder(tmp_path_factory):
    with torch.random.fork_rng(devices=[]):
        return tiny_autoencoder(tmp_path_factory.mktemp("autoencoder"))


@pytest.fixture(autouse=True)
def tiny_defaults(request, monkeypatch):
    """`auto` gets tiny networks, which are made only if it asks."""
    source_of = hub.source_of

    def tiny(name):
        if name in hub.DEFAULTS and "real_backbones" not in request.keywords:
            return request.getfixturevalue("tiny_pair").split(",")[[*hub.DEFAULTS].index(name)]
        if name == hub.AUTOENCODER and "real_backbones" not in request.keywords:
            return request.getfixturevalue("autoencoder")
        return source_of(name)

    monkeypatch.setattr(hub, "source_of", tiny)


@pytest.fixture(autouse=True)
def plain_reports(request, monkeypatch):
    """Drawing a report's charts takes longer than most tests' fits, so only the tests of reports do it."""
    if request.module.__name__ not in ("test_report", "test_trust", "test_estimate", "test_cli"):
        monkeypatch.setattr("evae.report.page._svg", lambda figure: "")


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Runs a command that must succeed, or with `fails` one that must give a short error. Returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        status = cli.run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        if fails:
            assert err.splitlines()[-1].startswith("Error: ")
        return err.splitlines()[-1] if fails else out

    return run


@pytest.fixture
def stop_at(monkeypatch):
    """Within this context, a fit must be stopped by Ctrl-C at its first save from the given step on."""

    @contextmanager
    def stopping(step):
        def save_and_stop(folder, run):
            save(folder, run)
            if run.description["position"]["step"] >= step:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            save = runs.save
            patch.setattr(runs, "save", save_and_stop)
            yield

    return stopping


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A finished EVAE on three kinds of bar, and its folder. Tests must not change either."""
    folder = tmp_path_factory.mktemp("trained") / "run"
    x, y = bars(150)
    model = evae.EVAE(steps=150, batch_size=32, width=0.5).fit(x, np.where(np.arange(150) < 30, y, -1), out=folder)
    return model, folder
