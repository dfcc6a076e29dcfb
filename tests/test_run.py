import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import bars, contents, same_weights

import evae
from evae.checkpoint import run as runs


@pytest.fixture
def copy(trained, tmp_path):
    return Path(shutil.copytree(trained[1], tmp_path / "run"))


def edit_manifest(folder, change):
    manifest = json.loads((folder / "run.json").read_text())
    change(manifest)
    (folder / "run.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("name", ["run.json", "weights-*", "history-*"])
@pytest.mark.parametrize("harm", [lambda content: content[:-9], lambda content: b"", lambda content: b"[]"])
def test_a_damaged_file_is_named(copy, name, harm):
    path = next(copy.glob(name))
    path.write_bytes(harm(path.read_bytes()))
    with pytest.raises(evae.EvaeError, match="damaged"):
        evae.load(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format=99), "Upgrade evae"),
        (lambda manifest: manifest.pop("recipe"), "damaged"),
        (lambda manifest: manifest.pop("position"), "damaged"),
        (lambda manifest: manifest["classes"].pop(), "damaged"),
        (lambda manifest: manifest["recipe"].update(latent_dim=3), "damaged"),
        (lambda manifest: manifest["files"]["weights"].update(name="../elsewhere"), "damaged"),
    ],
)
def test_a_wrong_manifest_is_refused(copy, change, message):
    edit_manifest(copy, change)
    with pytest.raises(evae.EvaeError, match=message):
        evae.load(copy)


def test_nothing_overwrites_a_run_unless_asked(copy, trained):
    before, other = contents(copy), evae.Baseline("vae", steps=1, width=0.1)
    with pytest.raises(evae.EvaeError, match="already holds a run"):
        other.fit(bars(9)[0], out=copy)
    with pytest.raises(evae.EvaeError, match="one class"):
        evae.EVAE(steps=1).fit(bars(9)[0], np.zeros(9), out=copy, overwrite=True)
    with pytest.raises(evae.EvaeError, match="already holds a run"):
        other.fit(bars(9)[0]).save(copy)
    assert contents(copy) == before
    (copy / "notes.txt").write_text("mine")
    other.save(copy, overwrite=True)
    assert evae.load(copy).method == "vae" and (copy / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("failing_write", range(4))
def test_a_save_that_fails_half_way_leaves_the_old_run(copy, trained, monkeypatch, failing_write):
    other, calls = evae.Baseline("vae", steps=1, width=0.1).fit(bars(9)[0]), iter(range(9))

    def fsync(descriptor):
        if next(calls) == failing_write:
            raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        other.save(copy, overwrite=True)
    assert same_weights(evae.load(copy), trained[0])


def test_two_writers_cannot_share_a_folder(tmp_path, trained):
    with runs.claim(tmp_path, overwrite=False), pytest.raises(evae.EvaeError, match="Another process"):
        trained[0].save(tmp_path)


def test_a_refused_fit_leaves_no_folder(tmp_path):
    with pytest.raises(evae.EvaeError):
        evae.Baseline("vat", steps=1).fit(bars(9)[0], out=tmp_path / "new")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("folder", sorted(Path(__file__).with_name("released").glob("*/")), ids=lambda path: path.name)
def test_runs_of_released_formats_open_and_give_what_they_gave(folder, monkeypatch):
    monkeypatch.chdir(folder)  # A stored backbone is named by a relative path.
    monkeypatch.setattr("evae.training.precision.has_bfloat16", lambda device: False)
    model, expected = evae.load(folder, device="cpu"), np.load(folder / "expected.npz")
    if "likelihoods" in expected:
        np.testing.assert_allclose(model.score_samples(expected["images"], 2000), expected["likelihoods"], atol=0.3)
    elif "intervals" in expected:
        np.testing.assert_allclose(model.predict_interval(expected["images"]), expected["intervals"], atol=1e-3)
    else:
        np.testing.assert_allclose(model.predict_proba(expected["images"]), expected["probabilities"], atol=1e-4)
    if (folder / "scans").exists():
        np.testing.assert_allclose(model.predict_proba(evae.read("scans")), expected["probabilities"], atol=1e-4)
    if "reconstructions" in expected:
        drawn = model.reconstruct(expected["images"], "both")
        np.testing.assert_allclose(drawn, expected["reconstructions"], atol=0.05)
    if "estimate" in expected:
        np.testing.assert_allclose(model.estimate_[str(expected["figure"])][0], expected["estimate"], atol=1e-4)
        np.testing.assert_allclose(model.predict(expected["images"]), expected["answers"], atol=1e-3)
        assert model.sample(2).shape == expected["images"][:2].shape and "map" in model.figures()
    if "oddness" in expected:
        np.testing.assert_allclose(model.outliers(expected["images"]).score, expected["oddness"], atol=0.01)
        assert model.per_class().images.sum() == 9 and set(model.figures()) >= {"map", "confusion"}
