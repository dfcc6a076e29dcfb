"""The discriminative task of §6.3 on Table 1's CIFAR-10 networks: Table 3 and Figure 4."""

import statistics
from collections.abc import Sequence
from typing import Any

from scipy import stats

from evae.config import alpha_ratio
from evae.experiments import published
from evae.experiments.figure3 import RATIOS
from evae.experiments.runner import Runner, spread
from evae.experiments.runs import Row, alpha_text
from evae.report import plots

STEPS = 2000  # Four of Table 1's fifty epochs.
SEEDS = 5
BASELINE_SEEDS = 2
FULL_LENGTH = (0.0, 0.001, 25.0)
BASELINES = ("bnn", "vat", "ladder")


def _results(
    runner: Runner, variants: list[dict[str, Any]], seeds: int, steps: int | None = STEPS
) -> list[Sequence[Row]]:
    common: dict[str, Any] = {"preset": "paper", "keep_labels": 4000, "steps": steps}
    return [*runner.compare("cifar10", dict(enumerate(variants)), seeds, **common).values()]


def _printed(runner: Runner) -> list[Sequence[Row]]:
    return _results(runner, [{"alpha": alpha} for alpha in published.ALPHAS], SEEDS)


def _errors(groups: Sequence[Sequence[Row]]) -> tuple[list[float], list[float]]:
    percents = [[100 * row["error"] for row in rows] for rows in groups]
    return list(map(statistics.mean, percents)), [statistics.stdev(each) if len(each) > 1 else 0 for each in percents]


def table3(runner: Runner) -> str:
    full = dict(zip(FULL_LENGTH, _results(runner, [{"alpha": alpha} for alpha in FULL_LENGTH], 1, None), strict=True))
    printed, others = _printed(runner), _results(runner, [{"method": method} for method in BASELINES], BASELINE_SEEDS)
    names = [f"EVAE, α = {alpha_text(alpha)}" for alpha in published.ALPHAS] + list(BASELINES)
    claimed = [*published.EVAE_ERRORS.values(), *(published.BASELINE_ERRORS[method] for method in BASELINES)]
    longer = [spread(full[alpha], "error", 100) if alpha in full else None for alpha in published.ALPHAS]
    table = [
        {
            "Model": name,
            "Published": claim,
            "Shortened": spread(rows, "error", 100),
            "Seeds": len(rows),
            "Full length": long,
        }
        for name, claim, rows, long in zip(names, claimed, printed + others, longer + [None] * len(others), strict=True)
    ]
    with plots.chart(runner.output("table3.png"), size=(7, 4.5)) as ((panel,),):
        means, deviations = _errors(printed + others)
        panel.errorbar(means, names, xerr=deviations, fmt="o", label="Measured, shortened")
        panel.plot(claimed, names, "D", color="grey", label="Published")
        panel.set(xlabel="Test error, %", xlim=(0, None))
        panel.invert_yaxis()
    remark = f"Test error in per cent. Shortened runs have {printed[0][0]['steps']:,} steps."
    if len(printed[0]) > 1:
        test = stats.f_oneway(*([row["error"] for row in rows] for rows in printed))
        remark += f" One-way ANOVA over α: F = {test.statistic:.2f}, p = {test.pvalue:.2g}."
    return runner.publish(
        "table3", [row for rows in (*printed, *others, *full.values()) for row in rows], table, remark
    )


def figure4(runner: Runner) -> str:
    printed = _printed(runner)
    scaled = _results(runner, [{"alpha": each, "kernel": "scaled"} for each in RATIOS], 1)
    with plots.chart(runner.output("figure4.png"), 1, 2, (5.4, 3.4)) as ((left, right),):
        names = [alpha_text(alpha) for alpha in published.ALPHAS]
        left.errorbar(names, *_errors(printed), fmt="o-", label="Measured, shortened")
        left.plot(names, list(published.EVAE_ERRORS.values()), "D--", color="grey", label="Published")
        left.set(title="Printed kernel", xlabel="α", ylabel="Test error, %", ylim=(0, None))
        left.tick_params("x", labelsize=8)
        right.sharey(left)
        right.errorbar([alpha_ratio(each) for each in RATIOS], *_errors(scaled), fmt="o-")
        right.set(title="Scaled kernel", xlabel="α / α_c", xscale="log")
        left.set_ylim(0, 1.1 * max(_errors(printed + scaled)[0]))
    table = [
        {
            "Kernel": rows[0]["kernel"],
            "α": rows[0]["alpha_given"],
            "Test error, %": spread(rows, "error", 100),
            "Latent distance": spread(rows, "latent_distance"),
            "‖δ‖²": spread(rows, "decoder_distance"),
        }
        for rows in printed + scaled
    ]
    return runner.publish("figure4", [row for rows in printed + scaled for row in rows], table)
