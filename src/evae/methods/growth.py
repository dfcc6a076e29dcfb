"""How long a run gets, and how the recipe grows when that is long enough to go over the images many times."""

import itertools
import math
from dataclasses import replace

import torch

from evae.config import Config
from evae.methods.recipe import SMALL, Recipe
from evae.training.device import training_speed

_SCALES = (8 / 3, 2, 4 / 3)
_PASSES_TO_WIDEN = 30  # Over the images, times the square of the scale.
_MANY_PASSES = 40
_STEP_OVERHEAD = 0.01  # Seconds, for calling the step's operations from Python.


def budget_of(config: Config, recipe: Recipe, device: torch.device) -> tuple[int | None, float | None]:
    """Steps or minutes."""
    if config.steps or config.minutes:
        return config.steps, config.minutes
    if recipe.paper:
        epochs = 100 if recipe.shape[0] == 1 else 50  # Table 1's "num of batch".
        return epochs * math.ceil(recipe.images / recipe.batch_size), None
    minutes = min(10.0, max(0.5, math.sqrt(recipe.images * recipe.pixels / 1.5e6)))
    return None, round(max(0.5, minutes / 3) if device.type == "cuda" else minutes, 1)


def grown(recipe: Recipe, config: Config, device: torch.device) -> Recipe:
    """Minutes can buy a wider classifier. Steps never do, and depend on no timing, so that they stay repeatable."""
    convolves = len(recipe.shape) == 3 and not (recipe.paper or recipe.features or recipe.registered)
    if not (convolves and recipe.classes and recipe.images > SMALL):
        return recipe
    steps, minutes = budget_of(config, recipe, device)
    speed = training_speed(device) if minutes else math.inf

    def passes(candidate: Recipe) -> float:
        count = steps or 60 * (minutes or 0) / (_STEP_OVERHEAD + _operations_per_step(candidate) / speed)
        return count * recipe.batch_size / recipe.images

    for scale in _SCALES if minutes else ():
        wider = replace(
            recipe, classifier_widths=tuple(8 * round(each * scale / 8) for each in recipe.classifier_widths)
        )
        if passes(wider) >= _PASSES_TO_WIDEN * scale**2:
            recipe = wider
            break
    if passes(recipe) < _MANY_PASSES:
        return recipe
    return replace(recipe, kept=0.85, mix=0.5, augmentation=replace(recipe.augmentation, nudged=True))


def _operations_per_step(recipe: Recipe) -> float:
    """Of the classifier's 3×3 convolutions: forward for the guesses, and forward and back for about as many images."""
    widths, area = recipe.classifier_widths, math.prod(recipe.shape[1:]) / recipe.stride**2
    pairs = (a * b / 4**level + b * b / 4 ** (level + 1) for level, (a, b) in enumerate(itertools.pairwise(widths)))
    return 4 * recipe.batch_size * 2 * 9 * area * (widths[0] ** 2 + sum(pairs))
