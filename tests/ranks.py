"""Run by each of two processes: trains every method, and writes down what this process ended up with."""

import os
import sys
from pathlib import Path

import numpy as np
import torch
from helpers import bars

import evae
from evae.config import METHODS

folder, rank = Path(sys.argv[1]), os.environ["RANK"]
x, y = bars(120)
y = np.where(np.arange(120) < 60, y, -1)
variants = {name: {"method": name, "steps": 10} for name in METHODS} | {
    "alternating": {"method": "evae", "update": "alternating", "steps": 100},
    "paper": {"method": "evae", "preset": "paper", "steps": 10},
    "timed": {"method": "evae", "minutes": 0.03},
}
results = {}
for name, options in variants.items():
    model = evae.Baseline(batch_size=16, width=0.25, device="cpu", **options).fit(x, y)
    results[name] = model.model_.learner.state_dict() | {"steps": torch.tensor(model.summary_["steps"])}
    if name == "alternating":
        results[name]["accuracy"] = torch.tensor(model.score(*bars(60, seed=1)))
model = evae.EVAE(steps=3, batch_size=16, width=0.1, device="cpu").fit(x, y, out=folder / f"run{rank}", report=False)
for name, options in {"taken": {"steps": 3}, "small": {"steps": 3, "batch_size": 3}}.items():
    try:
        evae.EVAE(device="cpu", **options).fit(x, y, out=folder / ("run0" if name == "taken" else name))
    except evae.EvaeError as error:
        (folder / f"{name}{rank}.txt").write_text(str(error))
torch.save(results, folder / f"{rank}.pt")
