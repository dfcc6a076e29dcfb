"""The recipe as a function of the budget."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import bars, noise, trainer_for
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

import evae
from evae.api.building import build
from evae.config import Config
from evae.data.augment import Augmentation
from evae.data.dataset import from_arrays
from evae.recipes import scaling
from evae.recipes.networks import Networks
from evae.recipes.recipe import DataStatistics, PseudoLabelRecipe
from evae.training.device import training_speed

CPU = torch.device("cpu")
PHOTOS = trainer_for(noise((30, 32, 32, 3)), np.arange(30) % 3, backbone=None).learner.method.recipe


def photos(images):
    return replace(PHOTOS, data=replace(PHOTOS.data, images=images), pseudo_labels=PseudoLabelRecipe())


def grown(speed=550e9, images=50_000, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scaling, "training_speed", lambda device: speed)
        return scaling.for_budget(photos(images), Config(**options), CPU)


def test_an_hour_buys_a_wider_classifier_and_ten_minutes_do_not():
    short, long = grown(minutes=10), grown(minutes=60)
    assert (short.classifier.widths, short.pseudo_labels.kept, short.pseudo_labels.mixup) == ((48, 96, 192), 0.7, 0)
    assert (long.classifier.widths, long.pseudo_labels.kept, long.pseudo_labels.mixup) == ((64, 128, 256), 0.85, 0.5)
    assert long.augmentation.shifts_at_test and not short.augmentation.shifts_at_test
    assert grown(minutes=60, speed=100e9) == short == grown()


@pytest.mark.parametrize(
    ("images", "labels", "bend", "narrow"),
    [(50_000, 30, 0.05, True), (5000, 30, 0.05, False), (50_000, 1200, 0.05, False), (50_000, 30, 0.02, False)],
)
def test_many_elastic_images_with_few_labels_get_a_narrow_classifier(images, labels, bend, narrow, monkeypatch):
    monkeypatch.setattr("evae.data.statistics.augmentation_for", lambda *_: Augmentation(bend=bend))
    monkeypatch.setattr(
        "evae.api.building.DataStatistics", lambda shape, _, *more: DataStatistics(shape, images, *more)
    )
    x, y = bars(labels)
    recipe = build(Config(steps=10**5), from_arrays(x, y), CPU, (None, None))[0].recipe
    assert (recipe.classifier.widths[0] == 16) == (recipe.pseudo_labels.kept == 0.95) == narrow
    assert bool(recipe.augmentation.cutmix) == narrow


def test_steps_and_small_sets_keep_their_network():
    assert grown(steps=10**6, speed=None).classifier.widths == PHOTOS.classifier.widths
    assert grown(minutes=600, images=5000) == photos(5000)


def test_test_time_shifts_are_saved_and_exported(monkeypatch, tmp_path):
    monkeypatch.setattr(scaling, "SMALL", 0)
    monkeypatch.setattr(scaling, "_MANY_PASSES", 0)
    x, y = noise((30, 12, 14)), np.arange(30) % 3
    model = evae.EVAE(steps=10, width=0.1).fit(x, y, out=tmp_path / "run", report=False)
    assert model.module_.recipe.augmentation.shifts_at_test
    model.export(tmp_path / "model.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": x.astype(np.float32)})[0]
    for probabilities in (exported, evae.load(tmp_path / "run").predict_proba(x)):
        np.testing.assert_allclose(probabilities, model.predict_proba(x), atol=1e-4)


@given(st.floats(0.01, 1e4), st.floats(1, 100), st.floats(1e10, 1e15))
def test_more_time_never_gives_a_narrower_classifier(minutes, factor, speed):
    assert grown(speed, minutes=minutes).classifier.widths <= grown(speed, minutes=minutes * factor).classifier.widths


def test_the_estimate_of_a_step_is_near_pytorchs_count():
    with FlopCounterMode(display=False) as counter:
        Networks(PHOTOS).classifier()(torch.rand(8, 3, 32, 32))
    per_image = counter.get_total_flops() / 10  # Two more images find the size of the features.
    assert scaling._operations_per_step(PHOTOS) == pytest.approx(4 * PHOTOS.optimiser.batch_size * per_image, rel=0.1)


def test_timing_a_device_draws_no_random_numbers():
    before = torch.get_rng_state()
    assert training_speed(CPU) > 0 and torch.equal(before, torch.get_rng_state())


def test_a_grown_run_is_continued_with_its_own_networks(tmp_path, monkeypatch):
    x, y = noise((60, 12, 12)), np.arange(60) % 3
    monkeypatch.setattr(scaling, "SMALL", 10)
    monkeypatch.setattr(scaling, "_PASSES_TO_WIDEN", 0)
    first = evae.EVAE(minutes=0.001, width=0.25).fit(x, y, out=tmp_path, report=False)
    second = evae.EVAE(steps=2).fit(x, y, init=tmp_path)
    assert first.module_.recipe.classifier.widths == second.module_.recipe.classifier.widths == (24, 40, 88)


def test_a_fitted_prior_is_inherited_until_there_are_labels(tmp_path):
    x, y = bars(90)
    first = evae.EVAE(steps=4, width=0.1, residual=True, latent_dim=3).fit(x, out=tmp_path, report=False)
    assert np.isfinite(first.score_samples(x[:4])).all() and first.sample(2, prior=True).shape == (2, 12, 12)
    assert (
        evae.EVAE(steps=2).fit(x[:30], init=tmp_path).module_.recipe.vae.clusters
        == first.module_.recipe.vae.clusters
        == 5
    )
    assert evae.EVAE(steps=2).fit(x, y, init=tmp_path).module_.recipe.vae.clusters == 0
