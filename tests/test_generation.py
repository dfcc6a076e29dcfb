"""The flow decoder, counterfactuals, and the check for copies."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import bars, contents
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

import evae
from evae.api import flow_training
from evae.checkpoint import run as runs
from evae.inference import decoders
from evae.nets import hashing, hub
from evae.nets.latent_autoencoder import LatentAutoencoder
from evae.recipes import flow_choice

CPU = torch.device("cpu")
X, Y = bars(90, (32, 48))


@pytest.fixture(autouse=True)
def small_flows(monkeypatch):
    monkeypatch.setattr(flow_choice, "SMALLEST_SIDE", 32)
    monkeypatch.setattr(flow_choice, "FEWEST_STEPS", 10)


@pytest.fixture
def fit(tiny_pair):
    def fitted(steps=10, x=X, y=Y, **arguments):
        return evae.EVAE(backbone=tiny_pair, steps=steps, width=0.2).fit(x, y, **{"report": False} | arguments)

    return fitted


def textures(count, shape, seed=0):
    """Smooth random patterns in 0-1, (N, 1, *shape)."""
    x = gaussian_filter(np.random.default_rng(seed).normal(size=(count, *shape)), (0, *[shape[0] / 30] * len(shape)))
    return torch.tensor((x - x.min()) / np.ptp(x)).float()[:, None]


@pytest.mark.parametrize("kind", ["tiny", pytest.param("real", marks=pytest.mark.real_backbones)])
def test_the_autoencoder_equals_that_of_diffusers(kind):
    from diffusers import AutoencoderKL

    folder = hub.folder_of(hub.source_of(hub.AUTOENCODER))
    theirs, x = AutoencoderKL.from_pretrained(folder).requires_grad_(False), torch.rand(1, 3, 32, 48)
    encoder, decoder = (LatentAutoencoder(folder, half, CPU, torch.float32) for half in ("encoder", "decoder"))
    z = theirs.encode(2 * x - 1).latent_dist.mean
    torch.testing.assert_close(encoder.encode(x), z, atol=1e-3, rtol=0)
    torch.testing.assert_close(decoder.decode(z), theirs.decode(z).sample / 2 + 0.5, atol=1e-3, rtol=0)


def test_the_flow_draws_the_class_that_is_asked_for_and_edits_toward_it(fit):
    model = fit(150).model_
    flow, inputs = model.flow.method, model.prepare(X)
    grids = flow.recipe.autoencoder.on(CPU, torch.float32)(inputs.images[np.arange(90)]).view(-1, *flow.shape)

    def nearest(found):
        return Y[torch.cdist(found.flatten(1), grids.flatten(1)).argmin(1)]

    kinds = torch.tensor(Y)
    with torch.no_grad():
        for role in (0, 1):
            drawn = flow.generate(torch.randn_like(grids), role, flow.condition(role).sample(kinds), kinds)
            assert (nearest(drawn) == Y).mean() > 0.8
        before = decoders.decoder_of(model, "base").latents(X[Y == 0])
        after = before.moved(1, flow.condition(0).moments)
        edited = flow.edit(grids[Y == 0], 0, (before.z, before.kinds), (after.z, after.kinds))
    target = grids[Y == 1].mean(0)
    assert (((edited - grids[Y == 0]) * (target - grids[Y == 0].mean(0))).sum((1, 2, 3)) > 0).all()


def test_a_run_with_a_flow_does_everything_and_opens_again(fit, tmp_path, run_cli):
    model = fit(out=tmp_path / "run", report=True)
    assert model.summary_["generator"] == {"size": 48, "images": 90, "steps": 10}
    assert model.reconstruct(X[:3], "both").shape == (2, 3, 32, 48)
    path, ends = model.interpolate(X[0], X[1], 3), model.reconstruct(X[:2])
    np.testing.assert_allclose(path[[0, -1]], ends, atol=12)
    assert np.isfinite(model.score_samples(X[:2])).all()
    model.export(tmp_path / "shared")
    samples = model.sample(3, 1)
    for other in (evae.load(tmp_path / "run"), evae.load(tmp_path / "shared"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(other.sample(3, 1), samples)
        assert len(other.model_.hashes) == 90
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ('id="nearest"', "flow matching"))


def test_more_time_goes_to_the_generator_and_changes_no_prediction(fit, tmp_path):
    run = tmp_path / "run"
    first = fit(2, out=run)
    assert first.summary_["generator"] is None
    with pytest.raises(evae.EvaeError, match="too little"):
        fit(3, out=run, resume=True)
    second, third = (fit(steps, out=run, resume=True) for steps in (14, 20))
    assert [each.summary_["generator"]["steps"] for each in (second, third)] == [12, 18]
    assert not np.array_equal(second.sample(2), third.sample(2))
    for method in ("predict_proba", "transform", "score_samples"):
        np.testing.assert_array_equal(getattr(first, method)(X[:9]), getattr(evae.load(run), method)(X[:9]))
    before = contents(run)
    fit(20, out=run, resume=True)
    with pytest.raises(evae.EvaeError, match="larger budget already"):
        fit(15, out=run, resume=True)
    assert contents(run) == before


def test_minutes_end_early_before_the_images_are_learned_by_heart(tiny_pair, monkeypatch, caplog):
    monkeypatch.setattr(flow_choice, "FEWEST_OPERATIONS", 1)
    monkeypatch.setattr(flow_training, "VAE_SHARE", 0.01)
    monkeypatch.setattr(flow_training, "_MOST_PASSES", 2)
    model = evae.EVAE(backbone=tiny_pair, minutes=3, width=0.2, batch_size=30).fit(X, Y, report=False)
    assert model.summary_["generator"]["steps"] == 6 and model.summary_["finished"]
    assert "stopped at 2 passes" in caplog.text


def test_a_flow_resumes_exactly(fit, tmp_path, monkeypatch):
    def save_and_stop(folder, run, save=runs.save):
        save(folder, run)
        if run.description["flow"]["position"]["step"] >= 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runs, "save", save_and_stop)
        fit(out=tmp_path / "run")
    assert not evae.load(tmp_path / "run").summary_["finished"]
    np.testing.assert_array_equal(fit(out=tmp_path / "run", resume=True).sample(2), fit().sample(2))


def test_without_the_autoencoder_the_vaes_draw_and_the_run_says_so(fit, monkeypatch, autoencoder):
    def offline(source, revision=None, folder_of=hub.folder_of):
        if source == autoencoder:
            raise hub.UnavailableError("no network")
        return folder_of(source, revision)

    monkeypatch.setattr(hub, "folder_of", offline)
    model = fit()
    assert model.summary_["generator"] is None
    assert "could not be downloaded" in model.summary_["notes"][0]
    assert model.sample(2).shape == (2, 32, 48)


@pytest.mark.parametrize("task", ["none", "multilabel", "regression"])
def test_a_flow_serves_every_task(tiny_pair, task):
    y = {"none": None, "multilabel": np.stack([Y == 0, Y < 2], 1).astype(int), "regression": Y + np.arange(90) / 90}[
        task
    ]
    x = np.stack([X, X, 255 - X], -1)
    model = (evae.EVAERegressor if task == "regression" else evae.EVAE)(backbone=tiny_pair, steps=10, width=0.2)
    label = {"none": None, "multilabel": "No Finding", "regression": 2.5}[task]
    assert model.fit(x, y, report=False).sample(2, label).shape == x[:2].shape
    if y is None:
        with pytest.raises(evae.EvaeError, match="without labels"):
            model.counterfactual(x[:2], 0)
    else:
        assert 0 <= model.counterfactual(x[:2], label).min() <= 255


def test_a_counterfactual_changes_the_answer_and_leaves_an_image_of_that_class_alone(trained):
    model, (x, y) = trained[0], bars(30, seed=5)
    changed, already = model.counterfactual(x, 1), model.predict(x) == 1
    np.testing.assert_allclose(changed[already], x[already], atol=1e-3)
    assert (model.predict_proba(changed)[:, 1] > model.predict_proba(x)[:, 1])[y != 1].mean() > 0.9


def test_the_counterfactual_command_writes_the_image_its_change_and_their_difference(trained, run_cli):
    np.save("x.npy", x := bars(3)[0])
    for name in ("out.npy", "out.png"):
        assert "shortcuts" in run_cli("counterfactual", trained[1], "x.npy", "--id", 0, "--to", 1, "--out", name)
    before, after, change = np.load("out.npy")
    np.testing.assert_array_equal(before, x[0])
    np.testing.assert_allclose(after - before, change)
    assert "Synthetic" in Image.open("out.png").info["comment"]
    assert "no class" in run_cli(
        "counterfactual", trained[1], "x.npy", "--id", 0, "--to", 7, "--out", "a.png", fails=True
    )


@pytest.mark.parametrize("name", ["grid.png", "grid.jpg", "all.npy", "folder"])
def test_samples_say_that_they_are_synthetic(trained, run_cli, name):
    run_cli("sample", trained[1], "-n", 2, "--out", name)
    assert all(b"Synthetic" in file.read_bytes() for file in ([*Path(name).glob("*")] or [Path(name)]))


REAL = textures(700, (96, 96))
CHECK = hashing.CopyCheck(hashing.hashes(REAL))


@given(st.integers(0, 699), st.tuples(st.integers(-8, 8), st.integers(-8, 8)), st.sets(st.sampled_from([2, 3])))
def test_a_shifted_mirrored_noisy_copy_is_traced_to_its_original(row, shift, mirrors):
    copy = REAL[[row]].roll(shift, (2, 3)).flip([*mirrors])
    noise = torch.randn(copy.shape, generator=torch.Generator().manual_seed(row))
    nearest, is_copy = CHECK.nearest(0.7 * copy + 0.1 + 0.01 * noise)
    assert (nearest.item(), is_copy.item()) == (row, True)


def test_other_images_are_no_copies_and_volumes_are_checked_too():
    assert not CHECK.nearest(textures(30, (96, 96), seed=1))[1].any()
    volumes = textures(25, (32, 32, 32))
    check = hashing.CopyCheck(hashing.hashes(volumes[:20]))
    assert check.nearest(volumes[15:].flip(4).roll(2, 2))[1].tolist() == [True] * 5 + [False] * 5


def test_copies_are_drawn_again_and_never_written(tmp_path, monkeypatch, run_cli):
    x = textures(50, (32, 32))
    evae.EVAE(steps=1, backbone=None).fit(x[:, 0].numpy(), out=tmp_path / "run", report=False)
    run_cli("export", "run", "--out", "shared")
    others, drawn = textures(50, (32, 32), seed=1), []

    def half_copies(self, count, kind):
        drawn.extend(range(start := len(drawn), start + count))
        return torch.stack([(others if number % 2 else x)[number] for number in drawn[start:]])

    monkeypatch.setattr(decoders.VAEDecoder, "sample", half_copies)
    np.testing.assert_allclose(evae.load("shared").sample(6, decoder="base"), others[1:12:2, 0], atol=0.1)
    monkeypatch.setattr(decoders.VAEDecoder, "sample", lambda self, count, kind: x[:count].flip(3))
    assert "near copies" in run_cli("sample", "run", "-n", 4, "--out", "samples", fails=True)
    assert not Path("samples").exists()
    run_cli("report", "run")
    assert "near copies of training images, so none" in Path("run/report.html").read_text(encoding="utf-8")
