"""The "prolonged training" of §7: how long the base VAE takes to reach one ELBO, alone and in an EVAE."""

from functools import partial
from typing import Any

import numpy as np

from evae.experiments.runner import Runner, flat
from evae.experiments.runs import Row, RunSpec
from evae.report import plots

STEPS = 4000
SMOOTHED = 5  # Rows of history.
VARIANTS: dict[str, dict[str, Any]] = {
    "One VAE": {"method": "vae"},
    "EVAE, joint update": {"update": "joint", "alpha": 0.001},
    "EVAE, Algorithm 1": {"update": "alternating", "alpha": 0.001},
}


def training_time(runner: Runner) -> str:
    config = partial(runner.config, preset="paper", latent_dim=32, keep_labels=0, steps=STEPS)
    wanted = [RunSpec(runner.splits("mnist"), config(**variant)) for variant in VARIANTS.values()]
    runner.results(wanted)
    curves: dict[str, list[Row]] = {}
    for name, spec in zip(VARIANTS, wanted, strict=True):
        history = runner.model(spec).history_
        elbo = [-row["base_reconstruction"] - row["base_kl"] for row in history]
        smooth = [float(np.mean(elbo[max(0, end - SMOOTHED) : end])) for end in range(1, len(elbo) + 1)]
        curves[name] = [
            {"model": name, "step": row["step"], "seconds": row["seconds"], "elbo": each}
            for row, each in zip(history, smooth, strict=True)
        ]
    target = min(max(point["elbo"] for point in curve) for curve in curves.values())
    reached = {name: next(point for point in curve if point["elbo"] >= target) for name, curve in curves.items()}
    with plots.chart(runner.output("training-time.png"), size=(6, 3.4)) as ((panel,),):
        for name, curve in curves.items():
            panel.plot([point["seconds"] for point in curve[2:]], [point["elbo"] for point in curve[2:]], label=name)
        panel.axhline(target, color="grey", linestyle=":")
        panel.set(xlabel="Seconds", ylabel="The base's training ELBO, nats")
    table = [
        {
            "Model": name,
            "Steps": point["step"],
            "Seconds": point["seconds"],
            "Times one VAE": point["seconds"] / reached["One VAE"]["seconds"],
        }
        for name, point in reached.items()
    ]
    remark = f"To a training ELBO of {target:.1f}, the best that all three reach."
    return runner.publish("training-time", flat(curves), table, remark)
