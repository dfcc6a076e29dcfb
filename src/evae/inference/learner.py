"""All the weights of a run: its method, and the validation that `fit` lays over it."""

from torch import Tensor

from evae.data.images import Inputs
from evae.data.targets import Targets
from evae.methods import method_named
from evae.methods.evae import EncapsulatedVAE
from evae.methods.method import ClassifierMethod
from evae.recipes.networks import Networks
from evae.tasks.task import Operating
from evae.training.cross_validation import CrossValidation, Folds
from evae.training.selection import HoldOutSelection
from evae.training.stages import Stage, Trainable
from evae.training.validation import Validation


class Learner(Trainable):
    def __init__(self, networks: Networks) -> None:
        super().__init__()
        recipe, held = networks.recipe, networks.recipe.held_out
        self.method = method_named(recipe.method)(networks)
        self.selection: Validation | None = None
        if held and recipe.views:
            self.selection = Validation(recipe.task, held)
        elif held:
            self.selection = HoldOutSelection(recipe.task, held, self._classification.teacher)

    def fit_two_views(self, inputs: Inputs, targets: Targets, folds: Folds) -> Operating:
        """The whole classifier, before the first step. Training then changes the generator alone."""
        method, features = self.method, inputs.features
        assert isinstance(method, EncapsulatedVAE) and method.two_views and features is not None
        part = method.two_views
        part.pair.couple(features, float(method.alpha() / method.critical_alpha()))
        if part.linear is None:
            return Operating()
        z = part.pair.of_all(features)
        head = CrossValidation(method.task, z, targets, folds).best(method.recipe.self_trains, self.selection)
        part.linear.load_state_dict({"weight": head.weight, "bias": head.bias})
        return Operating(background=head.background)

    @property
    def _classification(self) -> ClassifierMethod:
        return next(each for each in self.method.modules() if isinstance(each, ClassifierMethod))

    def stages(self) -> list[Stage]:
        if not isinstance(self.selection, HoldOutSelection):
            return self.method.stages()
        part = self._classification
        networks = [part.classifier, part.teacher]
        return self.selection.stages(self.method.stages(), networks, part.probabilities, part.recipe.self_trains)

    def after_step(self, step: int) -> None:
        self.method.after_step(step)

    def probabilities(self, x: Tensor) -> Tensor:
        raw = self.method.probabilities(x)
        return raw if self.selection is None else self.selection.calibrated(raw)
