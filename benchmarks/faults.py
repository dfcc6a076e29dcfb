"""Kills a fit at random moments, and trains in two processes. It checks what must hold, and prints what it measured."""

import argparse
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from measuring import evae

import evae as api
from evae import cli

SMALL = ["--keep-labels", "50", "--batch-size", "16", "--width", "0.5", "--steps", "200"]


def kills(data: str, work: Path) -> None:
    """Each fit is a fork of this process, to save the start-up. Every other kill is aimed at a save."""
    torch.set_num_threads(1)
    cli.run(["fit", "digits", *SMALL, "--out", str(work / "unbroken")])
    expected, chance = api.load(work / "unbroken").module_.state_dict(), random.Random(0)
    killed = in_saves = finished = 0
    run = work / "run0"
    while killed < 50 or run.exists():
        if not (child := os.fork()):
            again = ["--resume"] * (run / "run.json").exists()
            os._exit(cli.run(["fit", "digits", *SMALL, "--out", str(run), *again]))
        stale = set(run.glob("*.unfinished"))
        time.sleep(chance.uniform(0.1, 0.9))
        deadline = time.monotonic() + killed % 2
        while time.monotonic() < deadline and not set(run.glob("*.unfinished")) - stale:
            time.sleep(0.0005)
        if killed < 50:
            os.kill(child, signal.SIGKILL)
        if os.WIFSIGNALED(os.waitpid(child, 0)[1]):
            killed, in_saves = killed + 1, in_saves + bool(set(run.glob("*.unfinished")) - stale)
        if (run / "run.json").exists() and (model := api.load(run)).summary_["finished"]:
            torch.testing.assert_close(model.module_.state_dict(), expected, rtol=0, atol=0)
            finished += 1
            run = work / f"run{finished}"
    print(f"{killed} kills, {in_saves} with a file half written. {finished} runs ended with an unbroken run's weights.")


def ranks(data: str, work: Path) -> None:
    fit = ["fit", data, "--keep-labels", "100", "--steps", "500", "--device", "cpu"]

    def error(run: Path) -> str:
        return f"{json.loads(evae('evaluate', run, data, '--json', '--likelihood-images', 0).output)['error']:.2%}"

    for seed in range(3):
        for count in (1, 2):
            took = evae(*fit, "--seed", seed, "--devices", count, "--out", run := work / f"{seed}-{count}")
            print(f"Seed {seed}, {count} processes: {took.seconds:.0f} s, error {error(run)}", flush=True)

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        meeting = ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes", "2", "--nproc-per-node", "1", *meeting]
    quiet = {"env": os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}, "stdout": subprocess.DEVNULL}
    for name in ("nodes", "killed"):
        job = ["-m", "evae", *fit, "--out", work / name]
        nodes = [subprocess.Popen([*command, "--node-rank", n, *job], stderr=subprocess.PIPE, **quiet) for n in "01"]
        if name == "killed":
            next(line for line in nodes[0].stderr if b"30%" in line)
            os.kill(int(Path(f"/proc/{nodes[1].pid}/task/{nodes[1].pid}/children").read_text()), signal.SIGKILL)
        began = time.monotonic()
        statuses = [(node.communicate(), node.returncode)[1] for node in nodes]
        print(f"Two torchrun nodes, {name}: ended with {statuses} after {time.monotonic() - began:.1f} s")
        evae(*fit, "--out", work / name, "--resume", "--devices", 3 if name == "killed" else 1)
        print(f"Its error, once finished: {error(work / name)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["kills", "ranks"])
    parser.add_argument("data", nargs="?", default="mnist")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"kills": kills, "ranks": ranks}[arguments.task](arguments.data, Path(folder))
