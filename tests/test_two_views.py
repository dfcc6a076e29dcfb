"""The default for real images: two coupled views, their choice, and their budget."""

import json
import math
import pickle
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import bars, same_weights, save_image
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import recall_score
from torch.distributions import MultivariateNormal, Normal, kl_divergence

import evae
from evae.config import Config
from evae.data.dataset import from_arrays
from evae.data.images import Images
from evae.data.targets import from_array
from evae.methods.two_views import ascend
from evae.nets import hub
from evae.nets.linear import LinearPosterior
from evae.nets.views import BackboneView, Pretrained
from evae.recipes import view_choice
from evae.recipes.presets import preprocessing_for
from evae.tasks import discriminant
from evae.tasks.ridge import Ridge
from evae.training.cross_validation import Folds

X, Y = bars(120)
FEW = np.where(np.arange(120) < 45, Y, -1)
LARGE = X.repeat(6, 1).repeat(6, 2)
QUICK = {"steps": 2, "width": 0.1, "size": 8}


def two_views(count=4000):
    """Each has two shared factors, and a louder one of its own."""
    torch.manual_seed(0)
    shared = torch.randn(count, 2).double()
    views = [torch.cat([2 * shared, 2.4 * torch.randn(count, 1)], 1) + 0.3 * torch.randn(count, 3) for _ in range(2)]
    return shared, views, [[a.T @ b / count for b in views] for a in views]


def bound_on_j(views, moments, q, strength):
    """By Monte Carlo, from PyTorch's distributions."""
    torch.manual_seed(1)
    total, latents, prior = 0, [], MultivariateNormal(torch.zeros(2).double(), torch.eye(2).double())
    for number, (x, each) in enumerate(zip(views, q, strict=True)):
        posterior = MultivariateNormal(x @ each.encoder.T, (each.covariance + each.covariance.T) / 2)
        latents.append(posterior.sample([30]))
        likelihood = Normal(latents[-1] @ each.best_decoder(moments[number][number]), 1)
        total += likelihood.log_prob(x).sum(-1).mean() - kl_divergence(posterior, prior).mean()
    return float(total + 4 * strength * (-(latents[0] - latents[1]).square().sum(-1).mean() / 4).exp())


def test_the_ascent_ends_at_a_maximum_of_the_objective():
    _, views, moments = two_views()
    q = ascend(moments, 2, 3.0, sweeps=300)[0]
    best = bound_on_j(views, moments, q, 3.0)
    assert best > bound_on_j(views, moments, ascend(moments, 2, 3.0, sweeps=0)[0], 3.0)
    for gain, spread in ((0.8, 1), (1.2, 1), (1, 0.6), (1, 1.6)):
        assert best > bound_on_j(
            views, moments, [LinearPosterior(gain * q[0].encoder, spread * q[0].covariance), q[1]], 3.0
        )


@pytest.mark.parametrize(("strength", "finds_both"), [(0, False), (30, True)])
def test_only_the_coupling_makes_the_latents_prefer_what_the_views_share(strength, finds_both):
    shared, views, moments = two_views()
    z = views[0] @ ascend(moments, 2, strength, sweeps=300)[0][0].encoder.T
    left = shared - z @ torch.linalg.lstsq(z, shared).solution
    assert (float(left.var(0).sum()) < 0.1) == finds_both


def test_alpha_reaches_the_classifier_and_further_steps_do_not():
    def probabilities(**options):
        return evae.EVAE(**QUICK | options).fit(LARGE, FEW).predict_proba(LARGE)

    default = probabilities()
    np.testing.assert_array_equal(default, probabilities(steps=9))
    assert np.abs(np.log(default / probabilities(alpha=0))).max() > 0.5


