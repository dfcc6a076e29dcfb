"""Time and peak memory of every command and Python method, on few and on many made-up images of two sizes.

Training gets 100 steps, so `fit` shows what it costs besides training. Python methods are timed after the import and
the loading, and their memory is the process's peak during the call. Linux only.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from measuring import evae, measure

import evae as api

INPUTS = {"100 × 28²": (100, 28), "100,000 × 28²": (100_000, 28), "100 × 224²": (100, 224), "5,000 × 224²": (5000, 224)}
COMMANDS = {
    "check": "check DATA --out OUT.png",
    "fit": "fit DATA --keep-labels 50 --backbone none --steps 100 --out RUN",
    "predict": "predict RUN DATA --out OUT.csv",
    "evaluate": "evaluate RUN DATA",
    "embed": "embed RUN DATA --out OUT.npz",
    "outliers": "outliers RUN DATA --out OUT.csv",
    "suggest": "suggest RUN DATA --out OUT-next.csv",
    "sample": "sample RUN --out OUT.png",
    "interpolate": "interpolate RUN DATA --start 0 --end 1 --out OUT.png",
    "report": "report RUN",
    "export": "export RUN --out OUT.onnx",
}
METHODS = ("predict_proba", "transform", "reconstruct", "score_samples", "evaluate", "outliers", "suggest")


def made_up(count: int, side: int) -> dict[str, np.ndarray]:
    """Noise, with a bright band across or down."""
    random, labels = np.random.default_rng(0), np.arange(count) % 2
    images = random.integers(60, 160, (count, side, side), np.uint8)
    images[::2, side // 3 : side // 2] += 90
    images[1::2, :, side // 3 : side // 2] += 90
    return {"images": images, "labels": labels}


def timed(function, *arguments) -> tuple[float, float]:
    """Seconds, and the peak in GB."""
    Path("/proc/self/clear_refs").write_text("5")
    began = time.perf_counter()
    function(*arguments)
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return time.perf_counter() - began, int(peak.split()[1]) * 1024 / 1e9


@torch.no_grad()
def bare_rate(network, shape: tuple[int, ...]) -> float:
    """Images per second on tensors that are ready, at the best of several batch sizes."""
    rates = []
    for size in (32, 128, 512):
        batch, calls = torch.rand(size, *shape), 2048 // size
        network(batch)
        rates.append(size * calls / timed(lambda x, n: [network(x) for _ in range(n)], batch, calls)[0])
    return max(rates)


def column(count: int, side: int, work: Path) -> dict[str, str]:
    np.savez(work / "data.npz", **made_up(count, side))
    places, cells = {"DATA": work / "data.npz", "RUN": work / "run", "OUT": work / "out"}, {}
    for name, line in COMMANDS.items():
        for word, path in places.items():
            line = line.replace(word, str(path))
        cells[f"`evae {name}`"] = str(evae(*line.split()))
    model, data = api.load(work / "run"), api.read(work / "data.npz")
    model.report(work / "out.html", data.take(slice(100)))  # Imports all that the methods import when first called.
    calls = {
        "read": (api.read, work / "data.npz"),
        "fit": (api.EVAE(keep_labels=50, backbone=None, steps=100).fit, data),
    }
    calls |= {name: (getattr(model, name), data) for name in METHODS}
    calls |= {"sample": (model.sample, 1000), "report": (model.report, work / "out.html", data)}
    times = {name: timed(*call) for name, call in calls.items()}
    cells |= {f"`{name}`": f"{seconds:.2f} s, {peak:.2f} GB" for name, (seconds, peak) in times.items()}
    method = model.module_.eval()
    for name, network in {"predict_proba": method.classification.teacher, "transform": method.embed}.items():
        cells[f"`{name}` against its bare network"] = (
            f"{count / times[name][0] / bare_rate(network, method.recipe.data.shape):.0%}"
        )
    return cells


def start_up(work: Path) -> None:
    np.save(work / "one.npy", np.load(work / "data.npz")["images"][:1])
    for name, command in {
        "evae --help": ["-m", "evae", "--help"],
        "import torch": ["-c", "import torch"],
        "evae predict, one image": ["-m", "evae", "predict", work / "run", work / "one.npy", "--out", work / "one.csv"],
    }.items():
        print(f"{name}: {np.median([measure(sys.executable, *command).seconds for _ in range(3)]):.2f} s")


if __name__ == "__main__":
    columns = {}
    for title, (count, side) in INPUTS.items():
        with tempfile.TemporaryDirectory() as folder:
            os.environ["EVAE_CACHE"] = folder
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                columns[title] = fresh.apply(column, (count, side, Path(folder)))
            if len(columns) == 1:
                start_up(Path(folder))
    print("| | " + " | ".join(columns) + " |\n" + "|---" * (1 + len(columns)) + "|")
    for row in columns[title]:
        print(f"| {row} | " + " | ".join(cells[row] for cells in columns.values()) + " |")
