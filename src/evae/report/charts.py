"""The report's charts, as Matplotlib figures."""

import colorsys
import io
import textwrap
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from evae.analysis.metrics import Results
from evae.inference.model import Findings

_COLOURS = (
    "#2563b0", "#e07b26", "#2f9467", "#cf4050", "#8460bf", "#8d6247", "#d96cb0", "#66737f", "#a5a51f", "#1ca9bd",
)  # fmt: skip
_GREY = "#9aa5b3"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A class may have dollar signs in its name.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "legend.frameon": False,
}
_FEWEST_FOR_TSNE = 30
_NUMBERED_CLASSES = 15
_LINE = 22  # Letters, after which a name wraps.


def colour(number: int) -> str:
    """Past the first ten, hues a golden angle apart."""
    if number < len(_COLOURS):
        return _COLOURS[number]
    channels = colorsys.hls_to_rgb(number * 0.382 % 1, 0.3 + 0.14 * (number % 3), 0.7)
    return "#" + bytes(round(255 * each) for each in channels).hex()


def as_svg(figure: Figure, mark: str | None = None) -> bytes:
    content = io.BytesIO()
    # The reader draws the text, so it is no matter if Matplotlib's own font lacks a letter.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "evae"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None, "Description": mark})
    return content.getvalue()


def of_results(results: Results | None) -> dict[str, Figure]:
    results, figures = results or {}, {}
    with matplotlib.rc_context(_STYLE):
        if "confusion" in results:
            figures["confusion"] = _confusion(np.array(results["confusion"]), list(results["per_class"]))
        if "reliability" in results:
            figures["reliability"] = _reliability(np.array(results["reliability"]))
        if results.get("curves"):
            figures["roc"], figures["precision-recall"] = (_curves(results, roc=each) for each in (True, False))
        if "pairs" in results:
            figures["scatter"], figures["bland-altman"] = _agreement(results)
    return figures


def of_training(history: list[dict[str, float]]) -> dict[str, Figure]:
    with matplotlib.rc_context(_STYLE):
        return {"training": _training(history)} if history else {}


def map_points(found: Findings) -> np.ndarray:
    """Places in the unit square, close together for images whose latents are."""
    latents = found.pictures["latents"].numpy()
    points = np.pad(latents, ((0, 0), (0, 1)))[:, :2]
    if len(np.unique(latents, axis=0)) >= _FEWEST_FOR_TSNE and latents.shape[1] > 2:
        from sklearn.manifold import TSNE

        layout = TSNE(perplexity=min(20, len(latents) / 5), max_iter=350, angle=0.8, random_state=0)
        points = layout.fit_transform(latents)
    return np.asarray((points - points.min(0)) / np.ptp(points, axis=0).clip(min=1e-9))


def of_map(found: Findings, names: list[str]) -> Figure:
    points, predicted = map_points(found), found.facts["map"]["class"]
    with matplotlib.rc_context(_STYLE):
        figure = Figure((6, 4.5), layout="constrained")
        panel, shown = figure.subplots(), sorted(set(predicted))
        dots = [panel.plot(*points[np.equal(predicted, n)].T, ".", color=colour(n))[0] for n in shown]
        panel.set_axis_off()
        if names:
            figure.legend(dots[:24], [_wrapped(names[number]) for number in shown[:24]], loc="outside right upper")
    return figure


def _wrapped(name: str) -> str:
    return textwrap.fill(name, _LINE, max_lines=4, placeholder="…")


def _panel(height: float = 4.0) -> tuple[Figure, Axes]:
    figure = Figure((4.6, height), layout="constrained")
    return figure, figure.subplots()


def _in_percent(panel: Axes) -> None:
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def _confusion(counts: np.ndarray, names: list[str]) -> Figure:
    names, ticks = [*map(_wrapped, names)], np.arange(len(names)) + 0.5
    lines = max(name.count("\n") + 1 for name in names)
    side = max(4.0, min(9.0, 1.5 + 0.22 * lines * len(names)))
    figure = Figure((side + 0.6, side), layout="constrained")
    panel, shares = figure.subplots(), counts / counts.sum(1, keepdims=True).clip(min=1)
    panel.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1.15, edgecolors="white", linewidth=1)
    slanted, size = sum(map(len, names)) > 30, 9 if len(names) <= _NUMBERED_CLASSES else 6
    panel.set_xticks(ticks, names, rotation=45 * slanted, ha="right" if slanted else "center", fontsize=size)
    panel.set_yticks(ticks, names, fontsize=size)
    panel.set(xlabel="The model says", ylabel="The label says", ylim=(len(names), 0))
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)
    for row, column in np.argwhere(counts) if len(names) <= _NUMBERED_CLASSES else ():
        ink = "white" if shares[row, column] > 0.6 else "#1c2430"
        panel.text(column + 0.5, row + 0.5, str(counts[row, column]), ha="center", va="center", color=ink, size=8)
    return figure


