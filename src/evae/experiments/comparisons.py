"""Methods side by side, on the default network."""

import statistics
from typing import Any

from evae.experiments import published
from evae.experiments.runner import Runner, flat, spread
from evae.experiments.runs import Row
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


def _bars(runner: Runner, name: str, panels: dict[str, dict[str, list[Row]]]) -> None:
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
        variants = {name: {"method": name} for name in names}
        panels[title] = runner.compare(
            "mnist", variants, 1, {"labelled_only": only}, keep_labels=labels, minutes=MNIST_MINUTES
        )
    _bars(runner, "mnist-baselines", panels)
    table = [
        {"Method": name}
        | {title: spread(rows[name], "error", 100, 2) if name in rows else None for title, rows in panels.items()}
        for name in methods
    ]
    rows = [row for groups in panels.values() for row in flat(groups)]
    return runner.publish("mnist-baselines", rows, table, "Test error in per cent, for one draw of the labels.")


def baselines(runner: Runner) -> str:
    """Every method on CIFAR-10 with 4,000 labels, for the same time."""
    variants = {
        name: {"method": name, **CIFAR_OPTIONS.get(name, {})} for name in (*LABELS_ONLY, *SEMI_SUPERVISED, "evae")
    }
    groups = runner.compare("cifar10", variants, SEEDS, keep_labels=4000, minutes=CIFAR_MINUTES)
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
    return runner.publish("baselines", flat(groups), table)


def ablation(runner: Runner) -> str:
    """Hypothesis 2, one part at a time, for the same number of steps."""
    groups: dict[str, list[Row]] = {}
    for name, variant in ABLATION.items():
        groups |= runner.compare(
            "cifar10", {name: variant}, SEEDS, {"probe": "alpha" in variant}, keep_labels=4000, steps=ABLATION_STEPS
        )
    probed = {name: [{"error": row["probe_error"]} for row in groups[name]] for name in list(ABLATION)[2:]}
    _bars(runner, "ablation", {"The classifier": groups, "A linear probe on the base's latent": probed})
    table = [
        {
            "Model": name,
            "Classifier's error, %": spread(each, "error", 100),
            "Probe's error, %": spread(probed[name], "error", 100) if name in probed else None,
        }
        for name, each in groups.items()
    ]
    return runner.publish("ablation", flat(groups), table)
