"""What α does to an unsupervised EVAE with the default networks: the α law, and the paper's Hypothesis 1."""

import statistics
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import brentq

from evae.experiments.figure3 import RATIOS
from evae.experiments.runner import Runner, flat, spread
from evae.experiments.runs import Row, RunSpec
from evae.inference.coupling import predicted_distance
from evae.recipes.networks import Networks
from evae.recipes.recipe import Recipe
from evae.report import plots

STEPS = 2000
SETTINGS: dict[str, tuple[str, dict[str, Any]]] = {  # Title → data, options.
    "MNIST, Gaussian": ("mnist", {"steps": STEPS, "sigmoid": False}),
    "MNIST, Bernoulli": ("mnist", {"steps": STEPS, "binarise": "fixed"}),
    "CIFAR-10, Gaussian": ("cifar10", {"steps": 800, "batch_size": 64}),
}
WIDTHS = (0.5, 1.0, 2.0)
SEEDS = 3


def alpha_law(runner: Runner) -> str:
    variants, groups = {alpha: {"alpha": alpha} for alpha in (0.0, *RATIOS)}, {}
    for title, (data, options) in SETTINGS.items():
        judge = runner.judge(runner.splits(data))
        groups[title] = flat(runner.compare(data, variants, 1, {"judge": judge}, keep_labels=0, **options))
    with plots.chart(runner.output("alpha-law.png"), 3, len(groups), (4, 2.6)) as panels:
        for (law, elbo, quality), (title, rows) in zip(panels.T, groups.items(), strict=True):
            ratios, curve = [row["alpha"] / row["critical_alpha"] for row in rows], np.geomspace(0.01, 16, 200)
            formula = [predicted_distance(each, 1, rows[0]["pixel_variance"]) for each in curve]
            law.plot(curve, formula, "k--", label="Formula")
            for panel, keys in (
                (law, {"decoder_distance": "Measured", "fixed_pattern": "Its fixed pattern"}),
                (elbo, {"elbo_base": "Base", "elbo_scaffold": "Scaffold"}),
                (quality, {"precision": "Precision", "recall": "Recall"}),
            ):
                for key, label in keys.items():
                    panel.plot(ratios, [row[key] for row in rows], "o-", markersize=4, label=label)
                panel.set_xscale("symlog", linthresh=0.01, linscale=0.5)
            law.set(title=title, ylabel="‖δ‖²")
            elbo.set(ylabel="ELBO, nats")
            quality.set(ylabel="Samples from the prior", xlabel="α / α_c")
    table = [
        {
            "Setting": title,
            "α / α_c": row["alpha"] / row["critical_alpha"],
            "‖δ‖², formula": row["predicted_decoder_distance"],
            "‖δ‖²": row["decoder_distance"],
            "Fixed pattern": row["fixed_pattern"],
            "Latent distance": row["latent_distance"],
            "ELBO, base": row["elbo_base"],
            "ELBO, scaffold": row["elbo_scaffold"],
            "Fréchet": row["frechet_distance"],
            "Precision": row["precision"],
            "Recall": row["recall"],
            "Regime": row["regime"],
        }
        for title, rows in groups.items()
        for row in rows
    ]
    return runner.publish(
        "alpha-law", [{"setting": title} | row for title, rows in groups.items() for row in rows], table
    )


def hypothesis1(runner: Runner) -> str:
    common: dict[str, Any] = {"keep_labels": 0, "steps": STEPS}
    groups: dict[tuple[float, str], list[Row]] = {}
    judge = runner.judge(splits := runner.splits("mnist"))
    for width in WIDTHS:
        pair: dict[Any, dict[str, Any]] = {(width, "α = 0"): {"alpha": 0.0}, (width, "diverse"): {"alpha": "diverse"}}
        groups |= runner.compare("mnist", pair, SEEDS, {"judge": judge}, width=width, **common)
        recipe = runner.model(RunSpec(splits, runner.config(alpha=0.0, width=width, **common), judge)).module_.recipe
        single = {"method": "vae", "width": _width_of_one_vae(recipe, groups[width, "α = 0"][0]["parameters"])}
        groups |= runner.compare("mnist", {(width, "One VAE"): single}, SEEDS, {"judge": judge}, **common)
    with plots.chart(runner.output("hypothesis1.png"), 1, 2) as (panels,):
        for panel, key in zip(panels, ("recall", "precision"), strict=True):
            for name in dict.fromkeys(name for _, name in groups):
                means = [statistics.mean(row[key] for row in groups[width, name]) for width in WIDTHS]
                panel.plot([f"×{width:g}" for width in WIDTHS], means, "o-", label=name)
            panel.set(xlabel="Width", ylabel=key.capitalize(), ylim=(0, 1))
    table: list[Row] = [
        {
            "Width": width,
            "Model": name,
            "Parameters": f"{rows[0]['parameters']:,}",
            "Recall": spread(rows, "recall", digits=3),
            "Precision": spread(rows, "precision", digits=3),
            "Fréchet": spread(rows, "frechet_distance"),
        }
        for (width, name), rows in groups.items()
    ]
    return runner.publish("hypothesis1", flat(groups), table)


def _width_of_one_vae(recipe: Recipe, parameters: int) -> float:
    def surplus(width: float) -> int:
        vae = Networks(replace(recipe, width=width)).vae("base")
        return sum(each.numel() for each in vae.parameters()) - parameters

    return float(round(brentq(surplus, recipe.width, 3 * recipe.width, xtol=1e-3), 2))
