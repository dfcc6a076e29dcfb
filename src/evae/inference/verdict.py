"""What the test on held-out labels showed, in numbers and in words."""

from typing import Any

from evae.inference.model import Model
from evae.methods import method_named
from evae.training.selection import HoldOutSelection

_TIE = 0.05  # An interval that lies within this much of 0 shows that there is little to choose.
_FEWEST_GROUPS = 3
_FAIR_STEPS = 50  # With fewer, the labels-only classifier loses for want of training alone.

_HEADLINES = {
    "helped": "The unlabelled images helped.",
    "hurt": "The unlabelled images made the classifier worse, so it was finished on the labels alone.",
    "no difference": "The unlabelled images made little difference.",
    "too few labels": "There are too few labels to tell whether the unlabelled images helped.",
    "too little time": "There was too little time to tell whether the unlabelled images helped.",
}


def comparison(model: Model) -> dict[str, Any]:
    """`verdict` is helped, hurt, no difference, too few labels, too little time or not compared."""
    selection, kept = model.selection, "labels only" if _labels_only(model) else "all images"
    if reason := _why_not_compared(model):
        return {"verdict": "not compared", "kept": kept, "text": reason}
    if selection is None:
        needed = "8 labels" if model.recipe.views else "about 40 labels, five or more in a class,"
        text = (
            "No labels could be set aside for a test, so the probabilities are not calibrated either. "
            f"That takes {needed} in groups that can be kept apart."
        )
        return {"verdict": "too few labels", "kept": kept, "text": f"{_HEADLINES['too few labels']} {text}"}
    steps = int(selection.labels_only_steps) if isinstance(selection, HoldOutSelection) else None
    if steps and selection.labels_only_won and selection.probabilities[0].equal(selection.probabilities[1]):
        text = "Learning the labels took the whole budget, so the classifier used those alone. Give it more minutes."
        return {"verdict": "too little time", "kept": kept, "text": f"{_HEADLINES['too little time']} {text}"}
    from scipy.special import stdtrit

    (alone, helped), error = selection.scores()
    groups, gain = int(selection.groups.max()) + 1, helped - alone
    half = float(stdtrit(groups - 1, 0.975)) * error if groups >= _FEWEST_GROUPS else 2.0
    low, high = min(gain, max(-1.0, gain - half)), max(gain, min(1.0, gain + half))
    undecided = "no difference" if max(-low, high) < _TIE else "too few labels"
    verdict = "helped" if low > 0 else "hurt" if high < 0 else undecided
    if verdict == "helped" and steps and steps < _FAIR_STEPS:
        verdict = "too little time"
    among = f" from {groups:,} group{'s' * (groups > 1)}" if groups < len(selection.labels) else ""
    how, shorter = (
        ("held-out", f", in a shorter training of {steps:,} steps") if steps else ("cross-validated, unweighted", "")
    )
    text = (
        f"{_HEADLINES[verdict]} On {len(selection.labels):,} {how} labels{among}, {model.task.compared_by} was "
        f"{helped:.1%} with them and {alone:.1%} from the labels alone{shorter}: "
        f"{100 * gain:+.1f} points (95% interval {100 * low:+.1f} to {100 * high:+.1f}). "
        f"The classifier from {kept} was kept, and then trained on every label."
    )
    return {
        "verdict": verdict,
        "kept": kept,
        "held_out": len(selection.labels),
        "labels_only": alone,
        "all_images": helped,
        "gain": gain,
        "interval": [low, high],
        "sharpness": float(selection.inverse_temperature) if isinstance(selection, HoldOutSelection) else 1.0,
        "text": text,
    }


def _labels_only(model: Model) -> bool:
    recipe = model.recipe
    if method_named(recipe.method).holds_out:
        return not recipe.self_trains or (model.selection is not None and model.selection.labels_only_won)
    return recipe.method in ("supervised", "bnn")


def _why_not_compared(model: Model) -> str | None:
    recipe = model.recipe
    if recipe.held_out is None:
        return "Only the default recipe tests itself on held-out labels. Use `evae evaluate` on labels of your own."
    if model.operating.background is not None:
        return (
            "The labels are of whole groups, so the model learned which images show the class, from the labels alone."
        )
    if recipe.views and recipe.data.labels.task in ("ordinal", "regression"):
        return "The unlabelled images shaped the coupled latents, and no model without them was trained to compare."
    if recipe.data.images == recipe.data.labelled:
        return "Every image has a label, so there are no unlabelled ones to judge."
    if not recipe.pseudo_labels.consistency:
        return "The classifier learned from the labels alone, as was asked."
    if model.data.continued and not recipe.views:
        return "This run continues one that had seen the unlabelled images, so there is none without them to compare."
    if model.selection is None and not model.snapshot.state.finished:
        return "Training stopped before its test on held-out labels. Resume it."
    if model.data.labels == b"":  # As in run format 1.
        return "This run was made without a test on held-out labels. Train it again to get one."
    return None
