import dataclasses
import inspect
import pickle

import numpy as np
import pytest
import torch
from helpers import bars, same_weights
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import nn

import evae
from evae.config import Config
from evae.data import splits
from evae.data.dataset import from_arrays

SMALL = {"steps": 4, "batch_size": 8, "width": 0.1}
X, Y = bars(30)


def test_keywords_are_the_options_with_their_defaults():
    keywords = evae.Baseline("evae").get_params()
    keywords["seed"] = keywords.pop("random_state")
    assert keywords == dataclasses.asdict(Config()) | {"encoder": None, "decoder": None}


def test_scikit_learn_conventions(trained):
    assert clone(trained[0]).get_params() == trained[0].get_params()
    with pytest.raises(NotFittedError):
        clone(trained[0]).predict(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(trained[0])).predict_proba(X), trained[0].predict_proba(X))
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows.reshape(-1, 12, 12)), evae.EVAE(**SMALL))
    search = GridSearchCV(pipeline, {"evae__alpha": [0, "align"]}, cv=2, error_score="raise").fit(X.reshape(30, -1), Y)
    assert search.predict(X.reshape(30, -1)).shape == (30,)


@pytest.mark.parametrize("decoder", ["base", "scaffold"])
def test_samples_are_of_the_class_asked_for(trained, decoder):
    model = trained[0]
    assert np.mean([model.predict(model.sample(30, label, decoder)) == label for label in model.classes_]) > 0.85


def test_an_interpolation_runs_between_the_reconstructions(trained):
    rows = trained[0].interpolate(X[0], X[1], steps=5, decoder="both")
    assert rows.shape == (2, 5, 12, 12)
    np.testing.assert_allclose(rows[:, [0, -1]], trained[0].reconstruct(X[:2], "both"), atol=0.01)


def test_real_images_are_likelier_than_noise(trained):
    scores = trained[0].score_samples(np.concatenate([X[:5], 255 - X[:5]]))
    assert scores[:5].min() > scores[5:].max()
    figures = trained[0].evaluate(*bars(30, seed=1))
    assert all(figures["nll"][role] < -figures["elbo"][role] for role in ("base", "scaffold"))
    assert figures["labelled_in_training"] == 0 and trained[0].evaluate(X, Y)["labelled_in_training"] > 0


def test_results_do_not_depend_on_the_batch_or_disturb_the_callers_random_numbers(trained):
    state = torch.get_rng_state()
    evae.EVAE(**SMALL).fit(X, Y).sample(2)
    np.testing.assert_allclose(trained[0].transform(X[:1]), trained[0].transform(X)[:1], atol=1e-4)
    assert torch.equal(state, torch.get_rng_state())


def test_the_three_intensity_conventions_give_the_same_model():
    forms = {255: X, 1: X / 255, 65535: X.astype(np.uint16) * 257}
    models = {white: evae.EVAE(**SMALL).fit(x, Y[:, None]) for white, x in forms.items()}
    for white, model in models.items():
        assert same_weights(model, models[255])
        np.testing.assert_allclose(model.sample(2) / white, models[255].sample(2) / 255, atol=1e-5)
        for x in (*forms.values(), X.astype(np.float32)):
            np.testing.assert_array_equal(model.predict_proba(x), models[255].predict_proba(X))


def test_measured_units_are_kept_and_other_units_refused():
    hounsfield = X.astype(np.int16) * 8 - 1000
    model = evae.EVAE(**SMALL).fit(hounsfield, Y)
    assert -1000 <= model.sample(4).min() < -500
    with pytest.raises(evae.EvaeError, match="same units"):
        model.predict(X)
    with pytest.raises(evae.EvaeError, match="same units"):
        evae.EVAE(**SMALL).fit(X, Y).predict(X.astype(np.uint16) * 16)


@pytest.mark.parametrize("shape", [(8, 8, 1), (3, 12, 12), (256, 100), (1, 6, 8, 8), (40, 40, 40), (2, 3)])
def test_generated_images_have_the_inputs_shape(shape):
    x = np.random.default_rng(0).random((6, *shape))
    model = evae.EVAE(steps=1, batch_size=2, width=0.1).fit(x, [0, 1, 0, 1, -1, -1])
    assert model.sample(2).shape == model.reconstruct(x[:2]).shape == (2, *shape)


