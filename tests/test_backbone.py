"""`backbone`, on a tiny model with random weights in a local folder."""

import json
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import bars

import evae
from evae.nets.backbone import Backbone

X, Y = bars(90)
FEW = np.where(np.arange(90) < 45, Y, -1)


def tiny_model(folder, seed=0):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 8}
    Dinov2Model(Dinov2Config(**sizes, initializer_range=0.1)).save_pretrained(folder)
    processor = {"crop_size": {"height": 16, "width": 16}, "image_mean": [0.5] * 3, "image_std": [0.2] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return str(folder)


@pytest.fixture
def passes(monkeypatch):
    seen, forward = [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda self, x: (seen.append(len(x)), forward(self, x))[1])
    return seen


def test_every_command_works_on_features(tmp_path, run_cli):
    np.savez("bars.npz", images=X, labels=FEW)
    run_cli(
        "fit", "bars.npz", "--backbone", tiny_model(tmp_path / "net"), "--out", "run", "--steps", 150, "--width", 0.3
    )
    model, (x, y) = evae.load("run"), bars(30, seed=1)
    assert model.score(x, y) > 0.85
    assert np.mean((model.reconstruct(X) - X) ** 2) < 0.7 * X.var(0).mean() and model.sample(2, 1).shape == (2, 12, 12)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(x), model.predict_proba(x))
    for command in ("predict", "embed", "outliers", "suggest"):
        run_cli(command, "run", "bars.npz", "--out", f"{command}.csv")
    run_cli("evaluate", "run", "bars.npz")
    run_cli("interpolate", "run", "bars.npz", "--start", 0, "--end", 1, "--out", "i.png")
    run_cli("export", "run", "--out", "m.onnx")
    probabilities = onnxruntime.InferenceSession("m.onnx").run(None, {"images": x.astype(np.float32)})[0]
    np.testing.assert_allclose(probabilities, model.predict_proba(x), atol=0.03)  # Cached features may be bfloat16's.


def test_features_are_computed_once_for_each_image_and_each_model(tmp_path, passes):
    options = {"steps": 2, "batch_size": 8, "width": 0.1}
    first = evae.EVAE(backbone=tiny_model(tmp_path / "net"), **options).fit(X, FEW, out=tmp_path / "run", report=False)
    evae.Baseline("supervised", backbone=str(tmp_path / "net"), **options).fit(X[::-1], Y[::-1])
    first.predict(np.concatenate([X[:5], bars(3, seed=1)[0]]))
    assert sum(passes) == 93
    evae.EVAE(backbone=tiny_model(tmp_path / "net", seed=1), **options).fit(X, FEW)
    assert sum(passes) == 183
    with pytest.raises(evae.EvaeError, match="has changed"):
        evae.load(tmp_path / "run").predict(bars(3, seed=2)[0])


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [({}, (8, 8, 8), "volumes"), ({"method": "s3c"}, (8, 8), "pixels"), ({"preset": "paper"}, (8, 8), "Table 1")],
)
def test_what_takes_no_backbone_says_so(tmp_path, options, shape, message):
    with pytest.raises(evae.EvaeError, match=message):
        evae.Baseline(steps=1, backbone=tiny_model(tmp_path), **options).fit(*bars(9, shape))


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(evae.EvaeError, match="Cannot load the backbone"):
        evae.EVAE(steps=1, backbone=str(tmp_path)).fit(X, Y)
