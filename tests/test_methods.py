"""The suite that every method passes."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import bars, same_weights, slow, trainer_for

import evae
from evae.config import METHODS

SMALL = {"batch_size": 16, "width": 0.25}
VARIANTS = [{"method": name} for name in METHODS] + [
    {"method": "evae", "likelihood": "lowrank", "samples": 2},
    {"method": "evae", "binarise": "dynamic", "update": "alternating"},
    {"method": "evae", "registered": True},
    {"method": "vae", "residual": True, "latent_dim": 3},
    *({"method": name, "preset": "paper"} for name in ("evae", "vat", "ladder", "bnn")),
]
DEVICES = [
    name for name, there in (("cuda", torch.cuda.is_available()), ("mps", torch.backends.mps.is_available())) if there
]


def named(options):
    return "-".join(map(str, options.values()))


every_variant = pytest.mark.parametrize("options", VARIANTS, ids=named)


def few_labels(count=90, shape=(12, 12)):
    x, y = bars(count, shape)
    return x, np.where(np.arange(count) < count // 3, y, -1)


@every_variant
def test_each_loss_term_has_a_gradient(options):
    trainer = trainer_for(*few_labels(), **SMALL, **options, threshold=0)
    for edge in trainer.edges[1:]:
        for _ in range(5):
            trainer._step()
        reached = {}
        for update in trainer.stages[trainer.state.stage].updates:
            parameters = [parameter for group in update.groups for parameter in group.parameters]
            for name, loss in update.objective(trainer.batches.draw(0), 0.9).items():
                gradients = (
                    torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
                    if loss.requires_grad
                    else []
                )
                reached[name] = reached.get(name) or any(each is not None and each.any() for each in gradients)
        assert reached and all(reached.values()), reached
        trainer._advance(edge)


@pytest.mark.parametrize("options", [each if each["method"] == "evae" else slow(each) for each in VARIANTS], ids=named)
def test_a_tiny_set_is_learned(options):
    x, y = few_labels()
    model = evae.Baseline(steps=250, **SMALL, **options).fit(x, y)
    if options["method"] == "vae":
        assert np.mean((model.reconstruct(x) - x) ** 2) < 0.5 * x.var(0).mean()
    else:
        assert model.score(*bars(60, seed=1)) > 0.85


@every_variant
def test_a_resumed_and_reloaded_run_equals_an_unbroken_one(options, tmp_path, stop_at):
    x, y = few_labels(130)
    unbroken = evae.Baseline(steps=20, **SMALL, **options).fit(x, y)
    for step in (6, 14, 18):
        with stop_at(step):
            evae.Baseline(steps=20, **SMALL, **options).fit(x, y, out=tmp_path, resume=step > 6)
    assert not evae.load(tmp_path).summary_["finished"]
    evae.Baseline(options["method"]).fit(x, y, out=tmp_path, resume=True, report=False)
    loaded = evae.load(tmp_path)
    assert same_weights(loaded, unbroken)
    np.testing.assert_array_equal(loaded.transform(x), unbroken.transform(x))
    if len(loaded.classes_):
        np.testing.assert_array_equal(loaded.predict_proba(x), unbroken.predict_proba(x))


@pytest.mark.parametrize("device", ["cpu", *DEVICES])
@pytest.mark.parametrize("shape", [(9, 21, 3), (7, 10, 8)], ids=["oblong-colour", "volume"])
@pytest.mark.parametrize("method", METHODS)
def test_any_shape_of_image(method, shape, device):
    x, y = few_labels(18, shape)
    model = evae.Baseline(method, steps=2, batch_size=4, width=0.1, device=device).fit(x, y)
    assert model.summary_["finished"] and np.isfinite(model.transform(x)).all()
    if method in ("evae", "vae"):
        assert model.sample(3).shape == model.interpolate(x[0], x[1], 3).shape == (3, *shape)
    if method != "vae":
        np.testing.assert_allclose(model.predict_proba(x).sum(1), 1, atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_a_device_resumes_exactly_and_agrees_with_the_cpu(device, tmp_path, stop_at):
    (x, y), options = few_labels(150), SMALL | {"steps": 250, "device": device}
    with stop_at(100):
        evae.EVAE(**options).fit(x, y, out=tmp_path)
    model = evae.EVAE(**options).fit(x, y, out=tmp_path, resume=True)
    assert same_weights(model, evae.EVAE(**options).fit(x, y)) and model.score(*bars(60, seed=1)) > 0.85
    np.testing.assert_allclose(model.predict_proba(x), evae.load(tmp_path, device="cpu").predict_proba(x), atol=1e-3)
    assert np.isfinite(model.outliers(x).score).all() and len(model.suggest(x, y, n=3)) == 3


@pytest.mark.parametrize("method", METHODS)
def test_results_do_not_depend_on_how_batches_are_shared_between_cores(method, monkeypatch, request):
    x, y = few_labels(shape=(20, 20))
    kind = evae.EVAE if method == "evae" else partial(evae.Baseline, method)
    model = kind(steps=2, size=12, **SMALL).fit(x, y, report=False)
    calls = [model.transform, model.score_samples if model.module_.vaes else model.predict_proba]
    whole = model.transform(x)
    monkeypatch.setattr("evae.data.images._BATCH_VALUES", 4 * 12**2)
    alone = [call(x) for call in calls]
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    for found, expected in zip([whole, *(call(x) for call in calls)], [alone[0], *alone], strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
