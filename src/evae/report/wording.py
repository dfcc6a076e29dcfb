"""Results in words: for a reader without machine learning, and for a paper's methods."""

import math
import platform
from dataclasses import dataclass
from typing import Any

import torch

from evae import __version__
from evae.analysis.metrics import Results
from evae.errors import some
from evae.inference import estimation, verdict
from evae.inference.model import Model

_MEASURES = {
    "balanced_accuracy": ("Balanced accuracy", "how often it is right, with every class counting equally"),
    "auc": (
        "AUC",
        "how well it tells images with a finding from those without, where 0.5 is guessing and 1 is perfect",
    ),
    "kappa": ("Quadratic kappa", "how well its grades agree with the labels, where 0 is guessing and 1 is perfect"),
    "mae": ("Mean absolute error", "how far its value is from the label on average, in the labels' units"),
}
# From the share of the way between guessing and perfect that the worse end of the interval has come.
_USES = (
    (
        0.8,
        "good",
        "It is good enough to sort images like these in bulk, with a person checking samples and the unsure ones.",
    ),
    (0.5, "fair", "It is good enough to order a worklist or to propose labels, if a person checks every answer."),
    (0.0, "weak", "It does better than guessing, but it is not good enough to rely on for any one image. Label more."),
)
_USELESS = "It has not been shown to do better than guessing. Do not use its answers. Label more."
_WEAK_RECALL, _FEW_IMAGES = 0.6, 10
_FEW_FOR_A_TREND, _WORTHWHILE = 50, 0.015  # Labels; and the gain from doubling them.
_CITED = {
    "facebook/dinov2-small": "DINOv2-small (Oquab et al., 2024)",
    "timm/convnext_tiny.fb_in22k": "ConvNeXt-tiny (Liu et al., 2022)",
}


@dataclass(frozen=True)
class Headline:
    name: str
    meaning: str
    value: str
    interval: str
    measured_on: str
    grade: str
    use: str
    caveats: list[str]


def headline(results: Results | None, source: str) -> Headline | None:
    """`source` says which labels these are."""
    if results is None or results[measure := results["headline"]] is None:
        return None
    low, high = results[f"{measure}_interval"] or [results[measure]] * 2
    classes = {name: each for name, each in results.get("per_class", {}).items() if each["images"]}
    chance = {"balanced_accuracy": 1 / max(2, len(classes)), "auc": 0.5}.get(measure, 0)
    skill = 1 - high / max(results["mae_of_a_constant"], 1e-30) if measure == "mae" else (low - chance) / (1 - chance)
    weak = [
        f"{name} ({each['found']:,} of {each['images']:,})"
        for name, each in classes.items()
        if each["recall"] < _WEAK_RECALL
    ]
    few = [name for name, each in results.get("per_class", {}).items() if each["images"] < _FEW_IMAGES]
    grade, use = next(((grade, use) for least, grade, use in _USES[bool(weak) :] if skill > least), ("none", _USELESS))
    caveats = [f"It finds few of: {some(weak, 8)}."] * bool(weak)
    caveats += [f"Under {_FEW_IMAGES} {results['unit']} each are too few to judge it on: {some(few, 8)}."] * bool(few)
    among = f" from {results['groups']:,} groups" * (results["groups"] < results["labelled"])
    shown = [figure(measure, each) for each in (results[measure], low, high)]
    measured_on = f"{results['labelled']:,} {results['unit']}{among} {source}"
    return Headline(*_MEASURES[measure], shown[0], f"{shown[1]} to {shown[2]}", measured_on, grade, use, caveats)


def figure(measure: str, value: float) -> str:
    if measure in ("auc", "average_precision", "kappa", "r2", "calibration_error"):
        return f"{value:.3f}"
    return (
        f"{value:.3g}"
        if measure in ("mae", "bias") and abs(value) < 1000
        else f"{value:,.0f}"
        if measure in ("mae", "bias")
        else f"{value:.1%}"
    )


