"""The generative task of §6.2 on Table 1's MNIST networks: Figure 3, Table 2 and Figure A1."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from evae.paper import interpolations, published
from evae.paper.cells import Cell, Row, alpha_text
from evae.paper.lab import Lab
from evae.report import plots

STEPS = 3000  # Five of Table 1's hundred epochs.
RATIOS = ("0.01c", "0.1c", "0.5c", "1c", "2c", "4c", "16c")


def _cells(lab: Lab, kernel: str, alphas: Sequence[float | str]) -> list[Cell]:
    options = {"preset": "paper", "keep_labels": 0, "kernel": kernel}
    return [Cell(lab.subject("mnist"), lab.config(steps=STEPS, alpha=alpha, **options)) for alpha in alphas]  # type: ignore[arg-type]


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


def figure3(lab: Lab) -> str:
    printed, scaled = _cells(lab, "paper", published.ALPHAS), _cells(lab, "scaled", RATIOS)
    rows = lab.results(printed + scaled)
    tiles = [interpolations.interpolated(lab.model(cell), cell.subject.test) for cell in printed + scaled]
    interpolations.save(
        lab.output(interpolations.FILE), dict(zip(map(alpha_text, published.ALPHAS), tiles, strict=False))
    )
    panels = [(_title(row), each[0]) for row, each in zip(rows, tiles, strict=True)]
    plots.strips(lab.output("figure3.png"), [panels[:6], panels[6 : len(printed)], panels[len(printed) :]])
    return lab.publish("figure3", rows, _table(rows))


def table2(lab: Lab) -> str:
    rows = lab.results(_cells(lab, "paper", published.ALPHAS))
    ratings, distances = list(published.RATINGS.values()), [row["interpolation_distance"] for row in rows]
    names = [row["alpha_given"] for row in rows]
    with plots.chart(lab.output("table2.png"), 1, 2, (5.4, 3)) as ((left, right),):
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
    return lab.publish("table2", rows, table, remark)


def figure_a1(lab: Lab) -> str:
    wanted = _cells(lab, "paper", (25, 200, 2000)) + _cells(lab, "scaled", ("4c", "16c", "64c"))
    rows, panels = lab.results(wanted), []
    for cell, row in zip(wanted, rows, strict=True):
        model = lab.model(cell)
        tiles = [interpolations.interpolated(model, cell.subject.test)[0], interpolations.sampled(model)]
        panels.append((_title(row), np.concatenate(tiles)))
    plots.strips(lab.output("figureA1.png"), [panels[:3], panels[3:]])
    return lab.publish("figureA1", rows, _table(rows))
