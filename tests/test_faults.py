"""Kills, full disks, read-only folders, exhausted memory and damaged files."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import bars, contents, same_weights

import evae
from evae.methods.vae import SingleVAE

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")
FIT = [
    "fit",
    "digits",
    "--keep-labels",
    "50",
    "--steps",
    "30",
    "--batch-size",
    "8",
    "--width",
    "0.1",
    "--device",
    "cpu",
]


def command(prelude, *arguments):
    code = f"import os, torch, evae.cli; torch.set_num_threads(1)\n{prelude}\nevae.cli.main()"
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


@on_linux
@pytest.mark.slow
def test_kills_in_the_middle_of_saves_change_nothing(run_cli):
    run_cli(*FIT, "--out", "unbroken")
    for number, renames in enumerate([10, 27]):
        prelude = (
            "calls, rename = iter(range(999)), os.replace\n"
            f"os.replace = lambda *paths: os.kill(os.getpid(), 9) if next(calls) == {renames} else rename(*paths)"
        )
        assert command(prelude, *FIT, "--out", "run", *["--resume"][:number]).returncode == -9
        assert not evae.load("run").summary_["finished"] and list(Path("run").glob("*.unfinished"))
    run_cli(*FIT, "--out", "run", "--resume")
    assert same_weights(evae.load("run"), evae.load("unbroken"))
    assert len(contents(Path("run"))) == len(contents(Path("unbroken")))


@on_linux
def test_a_disk_without_room_leaves_the_earlier_run(trained, tmp_path):
    run = shutil.copytree(trained[1], tmp_path / "run")
    before, no_room = contents(run), "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))"
    result = command(no_room, *FIT, "--out", run, "--overwrite")
    assert result.returncode == 2 and "Traceback" not in result.stderr and str(run) in result.stderr.splitlines()[-1]
    assert contents(run) == before


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES])
@pytest.mark.parametrize(
    "arguments", ["predict RUN x.npy --out kept.csv --overwrite", "report RUN", "fit x.npy --overwrite --out RUN"]
)
def test_a_write_that_fails_is_named_and_loses_nothing(trained, run_cli, tmp_path, monkeypatch, code, arguments):
    def refuse(descriptor):
        raise OSError(code, os.strerror(code))

    run = shutil.copytree(trained[1], tmp_path / "run")
    np.save("x.npy", bars(9)[0])
    (tmp_path / "kept.csv").write_text("earlier")
    before = contents(run)
    monkeypatch.setattr("os.fsync", refuse)
    error = run_cli(*arguments.replace("RUN", "run").split(), fails=True)
    assert os.strerror(code) in error and ("kept.csv" in error or "run/" in error)
    assert contents(run) == before and (tmp_path / "kept.csv").read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"run", "x.npy", "kept.csv"}


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory."), RuntimeError("MPS backend out of memory (MPS allocated")]
)
def test_running_out_of_device_memory_names_the_remedy(monkeypatch, error):
    def forward(*arguments):
        raise error

    monkeypatch.setattr(SingleVAE, "forward", forward)
    with pytest.raises(evae.EvaeError, match="Lower --batch-size"):
        evae.Baseline("vae", steps=1, width=0.1).fit(bars(9)[0])


@pytest.mark.parametrize("change", [{"width": 10**4}, {"latent_dim": 10**5}, {"classifier_widths": [10**5] * 3}])
def test_a_description_that_claims_huge_networks_is_refused_before_allocation(tmp_path, change):
    run = shutil.copytree(Path(__file__).parent / "released/1-grey", tmp_path / "run")
    manifest = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(manifest | {"recipe": manifest["recipe"] | change}))
    with pytest.raises(evae.EvaeError, match="far larger networks"):
        evae.load(run)


@on_linux
def test_damaged_files_give_only_clean_errors(tmp_path):
    run = Path(__file__).parent / "released/2-default"
    printed = subprocess.check_output([sys.executable, Path(__file__).with_name("fuzzing.py"), tmp_path, run, "150"])
    outcomes = json.loads(printed)
    assert all(outcomes[f"{kind} refused"] > 30 for kind in ("idx", "idx.gz", "cifar", "run", "recipe"))