@pytest.mark.parametrize(
    ("images", "options", "count"),
    [
        (LARGE, {}, 2),
        (LARGE.astype(np.uint16) * 200, {}, 2),
        (np.stack([X, X // 2, X // 3], -1).repeat(2, 1).repeat(2, 2), {}, 2),
        (X, {}, 0),
        (LARGE > 100, {}, 0),
        (np.stack([LARGE, LARGE // 2], -1), {}, 0),
        (LARGE, {"registered": True}, 0),
        (LARGE, {"backbone": None}, 0),
        (LARGE, {"backbone": "none"}, 0),
        (LARGE, {"preset": "paper"}, 0),
    ],
)
def test_auto_goes_by_the_images(images, options, count):
    model = evae.EVAE(**QUICK | options).fit(images, FEW)
    assert len(model.summary_["backbones"]) == count
    assert not count or model.score(images, Y) > 0.85


def test_without_the_networks_auto_trains_from_scratch_and_says_so(tmp_path, monkeypatch, caplog):
    def offline(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setattr(hub, "source_of", lambda name: f"lab/{name}")
    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    evae.EVAE(**QUICK).fit(LARGE, FEW, out=tmp_path)
    for text in (caplog.text, (tmp_path / "run.json").read_text(), (tmp_path / "report.html").read_text()):
        assert "Trained from scratch, which is less accurate" in text
    with pytest.raises(evae.EvaeError, match="no network"):
        evae.EVAE(backbone="dinov2-small", **QUICK).fit(LARGE, FEW)


def test_an_endless_timeout_for_the_hub_is_cut_to_one_that_sockets_take(tiny_pair, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10**10)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: tiny_pair.split(",")[0])
    hub.folder_of("lab/model")
    assert 10**9 < 1000 * huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT < 2**31


@pytest.mark.parametrize("shape", [(12, 12), (8, 8, 8)])
def test_every_command_works(tmp_path, run_cli, tiny_pair, shape):
    (images, labels), (x, y) = bars(120, shape), bars(30, shape, seed=1)
    np.savez("bars.npz", images=images, labels=FEW)
    run_cli("fit", "bars.npz", "--backbone", tiny_pair, "--out", "run", "--steps", 150, "--width", 0.3)
    model = evae.load("run")
    assert model.score(x, y) > 0.8 and model.transform(x).shape == (30, 256) and model.sample(2, 1).shape == (2, *shape)
    assert np.mean((model.reconstruct(images) - images) ** 2) < 0.7 * images.var(0).mean()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(x), model.predict_proba(x))
    for command in ("predict", "embed", "outliers", "suggest"):
        run_cli(command, "run", "bars.npz", "--out", f"{command}.csv")
    run_cli("evaluate", "run", "bars.npz")
    run_cli("interpolate", "run", "bars.npz", "--start", 0, "--end", 1, "--out", "i.png")
    run_cli("export", "run", "--out", "shared")
    np.testing.assert_array_equal(evae.load("shared").predict(x), model.predict(x))
    assert model.explain(x[:2]).shape == (2, *shape)
    more = evae.EVAE(steps=1).fit(images, np.where(FEW < 0, labels, -1), init="run")
    assert more.summary_["labelled"] == 120 and len(more.summary_["backbones"]) == 2
    if len(shape) == 2:
        run_cli("export", "run", "--out", "m.onnx")
        found = onnxruntime.InferenceSession("m.onnx").run(None, {"images": x.astype(np.float32)})[0]
        np.testing.assert_allclose(found, model.predict_proba(x), atol=0.05)  # Cached features may be bfloat16's.


def test_a_short_budget_sees_the_labels_first_and_resumes_on_the_same_images(tmp_path, monkeypatch, stop_at, caplog):
    x, y = bars(1500)
    x, few = x.repeat(6, 1).repeat(6, 2), np.where(np.arange(1500) >= 1470, y, -1)
    monkeypatch.setattr(view_choice, "deadline", lambda *_: 0)
    monkeypatch.setattr("evae.nets.features.batch_size", lambda *_: 2)
    with stop_at(3):
        evae.EVAE(**QUICK | {"steps": 10}).fit(x, few, out=tmp_path)
    resumed = evae.EVAE().fit(x, few, out=tmp_path, resume=True)
    assert resumed.summary_["labelled"] == 30 < resumed.summary_["images"] < 100 and "The budget allowed" in caplog.text
    monkeypatch.setenv("EVAE_CACHE", str(tmp_path / "empty"))
    assert same_weights(resumed, evae.EVAE(**QUICK | {"steps": 10}).fit(x, few))


@pytest.mark.slow
def test_two_processes_end_with_the_classifier_of_one(tmp_path, run_cli, tiny_pair):
    np.savez("bars.npz", images=X, labels=FEW)
    for out, devices in (("one", 1), ("two", 2)):
        run_cli("fit", "bars.npz", "--backbone", tiny_pair, "--out", out, "--steps", 3, "--devices", devices)
    np.testing.assert_allclose(evae.load("one").predict_proba(X), evae.load("two").predict_proba(X), atol=0.02)


def test_labels_that_are_no_fair_sample_do_not_drag_the_boundary():
    torch.manual_seed(0)
    y = (torch.arange(2000) < 200).long()
    z = torch.randn(2000, 20) + 4 * y[:, None] * torch.eye(20)[0]
    z = torch.nn.functional.normalize(z - z.mean(0))
    for rows, fair in ((torch.arange(150, 250), False), (torch.arange(0, 2000, 20), True)):
        problem = Ridge(z[rows], y[rows], z, z.T @ z / 2000)
        found = (discriminant.weights(problem, 2, self_trains=each) for each in (False, True))
        alone, helped = (recall_score(y, (z @ each[:-1] + each[-1]).argmax(1), average=None) for each in found)
        assert problem.labels_are_fair() == fair and (helped > alone - 0.1).all() and helped.mean() > 0.8


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 15)), min_size=20, max_size=60))
def test_folds_score_every_label_once_and_never_split_a_group(rows):
    labels, groups = np.array(rows).T
    folds = Folds.of(from_array(labels), groups, 0)
    if folds.scored:
        assert sorted(folds.rows) == np.flatnonzero(labels >= 0).tolist()
        assert sum(len({*groups[each]}) for each in folds.scored) == len({*groups[labels >= 0]})
    else:
        assert (labels >= 0).sum() < 8 or len({*groups[labels >= 0]}) < 2


@pytest.mark.parametrize("count", [2, 3, 9])
def test_a_handful_of_images_and_labels_is_enough(count):
    model = evae.EVAE(**QUICK).fit(LARGE[:count], np.where(np.arange(count) < 8, Y[:count], -1))
    assert (model.predict(LARGE[:2]) == Y[:2]).all() and bool(model.estimate_) == (count == 9)


@pytest.mark.real_backbones
def test_the_real_networks_learn_from_one_label_a_class(tmp_path, run_cli):
    try:
        view_choice.named("auto")
    except hub.UnavailableError:
        pytest.skip("needs the default networks, or a network connection")
    for number, image in enumerate(LARGE[:15]):
        save_image(tmp_path / f"scans/{Y[number]}/{number}.png", image)
    run_cli("fit", "scans", "--out", "run", "--keep-labels", 3, "--steps", 1, "--size", 8, "--device", "cpu")
    networks = json.loads(Path("run/run.json").read_text())["backbone"]["networks"]
    assert [(each["side"], len(each["revision"])) for each in networks] == [(168, 40), (160, 40)]
    assert evae.load("run").score(evae.read("scans")) == 1


@pytest.mark.parametrize(
    ("backbone", "labels", "until", "sides"),
    [
        ("auto", 300, math.inf, [168, 160]),
        ("auto", 301, math.inf, [224, 224]),
        ("dinov2-small,convnext-tiny", 9, math.inf, [224, 224]),
        ("auto", 301, 0, [112, 128]),
    ],
)
def test_on_a_cpu_the_input_size_follows_the_labels_and_the_time(backbone, labels, until, sides):
    view, config = BackboneView([Pretrained(each, "hash") for each in hub.DEFAULTS.values()]), Config(backbone=backbone)
    images = Images(LARGE, preprocessing_for(config, from_arrays(LARGE))[0], torch.device("cpu"))
    found = view_choice.sized(view, config, images, np.arange(9), labels, until)
    assert [each.side for each in found.networks] == sides
