"""A frozen network's linear layers in 8-bit integers, through ONNX Runtime: twice as fast as float32 with AVX2.

Weights have a scale for each output and activations one for each token (Dettmers et al., 2022). So nothing is
calibrated, and an image's features do not depend on its batch. PyTorch's public int8 kernels have one scale for all
tokens, which doubles the error.
"""

import functools
import itertools
import os
from typing import Any

import numpy as np
import torch
from onnx import numpy_helper, parser
from torch import Tensor, nn

_GELU_LEAST = -0.17
_ZEROS = 128, 24  # The integers that stand for 0: of any input, and of a GELU's output, which is mostly positive.
_MLPS = (("fc1", "fc2"), ("pwconv1", "pwconv2"))  # In DINOv2, and in ConvNeXt.
_GRAPH = """
<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
layers (float[tokens, inputs] x0) => (float[tokens, outputs] y) {{ {} }}
"""
_LINEAR = """
high{n} = ReduceMax(x{n}, axis)
above{n} = Div(high{n}, steps_above{n})
below{n} = Div(low{n}, steps_below{n})
step{n} = Max(above{n}, below{n}, tiny)
steps{n} = Squeeze(step{n}, axis)
rows{n} = Shape(steps{n})
zeros{n} = Expand(zero{n}, rows{n})
integers{n} = QuantizeLinear<axis = 0>(x{n}, steps{n}, zeros{n})
product{n} = com.microsoft.MatMulIntegerToFloat(integers{n}, weight{n}, one, scale{n}, zero{n})
unbiased{n} = Mul(product{n}, step{n})
"""
_FIRST = "low0 = ReduceMin(x0, axis)" + _LINEAR.format(n=0)
_ONE_LAYER = _FIRST + "y = Add(unbiased0, bias0)"
_TWO_LAYERS = (
    _FIRST + "x1 = com.microsoft.FastGelu(unbiased0, bias0)" + _LINEAR.format(n=1) + "y = Add(unbiased1, bias1)"
)


class Int8Layers(nn.Module):
    """One linear layer, or two with a GELU between them. It runs in the caller's thread, and takes no gradient."""

    def __init__(self, *layers: nn.Linear) -> None:
        super().__init__()
        values: dict[str, Any] = {"axis": np.array([1]), "one": np.float32(1), "tiny": np.float32(1e-20)}
        for n, layer in enumerate(layers):
            (weight, scale), zero = quantised(layer.weight), _ZEROS[n]
            own = {"weight": weight.T, "scale": scale, "bias": layer.bias.data, "zero": np.uint8(zero)}
            own |= {"steps_above": np.float32(255 - zero), "steps_below": np.float32(-zero)}
            own |= {"low": np.float32(_GELU_LEAST)} if n else {}
            values |= {f"{name}{n}": value for name, value in own.items()}
        model = parser.parse_model(_GRAPH.format(_TWO_LAYERS if layers[1:] else _ONE_LAYER))
        model.graph.initializer.extend(numpy_helper.from_array(np.asarray(each), name) for name, each in values.items())
        runtime, options = _runtime()
        self.session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def forward(self, x: Tensor) -> Tensor:
        (y,) = self.session.run(None, {"x0": x.flatten(0, -2).contiguous().numpy()})
        return torch.from_numpy(y).view(*x.shape[:-1], -1)


def quantised(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Integers, and each row's scale.

    AVX2 adds the products of neighbouring weights in 16 bits, which overflow unless each such pair sums to 128 or less.
    """
    scale = torch.maximum(weight.abs().amax(1), (weight[:, ::2] + weight[:, 1::2]).abs().amax(1)).clamp(min=1e-20) / 127
    return (weight / scale[:, None]).round().to(torch.int8), scale


def converted[Network: nn.Module](network: Network) -> Network:
    """In place."""
    for module in [*network.modules()]:
        # By its kind, since transformers renames it between releases, and it would then be applied twice.
        gelus = [name for name, child in module.named_children() if type(child).__name__.startswith("GELU")]
        for (first, second), activation in itertools.product(_MLPS, gelus):
            if hasattr(module, first):
                setattr(module, first, Int8Layers(getattr(module, first), getattr(module, second)))
                setattr(module, activation, nn.Identity())
                setattr(module, second, nn.Identity())
        for name, child in module.named_children():
            if isinstance(child, nn.Linear):
                setattr(module, name, Int8Layers(child))
    return network


@functools.cache
def _runtime() -> tuple[Any, Any]:
    """ONNX Runtime with its telemetry off, and options under which all sessions share one arena and start no thread."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read at the import.
    import onnxruntime as runtime

    runtime.disable_telemetry_events()  # The caller may have imported it before.
    memory = runtime.OrtMemoryInfo("Cpu", runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, runtime.OrtMemType.DEFAULT)
    runtime.create_and_register_allocator(memory, runtime.OrtArenaCfg({}))
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.use_env_allocators", "1")
    return runtime, options