def trend(results: Results, with_half: float | None) -> str:
    """Whether more labels still pay, from the headline that half of them would have given."""
    measure = results["headline"]
    if with_half is None or not math.isfinite(with_half) or results["labelled"] < _FEW_FOR_A_TREND:
        return "It is too early to tell how much more labels will add."
    gain = (with_half - results[measure]) / max(with_half, 1e-30) if measure == "mae" else results[measure] - with_half
    advice = "More labels still pay." if gain > _WORTHWHILE else "More labels now seem to add little."
    return f"{advice} A random half of them gives {figure(measure, with_half)}."


def own_source(model: Model) -> str:
    return "of the training labels, by cross-validation" if model.recipe.views else "held out from the training labels"


def leading(model: Model) -> tuple[Results | None, str]:
    """The results that a run leads with, and which labels they are on."""
    return (model.test, "of the test split") if model.test else (estimation.results(model), own_source(model))


def in_brief(model: Model) -> list[str]:
    found = headline(*leading(model))
    lines = (
        [f"{found.name} {found.value} (95% interval {found.interval}), on {found.measured_on}.", found.use]
        if found
        else []
    )
    return [*lines, verdict.comparison(model)["text"]]


def title(task: str, names: list[Any]) -> str:
    if not names:
        return "Image generator"
    what = {
        "multiclass": "Classifier",
        "multilabel": "Detector of findings",
        "ordinal": "Grader",
        "regression": "Estimator",
    }[task]
    return f"{what}: {some(names, 4)}"


def methods(model: Model, images: int, labelled: int, found: Headline | None) -> str:
    """A paragraph to paste, with the counts of all the data that `model` or its like was trained on."""
    data, recipe = model.data, model.recipe
    kind = "volumes" if len(recipe.data.shape) == 4 else "images"
    libraries = f"Python {platform.python_version()}, PyTorch {torch.__version__.partition('+')[0]}"
    method = (
        "an Encapsulated Variational Autoencoder (Bai, Quan and Luo, 2019)"
        if recipe.method == "evae"
        else f"the method `{recipe.method}`"
    )
    parts = [
        f"We trained {method} on {images:,} {kind}, of which {labelled:,} were labelled, "
        f"with evae (report by version {__version__}; {libraries}; seed {model.config.seed})."
    ]
    networks = [
        _CITED.get(each.source, each.name) + f" at {each.side} pixels" * bool(each.side) for each in model.backbones
    ]
    size = "×".join(map(str, recipe.data.shape[1:]))
    parts += [
        f"Features came from the frozen, pretrained {' and '.join(networks)}."
        if networks
        else f"The networks were trained from scratch at {size}, for {model.snapshot.state.step:,} steps."
    ]
    if recipe.views and model.classes:
        parts += [
            "Two linear VAEs, one on each view, were coupled on all images, and a ridge-regularised linear head read "
            "their latents and the views' principal components."
        ]
    if (
        model.classes
        and verdict.comparison(model)["kept"] == "all images"
        and recipe.data.labels.task in ("multiclass", "multilabel")
    ):
        parts += [
            "Unlabelled images were used by self-training."
            if model.operating.background is None
            else "Labels of whole groups were learned by multiple-instance learning (Andrews et al., 2002)."
        ]
    if data.suggested:
        parts += [f"{data.suggested:,} of the labelled images were chosen by uncertainty herding (Bae et al., 2025)."]
    if found:
        parts += [f"{found.name} was {found.value} (95% CI {found.interval}) on {found.measured_on}."]
        if "training labels" in found.measured_on and len({*data.weights}) > 1:
            parts += ["Those labels were post-stratified by the model's margin (Holt and Smith, 1979)."]
        parts += [
            "Groups and identical images stayed on one side of each split, and counted as one draw in the intervals."
        ]
    return " ".join(parts)
