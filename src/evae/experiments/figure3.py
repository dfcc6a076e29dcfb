"""The generative task of §6.2 on Table 1's MNIST networks: Figure 3, Table 2 and Figure A1."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from evae.experiments import interpolations, published
from evae.experiments.runner import Runner
from evae.experiments.runs import Row, RunSpec, alpha_text
from evae.report import plots

STEPS = 3000  # Five of Table 1's hundred epochs.
RATIOS = ("0.01c", "0.1c", "0.5c", "1c", "2c", "4c", "16c")


def _specs(runner: Runner, kernel: str, alphas: Sequence[float | str]) -> list[RunSpec]:
    options = {"preset": "paper", "keep_labels": 0, "kernel": kernel}
    return [RunSpec(runner.splits("mnist"), runner.config(steps=STEPS, alpha=alpha, **options)) for alpha in alphas]  # type: ignore[arg-type]


def _title(row: Row) -> str:
    return f"{'Printed' if row['kernel'] == 'paper' else 'Scaled'} kernel, α = {row['alpha_given']}: {row['regime']}"


def _table(rows: list[Row]) -> list[Row]:
    return [
        {
            "Kernel": row["kernel"],
            "α": row["alpha_given"],
            "α / α_c": row["alpha"] / row["critical_alpha"],
            "Regime": row["regime"],
            "‖δ‖²": row["decoder_distance"],
            "Fixed pattern": row["fixed_pattern"],
            "Latent distance": row["latent_distance"],
            "Base's squared error": row["squared_error_base"],
        }
        for row in rows
    ]


def figure3(runner: Runner) -> str:
    printed, scaled = _specs(runner, "paper", published.ALPHAS), _specs(runner, "scaled", RATIOS)
    rows = runner.results(printed + scaled)
    tiles = [interpolations.interpolated(runner.model(spec), spec.splits.test) for spec in printed + scaled]
    interpolations.save(
        runner.output(interpolations.FILE), dict(zip(map(alpha_text, published.ALPHAS), tiles, strict=False))
    )
    panels = [(_title(row), each[0]) for row, each in zip(rows, tiles, strict=True)]
    plots.strips(runner.output("figure3.png"), [panels[:6], panels[6 : len(printed)], panels[len(printed) :]])
    return runner.publish("figure3", rows, _table(rows))


def table2(runner: Runner) -> str:
    rows = runner.results(_specs(runner, "paper", published.ALPHAS))
    ratings, distances = list(published.RATINGS.values()), [row["interpolation_distance"] for row in rows]
    names = [row["alpha_given"] for row in rows]
    with plots.chart(runner.output("table2.png"), 1, 2, (5.4, 3)) as ((left, right),):
        left.bar(names, ratings, color="grey")
        left.set(title="Published: mean rating", xlabel="α", ylabel="1 is most similar")
        right.bar(names, distances)
        right.set(title="Measured: distance between the decoders", xlabel="α", ylabel="Squared, along interpolations")
        for panel in (left, right):
            panel.tick_params("x", labelsize=8)
    table = [
        {"α": name, "Published rating": rating, "Measured decoder distance": distance}
        for name, rating, distance in zip(names, ratings, distances, strict=True)
    ]
    rank = stats.spearmanr(ratings, distances)
    remark = (
        "No one rated these: the last column is the squared distance between the two decoders along 100 "
        f"interpolations. Its rank correlation with the ratings is {rank.statistic:.2f} (p = {rank.pvalue:.2g})."
    )
    return runner.publish("table2", rows, table, remark)


def figure_a1(runner: Runner) -> str:
    wanted = _specs(runner, "paper", (25, 200, 2000)) + _specs(runner, "scaled", ("4c", "16c", "64c"))
    rows, panels = runner.results(wanted), []
    for spec, row in zip(wanted, rows, strict=True):
        model = runner.model(spec)
        tiles = [interpolations.interpolated(model, spec.splits.test)[0], interpolations.sampled(model)]
        panels.append((_title(row), np.concatenate(tiles)))
    plots.strips(runner.output("figureA1.png"), [panels[:3], panels[3:]])
    return runner.publish("figureA1", rows, _table(rows))
