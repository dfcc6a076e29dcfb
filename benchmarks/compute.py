"""Plots test error against training compute on CIFAR-10 with 4,000 labels, for finished runs and published results.

Compute is the arithmetic of convolutions and dense layers. A backward pass counts as two forward ones.
"""

import argparse
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

import evae
from evae.experiments import published
from evae.report import plots
from evae.report.files import Output
from evae.training.stages import Batch

CONV_LARGE, WRN_28_2 = 2 * 731e6, 2 * 214e6  # Operations in one image's forward pass.
# Operations and error. Steps and batches are those of the authors' code, or for FixMatch of TorchSSL's.
OTHERS = {
    "Mean Teacher": (150_000 * 100 * (3 + 1) * CONV_LARGE, published.BASELINE_ERRORS["mean-teacher"]),
    "VAT + EntMin": (200_000 * (32 * 3 + 128 * (3 + 2 + 3)) * CONV_LARGE, published.BASELINE_ERRORS["vat-entmin"]),
    "FixMatch": (2**20 * ((64 + 448) * 3 + 448) * WRN_28_2, 4.21),
}


def operations_per_step(model: evae.EVAE) -> int:
    """In the stage that takes most of the run."""
    stage, shape = max(model.module_.stages(), key=lambda stage: stage.share), model.module_.recipe.data.shape
    x, rows = torch.rand(stage.images, *shape), torch.arange(stage.images)
    labelled = torch.rand(stage.labelled, *shape), torch.zeros(stage.labelled, dtype=torch.long)
    with FlopCounterMode(display=False) as counter:
        for update in stage.updates:
            sum(update.objective(Batch(x, x, 0 * rows, rows < 0, rows, rows, *labelled), 0.5).values()).backward()
    return counter.get_total_flops()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("runs", nargs="+", help="as `accuracy.py cifar10 --keep DIR` leaves them")
parser.add_argument("--data", default="cifar10")
parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs/compute.png")
arguments = parser.parse_args()

test, ours = evae.read(arguments.data, split="test"), {}
for run in arguments.runs:
    model = evae.load(run, device="cpu")
    error = 100 * (1 - model.score(test))
    ours[f"{model.minutes:g} min"] = model.summary_["steps"] * operations_per_step(model), error
table1 = evae.EVAE(preset="paper", steps=1, device="cpu").fit(test)
theirs = OTHERS | {"The paper's EVAE": (25_000 * operations_per_step(table1), min(published.EVAE_ERRORS.values()))}

with plots.chart(Output(arguments.out, "results", overwrite=True), size=(6.4, 3.8)) as ((panel,),):
    for label, points, style in (("evae, measured", ours, "o-"), ("Published; compute estimated", theirs, "s")):
        panel.plot(*zip(*points.values(), strict=True), style, label=label)
        for name, point in points.items():
            panel.annotate(name, point, (6, 4), textcoords="offset points", fontsize=8)
            print(f"{name}: {point[0]:.2g} operations, {point[1]:.2f}% error")
    panel.set(xscale="log", xlim=(5e12, 1e19), ylim=(0, 22), xlabel="Operations in training", ylabel="Test error, %")
