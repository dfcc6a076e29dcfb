"""Time and peak memory of every command, Python method and task, from scratch, on made-up images and volumes.

Training gets few steps, so `fit` shows what it costs besides training. Python methods are timed after the import and
the loading, and their memory is the process's peak during the call. Linux only.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from measuring import evae, measure

import evae as api

INPUTS = {
    "100 × 224²": (100, 224, 224),
    "20,000 × 28²": (20_000, 28, 28),
    "20,000 × 224²": (20_000, 224, 224),
    "200 × 128³": (200, 128, 128, 128),
}
STEPS = 20
COMMANDS = {
    "check": "check DATA --out OUT.png",
    "fit": f"fit DATA --keep-labels 50 --backbone none --steps {STEPS} --out RUN",
    "crossval": f"crossval DATA --keep-labels 50 --backbone none --steps {STEPS} --folds 2 --out OUT-folds",
    "predict": "predict RUN DATA --out OUT.csv",
    "evaluate": "evaluate RUN DATA",
    "compare": "compare RUN RUN DATA",
    "explain": "explain RUN DATA --out OUT-maps",
    "embed": "embed RUN DATA --out OUT.npz",
    "outliers": "outliers RUN DATA --out OUT-odd.csv",
    "suggest": "suggest RUN DATA --out OUT-next.csv",
    "sample": "sample RUN --out OUT-samples.png",
    "interpolate": "interpolate RUN DATA --start 0 --end 1 --out OUT-between.png",
    "counterfactual": "counterfactual RUN DATA --id 0 --to 1 --out OUT-other.png",
    "report": "report RUN",
    "export": "export RUN --out OUT.onnx",
}
METHODS = ("predict_proba", "transform", "evaluate", "outliers", "suggest")
PER_IMAGE = ("reconstruct", "explain", "score_samples")  # On 100 images: each returns or decodes whole images.


def made_up(count: int, *space: int) -> dict[str, np.ndarray]:
    """Noise, with a bright band across or down."""
    random, labels, band = np.random.default_rng(0), np.arange(count) % 2, slice(space[0] // 3, space[0] // 2)
    images = random.integers(60, 160, (count, *space), np.uint8)
    images[::2, band] += 90
    images[1::2, :, band] += 90
    return {"images": images, "labels": labels}


def tasks(count: int) -> dict[str, np.ndarray]:
    number = np.arange(count)
    return {
        "multiclass": number % 2,
        "ordinal": number % 4,
        "multilabel": np.stack([number % 2, number % 3 // 2], 1),
        "regression": number % 2 + number / count,
    }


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


def column(shape: tuple[int, ...], work: Path) -> dict[str, str]:
    np.savez(work / "data.npz", **made_up(*shape))
    places, cells = {"DATA": work / "data.npz", "RUN": work / "run", "OUT": work / "out"}, {}
    for name, line in COMMANDS.items():
        for word, path in places.items():
            line = line.replace(word, str(path))
        cells[f"`evae {name}`"] = str(evae(*line.split()))
    model, data = api.load(work / "run"), api.read(work / "data.npz")
    model.report(work / "out.html", data.take(slice(10)))  # Imports all that the methods import when first called.
    calls = {"`read`": (api.read, work / "data.npz")}
    for task, y in tasks(len(data)).items():
        kind = api.EVAERegressor if task == "regression" else api.EVAE
        calls[f"`fit`, {task}"] = kind(task=task, keep_labels=50, backbone=None, steps=STEPS).fit, data.images, y
    calls |= {f"`{name}`": (getattr(model, name), data) for name in METHODS}
    calls |= {f"`{name}` of 100": (getattr(model, name), data.take(slice(100))) for name in PER_IMAGE}
    calls |= {"`sample` of 100": (model.sample, 100), "`report`": (model.report, work / "out.html", data)}
    times = {name: timed(*call) for name, call in calls.items()}
    cells |= {name: f"{seconds:.1f} s, {peak:.2f} GB" for name, (seconds, peak) in times.items()}
    method = model.module_.eval()
    for name, network in {"`predict_proba`": method.probabilities, "`transform`": method.embed}.items():
        if len(data) > 1000:
            share = len(data) / times[name][0] / bare_rate(network, method.recipe.data.shape)
            cells[f"{name} against its bare network"] = f"{share:.0%}"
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
    for title, shape in INPUTS.items():
        with tempfile.TemporaryDirectory() as folder:
            os.environ["EVAE_CACHE"] = folder
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                columns[title] = fresh.submit(column, shape, Path(folder)).result()
            print(title, columns[title], file=sys.stderr)
            if len(columns) == 1:
                start_up(Path(folder))
    print("| | " + " | ".join(columns) + " |\n" + "|---" * (1 + len(columns)) + "|")
    for row in max(columns.values(), key=len):
        print(f"| {row} | " + " | ".join(cells.get(row, "") for cells in columns.values()) + " |")
