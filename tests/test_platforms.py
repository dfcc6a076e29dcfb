"""Other systems, devices and settings, as far as they can be played here."""

import os
import platform
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import bars, image_folder

import evae
from evae.data import images, storage
from evae.data.io import stacking
from evae.nets.layers import ChannelsLast
from evae.training import device, processes


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_console_that_lacks_a_letter(tmp_path, encoding):
    image_folder(tmp_path, ["肺炎/1.png", "α/2.png"])
    command, settings = [sys.executable, "-m", "evae", "check", "."], os.environ | {"PYTHONIOENCODING": encoding}
    assert rb"\u80ba\u708e" in subprocess.check_output(command, cwd=tmp_path, env=settings)


def test_a_users_float32_precision_is_no_obstacle_and_is_left_as_it_was(monkeypatch):
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    before = torch.backends.cudnn.conv.fp32_precision
    with device._exact_convolutions():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before
    assert evae.EVAE(steps=1, width=0.1).fit(*bars(9)).summary_["finished"]


def test_mps_gets_neither_channels_last_nor_a_copy_that_does_not_wait():
    tensor = Mock(device=torch.device("mps"))
    assert ChannelsLast()(tensor) is tensor.contiguous.return_value
    images.moved(tensor, torch.device("mps"))
    tensor.to.assert_called_once_with(torch.device("mps"), non_blocking=False)


@pytest.mark.parametrize(("present", "backend"), [(True, "nccl"), (False, "gloo")])
def test_nccl_is_chosen_only_where_it_exists(monkeypatch, present, backend):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: present)
    assert processes.backend_for(torch.device("cuda")) == backend


@pytest.fixture
def cached(tmp_path, monkeypatch):
    monkeypatch.setattr(stacking, "_CACHED_FROM_FILES", 0)
    folder = image_folder(tmp_path / "scans", ["a/1.png", "b/2.png"])
    return folder, np.array(evae.read(folder).images)


@pytest.mark.parametrize("kept", [np.s_[:0], np.s_[:5], np.s_[:100], np.s_[:-1], np.s_[64:]])
def test_a_truncated_cache_is_made_again(cached, kept):
    (path,) = storage.cache_folder("decoded").iterdir()
    path.write_bytes(path.read_bytes()[kept])
    np.testing.assert_array_equal(evae.read(cached[0]).images, cached[1])


def test_a_cache_that_cannot_be_written_to_is_done_without(cached, monkeypatch):
    monkeypatch.setenv("EVAE_CACHE", str(cached[0] / "a/1.png"))
    monkeypatch.setattr(storage, "IN_MEMORY_BYTES", 0)
    np.testing.assert_array_equal(evae.read(cached[0]).take([1, 0]).images, cached[1][::-1])


def test_a_cache_file_that_windows_would_keep_is_no_obstacle(cached, monkeypatch):
    monkeypatch.setattr(Path, "unlink", Mock(side_effect=PermissionError))
    assert len(evae.read(image_folder(cached[0], ["c/3.png"]))) == 3


@pytest.mark.parametrize("variable", ["ATEN_CPU_CAPABILITY=avx2", "ONEDNN_MAX_CPU_ISA=AVX2"])
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86")
def test_a_processor_that_is_held_to_avx2_computes_in_float32(variable):
    code = "import torch; from evae.training.precision import lowest_dtype; print(lowest_dtype(torch.device('cpu')))"
    found = subprocess.check_output([sys.executable, "-c", code], env=os.environ | dict([variable.split("=")]))
    assert found.strip() == b"torch.float32"
