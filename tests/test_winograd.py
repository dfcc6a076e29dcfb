"""Winograd's convolutions, against PyTorch's."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from evae.nets import winograd
from evae.nets.layers import CONV, Conv2d
from evae.training.precision import fast_arithmetic

CPU = torch.device("cpu")


@pytest.fixture
def calls(monkeypatch):
    """The shapes that were convolved by Winograd, on a processor without bfloat16."""
    found, convolve = [], winograd.convolve
    monkeypatch.setattr("evae.training.precision.has_bfloat16", lambda device: False)
    monkeypatch.setattr(winograd, "convolve", lambda x, weight: found.append(x.shape) or convolve(x, weight))
    return found


@given(st.lists(st.integers(1, 19), min_size=2, max_size=3), *[st.integers(1, 5)] * 3, st.integers(0, 2))
def test_results_and_gradients_are_pytorchs(space, count, inputs, outputs, frozen):
    torch.manual_seed(0)
    layer, x = CONV[len(space)](inputs, outputs, 3, padding=1, bias=False), torch.randn(5 * count, inputs, *space)
    wanted = [each.requires_grad_(number != frozen) for number, each in enumerate((x, layer.weight))]
    wanted, gradient = [each for each in wanted if each.requires_grad], torch.randn(len(x), outputs, *space)
    results = ((y, *torch.autograd.grad(y, wanted, gradient)) for y in (winograd.convolve(x, layer.weight), layer(x)))
    for found, expected in zip(*results, strict=True):
        assert found.shape == expected.shape
        assert (found - expected).norm() < (2e-4 if len(space) == 2 else 3e-3) * expected.norm()


@pytest.mark.parametrize(
    ("options", "used"),
    [
        ({}, True),
        ({"stride": 2}, False),
        ({"padding": 0}, False),
        ({"dilation": 2}, False),
        ({"padding_mode": "reflect"}, False),
        ({"kernel_size": 1}, False),
        ({"out_channels": 4}, False),
    ],
)
def test_only_wide_plain_layers_use_it_and_only_in_fast_arithmetic(options, used, calls):
    layer = Conv2d(**{"in_channels": 32, "out_channels": 32, "kernel_size": 3, "padding": 1} | options)
    x = torch.randn(32, 32, 6, 7)
    with fast_arithmetic(CPU):
        found = layer(x).relu_()
    torch.testing.assert_close(found, layer(x).relu(), atol=1e-3, rtol=0)
    assert len(calls) == used
