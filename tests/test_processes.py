"""Several processes on loopback."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import bars, read_csv, slow, trainer_for

import evae
from evae.training import device as devices
from evae.training.batches import Batches
from evae.training.processes import ProcessGroup

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")
FIT = ["fit", "digits", "--keep-labels", "50", "--batch-size", "24", "--width", "0.25", "--out", "run"]


def children(pid):
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


@pytest.mark.slow
def test_every_method_ends_with_the_same_state_in_both_processes(tmp_path):
    shared = os.environ | {"WORLD_SIZE": "2", "EVAE_RENDEZVOUS": (tmp_path / "meet").as_uri()}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, Path(__file__).with_name("ranks.py"), tmp_path]
    ranks = [subprocess.Popen(command, env=shared | {"RANK": rank}) for rank in "01"]
    assert [rank.wait(300) for rank in ranks] == [0, 0]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first["alternating"]["accuracy"] > 0.85 and first["saas"]["method.p"].std(1).max() > 0
    assert (tmp_path / "run0/run.json").exists() and not (tmp_path / "run1").exists()
    for rank in "01":
        assert "already holds a run" in (tmp_path / f"taken{rank}.txt").read_text()
        assert "cannot be shared by 2" in (tmp_path / f"small{rank}.txt").read_text()


def test_the_processes_share_out_the_batch_of_one():
    trainer = trainer_for(*bars(30), method="fixmatch", batch_size=11)
    whole = trainer.batches.draw(5)
    parts = [Batches(trainer.data, 0, trainer.stages[0], rank, 3).draw(5) for rank in range(3)]
    assert sorted(torch.cat([part.slots for part in parts]).tolist()) == sorted(whole.slots.tolist())
    assert sum(len(part.labels) for part in parts) == len(whole.labels)


@pytest.mark.parametrize("how", ["kill", slow("interrupt")])
def test_a_stopped_job_ends_and_is_resumed_by_another_number_of_processes(run_cli, tmp_path, how):
    command = [sys.executable, "-m", "evae", *FIT, "--steps", "60", "--devices", "2", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        next(line for line in job.stderr if "20%" in line)
        os.kill(*((children(job.pid)[-1], signal.SIGKILL) if how == "kill" else (job.pid, signal.SIGINT)))
        rest = job.stderr.read()
    assert job.returncode == {"kill": 2, "interrupt": 130}[how] and "--resume" in rest and "Traceback" not in rest
    assert not evae.load("run").summary_["finished"]
    assert json.loads(run_cli(*FIT, "--resume", "--json"))["steps"] == 60


def test_what_cannot_be_shared_says_so_at_once(monkeypatch, run_cli):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    with pytest.raises(evae.EvaeError, match="on MPS"), ProcessGroup.joined(torch.device("mps")):
        pass
    assert "torchrun" in run_cli("sweep", "digits", "--alpha", "0", "--out", "sweep", fails=True)


@pytest.mark.slow
def test_a_sweep_is_spread_over_devices(run_cli, tmp_path):
    run_cli("sweep", "digits", "--alpha", "0,1,2", "--devices", 2, "--device", "cpu", "--steps", 2, "--out", "sweep")
    assert [row["alpha"] for row in read_csv(tmp_path / "sweep/sweep.csv")] == ["0", "1", "2"]


def test_each_process_and_each_run_of_a_sweep_gets_a_gpu_of_its_own(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert devices.every_device("auto", None) == ["cuda:0", "cuda:1", "cuda:2"]
    assert devices.every_device("cuda:1", None) == ["cuda:1"] and devices.every_device("cpu", 2) == ["cpu", "cpu"]
    monkeypatch.setenv("LOCAL_RANK", "2")
    assert devices.choose_device("auto") == torch.device("cuda", 2)
    monkeypatch.setenv("LOCAL_RANK", "3")
    with pytest.raises(evae.EvaeError, match="more processes than the 3 GPUs"):
        devices.choose_device("auto")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus(tmp_path):
    subprocess.run([sys.executable, "-m", "evae", *FIT, "--steps", "200", "--devices", "2"], cwd=tmp_path, check=True)
    assert evae.load(tmp_path / "run").score(evae.read("digits", split="test")) > 0.7
