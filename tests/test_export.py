import json

import numpy as np
import onnxruntime
import pytest
from helpers import bars

import evae


def outputs(path, images):
    session = onnxruntime.InferenceSession(path)
    values = session.run(None, {"images": images.astype(np.float32)})
    return dict(zip((each.name for each in session.get_outputs()), values, strict=True)), session


def test_onnx_gives_what_predict_proba_gives_for_any_batch(trained, run_cli, tmp_path):
    run_cli("export", trained[1], "--out", "model.onnx")
    for count in (1, 37):
        x = bars(count, seed=1)[0]
        found, session = outputs(tmp_path / "model.onnx", x)
        np.testing.assert_allclose(found["probabilities"], trained[0].predict_proba(x), atol=1e-5)
        np.testing.assert_allclose(found["embedding"], trained[0].transform(x), atol=1e-4)
    described = json.loads(session.get_modelmeta().custom_metadata_map["evae"])
    assert described["classes"] == [0, 1, 2] and described["input"]["shape"] == ["batch", 12, 12]
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    assert b".py" not in (tmp_path / "model.onnx").read_bytes()
    assert ".onnx" in run_cli("export", trained[1], "--out", "model.pt", fails=True)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((21, 30, 3), {"size": 17, "flip": True, "backbone": None}),
        ((9, 10, 11), {"method": "supervised"}),
        ((12, 12), {"registered": True}),
        ((12, 12), {"keep_labels": 0, "binarise": "dynamic"}),
    ],
)
def test_the_preprocessing_is_inside(shape, options, tmp_path):
    x, y = bars(60, shape)
    x = x.astype(np.int16) * 5 - 300
    model = evae.Baseline(**{"method": "evae"} | options, steps=10, batch_size=8, width=0.1).fit(x, y)
    model.export(tmp_path / "model.onnx")
    found = outputs(tmp_path / "model.onnx", x[:5])[0]
    np.testing.assert_allclose(found.pop("embedding"), model.transform(x[:5]), atol=2e-3)
    assert list(found) == ["probabilities"][: len(model.classes_)]
    for probabilities in found.values():
        np.testing.assert_allclose(probabilities, model.predict_proba(x[:5]), atol=1e-4)
