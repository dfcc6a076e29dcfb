"""How long a run gets, and how the recipe scales when that is long enough to go over the images many times."""

import itertools
import math
from dataclasses import replace

import torch

from evae.config import Config
from evae.recipes.presets import SMALL
from evae.recipes.recipe import Recipe
from evae.training.device import training_speed

_SCALES = (8 / 3, 2, 4 / 3)
_PASSES_TO_WIDEN = 30  # Over the images, times the square of the scale.
_MANY_PASSES = 40
_STEP_OVERHEAD = 0.01  # Seconds, for calling the step's operations from Python.


def budget_of(config: Config, recipe: Recipe, device: torch.device) -> tuple[int | None, float | None]:
    """Steps or minutes."""
    if config.steps or config.minutes:
        return config.steps, config.minutes
    if recipe.optimiser.epochs:
        return recipe.optimiser.epochs * math.ceil(recipe.data.images / recipe.optimiser.batch_size), None
    minutes = min(10.0, max(0.5, math.sqrt(recipe.data.images * recipe.data.pixels / 1.5e6)))
    return None, round(max(0.5, minutes / 3) if device.type == "cuda" else minutes, 1)


def for_budget(recipe: Recipe, config: Config, device: torch.device) -> Recipe:
    """Minutes can buy a wider classifier. Steps never do, and depend on no timing, so that they stay repeatable."""
    data = recipe.data
    if not (recipe.classifier.trunk == "conv" and len(data.shape) == 3 and recipe.classes and data.images > SMALL):
        return recipe
    steps, minutes = budget_of(config, recipe, device)
    speed = training_speed(device) if minutes else math.inf

    def passes(candidate: Recipe) -> float:
        count = steps or 60 * (minutes or 0) / (_STEP_OVERHEAD + _operations_per_step(candidate) / speed)
        return count * recipe.optimiser.batch_size / data.images

    for scale in _SCALES if minutes else ():
        widths = tuple(8 * round(each * scale / 8) for each in recipe.classifier.widths)
        wider = replace(recipe, classifier=replace(recipe.classifier, widths=widths))
        if passes(wider) >= _PASSES_TO_WIDEN * scale**2:
            recipe = wider
            break
    if passes(recipe) < _MANY_PASSES:
        return recipe
    pseudo_labels = replace(recipe.pseudo_labels, kept=max(0.85, recipe.pseudo_labels.kept), mixup=0.5)
    return replace(recipe, pseudo_labels=pseudo_labels, augmentation=replace(recipe.augmentation, shifts_at_test=True))


def _operations_per_step(recipe: Recipe) -> float:
    """Of the classifier's 3×3 convolutions: the teacher's pass, and the student's two on as many images."""
    widths, area = recipe.classifier.widths, math.prod(recipe.data.shape[1:]) / recipe.classifier.stride**2
    pairs = (a * b / 4**level + b * b / 4 ** (level + 1) for level, (a, b) in enumerate(itertools.pairwise(widths)))
    return 4 * recipe.optimiser.batch_size * 2 * 9 * area * (widths[0] ** 2 + sum(pairs))
