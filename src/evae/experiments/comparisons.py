"""Methods side by side, on the default network."""

import statistics
from collections.abc import Sequence
from typing import Any

from evae.experiments import published
from evae.experiments.runner import Runner, in_groups, spread
from evae.experiments.runs import Row, RunSpec
from evae.report import plots

LABELS_ONLY = ("supervised", "bnn")
SEMI_SUPERVISED = ("s3c", "ladder", "vat", "vat-entmin", "mean-teacher", "saas", "fixmatch")
SEEDS = 3
MNIST_MINUTES = 0.75
CIFAR_MINUTES = 4.0
CIFAR_OPTIONS: dict[str, dict[str, Any]] = {"fixmatch": {"threshold": 0.7}, "ladder": {"noise": 0.05}}
ABLATION_STEPS = 1500
ABLATION: dict[str, dict[str, Any]] = {
    "Labels only": {"method": "supervised"},
    "+ consistency": {"method": "consistency"},
    "+ both VAEs": {"alpha": 0.0},
    "+ coupling": {"alpha": "align"},
}


def _bars(runner: Runner, name: str, panels: dict[str, dict[str, Sequence[Row]]]) -> None:
    with plots.chart(runner.output(f"{name}.png"), 1, len(panels), (4, 3.2)) as (axes,):
        for panel, (title, groups) in zip(axes, panels.items(), strict=True):
            means = [100 * statistics.mean(row["error"] for row in rows) for rows in groups.values()]
            panel.bar_label(panel.barh(list(groups), means), fmt="%.1f", padding=2, fontsize=8)
            panel.set(title=title, xlabel="Test error, %")
            panel.invert_yaxis()


def mnist_baselines(runner: Runner) -> str:
    """A method's labels-only form is the same method, shown only the labelled images."""
    methods, panels = (*LABELS_ONLY, *SEMI_SUPERVISED), {}
    for title, labels, only, names in (
        ("1,000 labels", 1000, False, methods),
        ("100 labels", 100, False, methods),
        ("100 labels, and no other images", 100, True, SEMI_SUPERVISED),
    ):
        configs = [runner.config(method=name, keep_labels=labels, minutes=MNIST_MINUTES) for name in names]
        rows = runner.results([RunSpec(runner.splits("mnist"), config, labelled_only=only) for config in configs])
        panels[title] = dict(zip(names, in_groups(rows, 1), strict=True))
    _bars(runner, "mnist-baselines", panels)
    table = [
        {"Method": name}
        | {title: spread(rows[name], "error", 100, 2) if name in rows else None for title, rows in panels.items()}
        for name in methods
    ]
    rows = [row for groups in panels.values() for group in groups.values() for row in group]
    return runner.publish("mnist-baselines", rows, table, "Test error in per cent, for one draw of the labels.")


def baselines(runner: Runner) -> str:
    """Every method on CIFAR-10 with 4,000 labels, for the same time."""
    methods, seeds = (*LABELS_ONLY, *SEMI_SUPERVISED, "evae"), runner.seeds(SEEDS)
    configs = [
        runner.config(method=name, keep_labels=4000, minutes=CIFAR_MINUTES, seed=seed, **CIFAR_OPTIONS.get(name, {}))
        for name in methods
        for seed in seeds
    ]
    rows = runner.results([RunSpec(runner.splits("cifar10"), config) for config in configs])
    groups = dict(zip(methods, in_groups(rows, len(seeds)), strict=True))
    _bars(runner, "baselines", {"At equal compute": groups})
    claimed = published.BASELINE_ERRORS | {"evae": min(published.EVAE_ERRORS.values())}
    table = [
        {
            "Method": name,
            "Published": claimed.get(name),
            "Test error, %": spread(each, "error", 100),
            "Steps": spread(each, "steps", digits=0),
        }
        for name, each in groups.items()
    ]
    return runner.publish("baselines", rows, table)


def ablation(runner: Runner) -> str:
    """Hypothesis 2, one part at a time, for the same number of steps."""
    seeds = runner.seeds(SEEDS)
    configs = [
        runner.config(keep_labels=4000, steps=ABLATION_STEPS, seed=seed, **each)
        for each in ABLATION.values()
        for seed in seeds
    ]
    rows = runner.results(
        [RunSpec(runner.splits("cifar10"), config, probe=config.method == "evae") for config in configs]
    )
    groups = dict(zip(ABLATION, in_groups(rows, len(seeds)), strict=True))
    probed = {
        name: [{"error": row["probe_error"]} for row in each]
        for name, each in groups.items()
        if "probe_error" in each[0]
    }
    _bars(runner, "ablation", {"The classifier": groups, "A linear probe on the base's latent": dict(probed)})
    table = [
        {
            "Model": name,
            "Classifier's error, %": spread(each, "error", 100),
            "Probe's error, %": spread(probed[name], "error", 100) if name in probed else None,
        }
        for name, each in groups.items()
    ]
    return runner.publish("ablation", rows, table)