def _reliability(bins: np.ndarray) -> Figure:
    (figure, panel), (confidence, accuracy, low, high) = _panel(), bins.T
    panel.plot([0, 1], [0, 1], "--", color=_GREY, linewidth=1, label="Perfect")
    errors = np.abs([accuracy - low, high - accuracy])
    panel.errorbar(confidence, accuracy, errors, fmt="o", color=colour(0), elinewidth=1, label="With 95% interval")
    panel.set(xlabel="How sure the model was", ylabel="How often it was right", xlim=(0, 1.03), ylim=(-0.03, 1.03))
    _in_percent(panel)
    panel.legend(loc="lower right")
    return figure


def _curves(results: Results, *, roc: bool) -> Figure:
    """Each class against the rest. A dot marks the model's own answers."""
    curves, lines, names = results["curves"], [], []
    rows = (len(curves) + 1) // 2 * max(_wrapped(name).count("\n") + 1 for name in curves)
    figure, panel = _panel(3.7 + 0.2 * rows)
    for number, name in enumerate(results["per_class"]):
        if (curve := curves.get(name)) is None:
            continue
        each, ink = results["per_class"][name], colour(number)
        if roc:
            lines += panel.plot(1 - np.array(curve["specificity"]), curve["sensitivity"], color=ink, linewidth=1.4)
            panel.plot(1 - each["specificity"], each["recall"], "o", color=ink, markersize=4)
        else:
            lines += panel.step(curve["sensitivity"], curve["precision"], color=ink, linewidth=1.4)
            panel.plot(each["recall"], each["precision"] or 0, "o", color=ink, markersize=4)
        names.append(f"{_wrapped(name)} ({each['auc' if roc else 'average_precision']:.2f})")
    if roc:
        panel.plot([0, 1], [0, 1], "--", color=_GREY, linewidth=1)
    across, up = ("1 − specificity", "Sensitivity") if roc else ("Sensitivity", "Positive predictive value")
    panel.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    _in_percent(panel)
    figure.legend(lines, names, loc="outside lower center", ncols=2, fontsize=8)
    return figure


def _agreement(results: Results) -> tuple[Figure, Figure]:
    """Values against labels, and Bland and Altman's plot (1986)."""
    (truth, values), (scatter, first), (differences, second) = np.array(results["pairs"]).T, _panel(), _panel()
    first.axline((truth.mean(),) * 2, slope=1, linestyle="--", color=_GREY, linewidth=1)
    first.plot(truth, values, ".", color=colour(0), alpha=0.5)
    first.set(xlabel="The label", ylabel="The model's value")
    second.plot((truth + values) / 2, values - truth, ".", color=colour(0), alpha=0.5)
    second.axhline(results["bias"], color=colour(1), linewidth=1, label=f"Bias {results['bias']:.3g}")
    for limit, name in zip(results["limits_of_agreement"], ("95% limits of agreement", None), strict=True):
        second.axhline(limit, color=colour(1), linewidth=1, linestyle="--", label=name)
    second.set(xlabel="Mean of the value and the label", ylabel="The value less the label")
    differences.legend(loc="outside lower center", ncols=2)
    return scatter, differences


def _training(history: list[dict[str, float]]) -> Figure:
    families: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for row in history for name in row if name not in ("step", "seconds")):
        family = name.rpartition("_")[2] if "_" in name else "losses"
        families.setdefault("KL divergence" if family == "kl" else family.capitalize(), []).append(name)
    figure = Figure((2.5 * len(families), 2.3), layout="constrained")
    panels = figure.subplots(1, len(families), squeeze=False)[0]
    for panel, (title, names) in zip(panels, families.items(), strict=True):
        for name, ink in zip(names, _COLOURS, strict=False):
            steps, values = zip(*((row["step"], row[name]) for row in history if name in row), strict=True)
            start = len(steps) // 30  # The first steps would flatten all the rest.
            panel.plot(steps[start:], values[start:], color=ink, linewidth=1.3, label=name.partition("_")[0])
        panel.set(title=title, xlabel="Step")
        panel.locator_params(nbins=3)
        panel.legend()
    return figure
