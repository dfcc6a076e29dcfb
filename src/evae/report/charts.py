"""The report's charts, as Matplotlib figures."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from evae.inference import verdict
from evae.inference.model import Findings, Model

COLOURS = (
    "#2563b0", "#e07b26", "#2f9467", "#cf4050", "#8460bf", "#8d6247", "#d96cb0", "#66737f", "#a5a51f", "#1ca9bd",
)  # fmt: skip
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A class may have dollar signs in its name.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa5b3",
    "legend.frameon": False,
}
_FEWEST_FOR_TSNE = 30
_NUMBERED_CLASSES = 15


def every_figure(model: Model, found: Findings) -> dict[str, Figure]:
    figures = of_results(found.facts.get("results") or verdict.held_out_results(model), model.snapshot.history)
    if found.facts:
        figures["map"] = _map(map_points(found), found.facts["map"]["class"], model.classes)
    return figures


def of_results(results: dict[str, Any] | None, history: list[dict[str, float]]) -> dict[str, Figure]:
    figures = {}
    with matplotlib.rc_context(_STYLE):
        if results and "confusion" in results:
            figures["confusion"] = _confusion(np.array(results["confusion"]), list(results["per_class"]))
        if results:
            figures["reliability"] = _reliability(np.array(results["reliability"]))
        if history:
            figures["training"] = _training(history)
    return figures


def map_points(found: Findings) -> np.ndarray:
    """Places in the unit square, close together for images whose latents are."""
    latents = found.pictures["latents"].numpy()
    points = np.pad(latents, ((0, 0), (0, 1)))[:, :2]
    if len(np.unique(latents, axis=0)) >= _FEWEST_FOR_TSNE and latents.shape[1] > 2:
        from sklearn.manifold import TSNE

        layout = TSNE(perplexity=min(20, len(latents) / 5), max_iter=350, angle=0.8, random_state=0)
        points = layout.fit_transform(latents)
    return np.asarray((points - points.min(0)) / np.ptp(points, axis=0).clip(min=1e-9))


def _confusion(counts: np.ndarray, names: list[str]) -> Figure:
    figure = Figure((4.6, 4.0), layout="constrained")
    panel, shares = figure.subplots(), counts / counts.sum(1, keepdims=True).clip(min=1)
    panel.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1.15, edgecolors="white", linewidth=1)
    names, ticks = [name if len(name) <= 18 else name[:17] + "…" for name in names], np.arange(len(names)) + 0.5
    slanted = sum(map(len, names)) > 30
    size = 9 if len(names) <= _NUMBERED_CLASSES else 5
    panel.set_xticks(ticks, names, rotation=45 * slanted, ha="right" if slanted else "center", fontsize=size)
    panel.set_yticks(ticks, names, fontsize=size)
    panel.set(xlabel="The model says", ylabel="The label says", ylim=(len(names), 0))
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)
    for row, column in np.argwhere(counts) if len(names) <= _NUMBERED_CLASSES else ():
        colour = "white" if shares[row, column] > 0.6 else "#1c2430"
        panel.text(column + 0.5, row + 0.5, str(counts[row, column]), ha="center", va="center", color=colour, size=8)
    return figure


def _reliability(bins: np.ndarray) -> Figure:
    figure = Figure((4.6, 4.0), layout="constrained")
    panel, (confidence, accuracy, low, high) = figure.subplots(), bins.T
    panel.plot([0, 1], [0, 1], "--", color="#9aa5b3", linewidth=1, label="Perfect")
    errors = np.abs([accuracy - low, high - accuracy])
    panel.errorbar(confidence, accuracy, errors, fmt="o", color=COLOURS[0], elinewidth=1, label="With 95% interval")
    panel.set(xlabel="How sure the model was", ylabel="How often it was right", xlim=(0, 1.03), ylim=(-0.03, 1.03))
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    panel.legend(loc="lower right")
    return figure


def _training(history: list[dict[str, float]]) -> Figure:
    families: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for row in history for name in row if name not in ("step", "seconds")):
        family = name.rpartition("_")[2] if "_" in name else "losses"
        families.setdefault("KL divergence" if family == "kl" else family.capitalize(), []).append(name)
    figure = Figure((2.5 * len(families), 2.3), layout="constrained")
    panels = figure.subplots(1, len(families), squeeze=False)[0]
    for panel, (title, names) in zip(panels, families.items(), strict=True):
        for name, colour in zip(names, COLOURS, strict=False):
            steps, values = zip(*((row["step"], row[name]) for row in history if name in row), strict=True)
            start = len(steps) // 30  # The first steps would flatten all the rest.
            panel.plot(steps[start:], values[start:], color=colour, linewidth=1.3, label=name.partition("_")[0])
        panel.set(title=title, xlabel="Step")
        panel.locator_params(nbins=3)
        panel.legend()
    return figure


def _map(points: np.ndarray, predicted: list[int], classes: list[Any]) -> Figure:
    with matplotlib.rc_context(_STYLE):
        figure = Figure((6, 4.5), layout="constrained")
        panel, found = figure.subplots(), sorted(set(predicted))
        dots = [panel.plot(*points[np.equal(predicted, n)].T, ".", color=COLOURS[n % len(COLOURS)])[0] for n in found]
        panel.set_axis_off()
        if 0 < len(classes) <= len(COLOURS):
            figure.legend(dots, [str(classes[number]) for number in found], loc="outside right upper")
    return figure
