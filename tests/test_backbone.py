"""`backbone`, on a tiny model with random weights in a local folder."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import bars, noise, save_image, tiny_model
from PIL import Image

import evae
from evae.data import storage
from evae.nets.backbone import Backbone
from evae.nets.transform import Transform

X, Y = bars(90)
FEW = np.where(np.arange(90) < 45, Y, -1)


@pytest.fixture
def passes(monkeypatch):
    seen, forward = [], Backbone.forward
    monkeypatch.setattr(
        Backbone, "forward", lambda self, x: (seen.append(len(x) * (x.shape[-1] == 12)), forward(self, x))[1]
    )
    return seen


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
    [({"method": "s3c"}, (8, 8), "pixels"), ({"preset": "paper"}, (8, 8), "Table 1")],
)
def test_what_takes_no_backbone_says_so(tmp_path, options, shape, message):
    with pytest.raises(evae.EvaeError, match=message):
        evae.Baseline(steps=1, backbone=tiny_model(tmp_path), **options).fit(*bars(9, shape))


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(evae.EvaeError, match="Cannot load the backbone"):
        evae.EVAE(steps=1, backbone=str(tmp_path)).fit(X, Y)


def test_size_is_the_decoders_and_never_shrinks_what_the_backbone_sees(tmp_path, run_cli):
    for number, (image, label) in enumerate(zip(*bars(6, (40, 40)), strict=True)):
        save_image(tmp_path / f"scans/{label}/{number}.png", image)
    options = {"backbone": tiny_model(tmp_path / "net"), "size": 8, "steps": 1}
    run_cli("fit", "scans", "--out", "run", *(f"--{name}={value}" for name, value in options.items()))
    for model in (evae.load("run"), evae.EVAE(**options).fit(evae.read("scans", size=8))):
        assert (model.model_.preprocessing.input_shape, model.module_.recipe.data.shape) == ((40, 40, 1), (1, 8, 8))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Bit", {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}),
        ("Bit", {"size": {"height": 24, "width": 24}, "do_center_crop": False, "do_normalize": False}),
        ("ViT", {"size": {"height": 32, "width": 32}, "do_rescale": False}),
        ("ConvNext", {"size": {"shortest_edge": 28}}),
        ("MobileViT", {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}),
    ],
)
def test_a_models_own_preprocessing_is_honoured(kind, settings):
    import transformers

    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    pixels = np.array(Image.fromarray(noise((4, 5, 3))).resize((60, 48), Image.Resampling.BICUBIC))
    expected = torch.from_numpy(processor(Image.fromarray(pixels), return_tensors="np").pixel_values).float()
    found = Transform.of(processor.to_dict())(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)
    torch.testing.assert_close(found, expected, rtol=0, atol=0.01 * float(expected.max() - expected.min()))


@pytest.mark.parametrize("kind", ["CLIP", "Siglip", "ViTMAE"])
def test_the_image_half_of_a_model_runs_and_one_with_random_features_is_refused(tmp_path, kind):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = sizes | {"image_size": 16, "patch_size": 4}
    settings = vision if kind == "ViTMAE" else {"vision_config": vision, "text_config": sizes}
    getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**settings)).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"size": 16}')
    if kind == "ViTMAE":
        with pytest.raises(evae.EvaeError, match="random"):
            Backbone(tmp_path)
    else:
        assert Backbone(tmp_path)(torch.rand(2, 1, 9, 9)).shape == (2, 7 * 16)


def test_a_hub_model_is_pinned_and_known_by_its_files_whatever_the_order_of_its_tensors(tmp_path, monkeypatch):
    folder, asked = tiny_model(tmp_path / "0123abc"), []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **how: asked.append(how["revision"]) or folder
    )
    evae.EVAE(backbone="lab/net", steps=1, width=0.1).fit(X, FEW, out=tmp_path / "run", report=False)
    listed = torch.nn.Module.state_dict
    monkeypatch.setattr("transformers.Dinov2Model.state_dict", lambda *a, **k: dict(reversed(listed(*a, **k).items())))
    assert len(evae.load(tmp_path / "run").predict(bars(3, seed=5)[0])) == 3
    assert asked[0] is None and {*asked[1:]} == {"0123abc"}
    monkeypatch.chdir(Path(__file__).parent / "released/4-backbone")
    stored = np.load("expected.npz")
    np.testing.assert_allclose(evae.load(".").predict_proba(stored["images"]), stored["probabilities"], atol=0.03)


def test_a_damaged_or_unusable_cache_of_features_is_no_obstacle(tmp_path, monkeypatch):
    model = evae.EVAE(backbone=tiny_model(tmp_path / "net"), steps=1, width=0.1).fit(X, FEW)
    expected = model.predict_proba(X)
    (path,) = storage.cache_folder("features").iterdir()
    path.write_bytes(path.read_bytes()[:5000])
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-3)
    monkeypatch.setenv("EVAE_CACHE", str(path))
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-3)