def test_networks_can_see_256_pixels():
    x = np.random.default_rng(0).random((4, 256, 200))
    assert evae.EVAE(steps=1, batch_size=2, width=0.25, size=256).fit(x, [0, 1, 0, 1]).module_.recipe.data.shape == (
        1,
        256,
        200,
    )


@pytest.mark.parametrize("blank", [-1, None, float("nan"), ""])
@pytest.mark.parametrize("dtype", [object, None])
def test_classes_may_be_text(blank, dtype):
    model = evae.EVAE(**SMALL).fit(X, np.array(["cat", "dog", blank] * 10, dtype))
    assert model.classes_.tolist() == ["cat", "dog"] and model.summary_["labelled"] == 20
    assert model.sample(1, "dog").shape == (1, 12, 12)


def test_hidden_labels_never_reach_training():
    kept = splits.keep_labels(from_arrays(X, Y), 6, seed=0).labels
    assert same_weights(evae.EVAE(keep_labels=6, **SMALL).fit(X, Y), evae.EVAE(**SMALL).fit(X, kept))


def test_without_labels_it_generates_and_says_that_it_cannot_classify():
    model = evae.EVAE(**SMALL).fit(X)
    assert model.transform(X).shape == (30, 16)
    for call in (lambda: model.predict(X), lambda: model.sample(1, label=0)):
        with pytest.raises(evae.EvaeError, match="without labels"):
            call()


def test_networks_of_ones_own(tmp_path):
    def networks():
        return {"encoder": nn.Sequential(nn.Flatten(), nn.Linear(144, 9), nn.Tanh()), "decoder": nn.Linear(3, 144)}

    own = networks()
    before = own["decoder"].weight.clone()
    model = evae.EVAE(latent_dim=3, **SMALL, **own).fit(X, Y, out=tmp_path)
    assert torch.equal(own["decoder"].weight, before)
    assert not torch.equal(model.module_.base.decoder.weight.cpu(), before)
    np.testing.assert_array_equal(evae.load(tmp_path, **networks()).sample(2), model.sample(2))
    with pytest.raises(evae.EvaeError, match=r"holds no code\. Pass evae\.load the networks"):
        evae.load(tmp_path)
    with pytest.raises(evae.EvaeError, match="decoder must"):
        evae.EVAE(latent_dim=4, **SMALL, **own).fit(X)


@pytest.mark.parametrize(
    ("options", "x", "y", "message"),
    [
        ({}, X.reshape(30, -1), Y, "not a set of images"),
        ({}, np.where(X == 255, np.nan, X), Y, "NaN"),
        ({}, X[:0], Y[:0], "no images"),
        ({}, X * 0, Y, "nothing to learn"),
        ({}, X[[0, 0, 0]], Y[:3], "identical"),
        ({}, [X[0], X[1, :5]], Y[:2], "differ in shape"),
        ({}, X, Y * 0, "only one class"),
        ({}, X, Y[:5], "5 labels"),
        ({}, X, Y / 7, "EVAERegressor"),
        ({}, X, 2 * np.eye(3)[Y], "Rows of findings"),
        ({"alpha": -1}, X, Y, "not negative"),
        ({"alpha": float("nan")}, X, Y, "finite"),
        ({"alpha": "big"}, X, Y, "'align'"),
        ({"kernel": "rbf"}, X, Y, "scaled, paper"),
        ({"minutes": 1}, X, Y, "not both"),
        ({"latent_dim": 2.5}, X, Y, "whole number"),
        ({"keep_labels": 31}, X, Y, "only 30"),
        ({"keep_labels": 2}, X, Y, "one for each class"),
        ({"device": "tpu"}, X, Y, "no device"),
    ],
)
def test_bad_input_gets_a_clear_error(options, x, y, message):
    with pytest.raises(evae.EvaeError, match=message):
        evae.EVAE(**SMALL | options).fit(x, y)


@pytest.mark.parametrize("x", [X[0], X[:, :10], np.stack([X] * 3, -1)])
def test_prediction_refuses_another_shape(trained, x):
    with pytest.raises(evae.EvaeError, match="shape"):
        trained[0].predict(x)


@pytest.mark.parametrize("kind", [evae.EVAE, evae.EVAERegressor, evae.Baseline, evae.Dataset, evae.LabelledKFold])
def test_every_public_method_has_a_signature_for_help_to_show(kind):
    methods = {name: each for name, each in inspect.getmembers(kind, inspect.isfunction) if not name.startswith("_")}
    assert methods and all(str(inspect.signature(each)).startswith("(") for each in methods.values())
