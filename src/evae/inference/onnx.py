"""The classifier and the encoder as one ONNX file, with the preprocessing inside."""

import copy
import json
import logging
import warnings
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from evae import __version__
from evae.data import axes
from evae.errors import EvaeError
from evae.inference.model import Model


class _Deployed(nn.Module):
    """From images as the user has them, in float32."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        prep = model.preprocessing
        self.prep = replace(prep, binarise="fixed") if prep.binarise else prep
        self.learner, self.classifies, self.mask = copy.deepcopy(model.learner), bool(model.classes), prep.mask
        self.backbones = nn.ModuleList(each.load() for each in model.backbones)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        prep = self.prep
        x = prep.clipped(images[:, None] if prep.channel_axis is None else images.movedim(prep.channel_axis, 1))
        if self.backbones:
            x = prep.scaled(x.clone())
            x = torch.cat([backbone(x) for backbone in self.backbones], 1)
        else:
            for axis, new in enumerate(prep.shape[1:], start=2):
                if (old := prep.input_shape[axis - 2]) != new:
                    x = (x.movedim(axis, -1) @ torch.from_numpy(axes.resampling(old, new))).movedim(-1, axis)
            x = prep.masked(prep.scaled(x.clone()), self.mask)
        embedding = self.learner.method.embed(x)
        return (self.learner.probabilities(x), embedding) if self.classifies else (embedding,)


def as_onnx(model: Model, mark: str) -> bytes:
    if not find_spec("onnxscript"):
        raise EvaeError("Exporting needs onnxscript. Install it with: pip install onnxscript")
    if model.method.swaps_weights:
        raise EvaeError(f"The method {model.config.method} cannot be exported.")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        try:
            program = torch.onnx.export(
                _Deployed(model).cpu().eval(),
                (torch.zeros(2, *model.preprocessing.given_shape),),
                input_names=["images"],
                output_names=[_answers(model), "embedding"][not model.classes :],
                dynamic_shapes=[{0: torch.export.Dim("batch")}],
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise EvaeError(f"PyTorch cannot write these networks as ONNX: {cause}") from error
    assert program is not None
    proto = program.model_proto
    for part in (*proto.graph.node, *proto.graph.input, *proto.graph.output, *proto.graph.value_info, proto.graph):
        part.ClearField("metadata_props")  # The exporter's notes hold stack traces, with paths of this machine.
    proto.metadata_props.add(key="evae", value=json.dumps(_description(model)))
    proto.doc_string = mark
    return bytes(proto.SerializeToString())


def _answers(model: Model) -> str:
    return "value" if model.task.labels.task == "regression" else "probabilities"


def _description(model: Model) -> dict[str, Any]:
    prep = model.preprocessing
    return {
        "version": __version__,
        "classes": model.classes,
        "task": model.task.labels.task,
        **(model.task.rule(model.operating) if model.classes else {}),
        "input": {"name": "images", "dtype": "float32", "shape": ["batch", *prep.given_shape]},
        "before_the_graph": {
            "units": f"Those of the training images, which ranged from {prep.low:g} to {prep.high:g}.",
            "resize_files_to": list(prep.input_shape[:-1]),
            "keep_proportions_and_pad_with_the_borders_median": prep.reading.letterbox,
            "standardise_each_voxel_within_its_run": bool(prep.reading.standardise),
        },
        "inside_the_graph": {
            "resize_to": list(prep.shape[1:]),
            "scale_to_0_1_from": [prep.low, prep.high],
            "mask": prep.mask is not None,
            "binarise": prep.binarise is not None,
            "backbone": ",".join(each.name for each in model.backbones) or None,
        },
    }
