"""All the weights of a run: its method, and the hold-out selection that `fit` lays over the method's stages."""

from torch import Tensor

from evae.methods import method_named
from evae.methods.method import ClassifierMethod
from evae.recipes.networks import Networks
from evae.training.selection import HoldOutSelection
from evae.training.stages import Stage, Trainable


class Learner(Trainable):
    def __init__(self, networks: Networks) -> None:
        super().__init__()
        recipe, held = networks.recipe, networks.recipe.held_out
        self.method = method_named(recipe.method)(networks)
        self.selection = HoldOutSelection(recipe.task, held, self._classification.teacher) if held else None

    @property
    def _classification(self) -> ClassifierMethod:
        return next(each for each in self.method.modules() if isinstance(each, ClassifierMethod))

    def stages(self) -> list[Stage]:
        if self.selection is None:
            return self.method.stages()
        part = self._classification
        networks = [part.classifier, part.teacher]
        return self.selection.stages(self.method.stages(), networks, part.probabilities, part.recipe.self_trains)

    def after_step(self, step: int) -> None:
        self.method.after_step(step)

    def probabilities(self, x: Tensor) -> Tensor:
        raw = self.method.probabilities(x)
        return raw if self.selection is None else self.selection.calibrated(raw)
