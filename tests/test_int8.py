"""Linear layers in 8-bit integers, against the same layers in float32."""

import os
import pickle
import subprocess
import sys
from collections import OrderedDict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from evae.nets import int8
from evae.nets.views import Pretrained

CPU = torch.device("cpu")


def error(found, expected):
    """Of the worst token, as a share of its length."""
    return float(((found - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


@given(st.integers(8, 100), st.integers(16, 50), st.lists(st.integers(1, 4), min_size=1, max_size=3), st.booleans())
def test_each_token_is_close_however_large_the_others_are(half, width, tokens, two):
    torch.manual_seed(0)
    layers = [nn.Linear(2 * half, 2 * width), nn.GELU(), nn.Linear(2 * width, width)][: 1 + 2 * two]
    network = nn.Sequential(*layers).requires_grad_(False)
    x = torch.randn(*tokens, 2 * half) * 10 ** torch.empty(*tokens, 1).uniform_(0, 4)
    assert error(int8.Int8Layers(*layers[::2])(x), network(x)) < 0.04


@pytest.mark.parametrize("value", [1.0, -1.0, 0.0])
def test_the_largest_products_do_not_overflow(value):
    layer = nn.Linear(64, 16).requires_grad_(False)
    layer.weight.copy_(torch.linspace(-1, 1, 16)[:, None])
    x = torch.full((3, 64), value)
    assert error(int8.Int8Layers(layer)(x), layer(x)) < 0.02


@pytest.mark.parametrize("number", [0, 1])
def test_the_default_networks_run_in_int8_and_others_as_they_are(tiny_pair, number):
    own, x = Pretrained.named(tiny_pair.split(",")[number]), torch.rand(3, 3, 32, 32)
    default = Pretrained(own.source, own.fingerprint, side=32)
    assert own.on(CPU, torch.float32) is own.backbone
    assert not any(isinstance(each, nn.Linear) for each in default.on(CPU, torch.float32).modules())
    assert 0 < error(default.on(CPU, torch.float32)(x), default.backbone(x)) < 0.05
    assert pickle.loads(pickle.dumps(default)) == default


@pytest.mark.parametrize("activation", [nn.GELU(), nn.SiLU()])
def test_an_activation_is_applied_once_whatever_its_name(activation):
    torch.manual_seed(0)
    network = nn.Sequential(OrderedDict(fc1=nn.Linear(32, 64), any=activation, fc2=nn.Linear(64, 16)))
    x = torch.randn(9, 32)
    expected = network.requires_grad_(False)(x)
    assert error(int8.converted(network)(x), expected) < 0.04


def test_telemetry_is_off_before_the_runtime_loads():
    program = """
import os, sys
from evae.nets import int8
def check(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
assert "onnxruntime" not in sys.modules
sys.addaudithook(check)
int8._runtime()
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "1\n"
