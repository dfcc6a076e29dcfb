"""One number for each image. Networks and heads work in standard deviations from the labels' mean."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evae.analysis import metrics
from evae.analysis.intervals import Sample
from evae.data.conversion import number_in
from evae.tasks.ridge import Ridge
from evae.tasks.task import MeanTeacher, Operating, Task

COVERAGE = 0.9  # Of the intervals in predictions and figures.


class Regression(Task):
    headline = "mae"
    lower_is_better = True
    compared_by = "the share of the variance explained"

    @property
    def priors(self) -> Tensor:
        """The generator's kinds are ranges with equally many labels."""
        return torch.ones(ranges := len(self.labels.quantiles) - 1) / ranges

    def kinds(self, targets: Tensor, known: Tensor, logits: Tensor) -> Tensor:
        values = targets.where(known, self.probabilities(logits)[:, 0])
        return torch.bucketize(values, values.new_tensor(self.labels.quantiles[1:-1]))

    def kind_names(self, names: Sequence[Any]) -> list[Any]:
        """The middle of each range."""
        return [f"{(low + high) / 2:.4g}" for low, high in pairwise(self.labels.quantiles)]

    def kind_named(self, label: Any, names: Sequence[Any]) -> int | None:
        number = number_in(str(label))
        return None if number is None else int(np.searchsorted(self.labels.quantiles[1:-1], number))

    def blank_targets(self, count: int) -> Tensor:
        return torch.zeros(count)

    def _standardised(self, values: Tensor) -> Tensor:
        return (values - self.labels.moments[0]) / self.labels.moments[1]

    def soft_targets(self, targets: Tensor) -> Tensor:
        """The value times its weight, and that weight."""
        return torch.stack([self._standardised(targets), torch.ones_like(targets)], 1)

    def loss(self, logits: Tensor, soft_targets: Tensor, smoothing: float = 0.0) -> Tensor:
        weighted, weights = soft_targets.unbind(1)
        return weights * nn.functional.huber_loss(logits[:, 0], weighted / weights, reduction="none")

    def probabilities(self, logits: Tensor) -> Tensor:
        """Within the range of the labels."""
        mean, deviation = self.labels.moments
        return (mean + deviation * logits).clamp(self.labels.quantiles[0], self.labels.quantiles[-1])

    def pseudo_labeller(self, kept: float) -> nn.Module:
        return MeanTeacher(self._completed)

    def _completed(self, values: Tensor, targets: Tensor) -> Tensor:
        return self.soft_targets(values[:, 0].where(targets.isnan(), targets))

    def balanced_scores(self, probabilities: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        errors = (probabilities[..., 0] - targets).double() / self.labels.moments[1]
        return 1 - errors.square(), torch.full(targets.shape, 1 / len(targets)).double()

    def linear(self, problem: Ridge, *, self_trains: bool) -> Tensor:
        return problem.regression(self._standardised(problem.targets), self_trains=self_trains)

    def calibration(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return torch.eye(1), torch.zeros(1)

    def decided(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities[..., 0]

    def interval(
        self, probabilities: np.ndarray, operating: Operating, coverage: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Conformal, from the errors on unseen labels. Too few for the coverage are taken as normal."""
        errors, values = operating.errors, self.decided(probabilities)
        if (rank := math.ceil(coverage * (len(errors) + 1))) <= len(errors):
            half = errors[rank - 1]
        else:
            deviation = float(np.sqrt(np.mean(np.square(errors)))) if errors else self.labels.moments[1]
            half = max([NormalDist(0, deviation).inv_cdf((1 + coverage) / 2) if deviation else 0, *errors[-1:]])
        return values - half, values + half

    def rule(self, operating: Operating) -> dict[str, Any]:
        half = float(self.interval(np.zeros((1, 1)), operating, COVERAGE)[1][0])
        return {"answer": "value ± half_width", "half_width": half, "coverage": COVERAGE}

    def margin(self, probabilities: np.ndarray) -> np.ndarray:
        return np.zeros(len(probabilities))

    def misses(self, probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(self.decided(probabilities) - targets))

    def operating(self, probabilities: np.ndarray, targets: np.ndarray, known: Operating) -> Operating:
        return Operating(np.sort(self.misses(probabilities, targets)).tolist())

    def doubt(self, probabilities: np.ndarray, targets: np.ndarray, operating: Operating) -> np.ndarray:
        """It passes 0.8 at twice the half-width of the interval."""
        errors, high = self.misses(probabilities, targets), self.interval(probabilities * 0, operating, COVERAGE)[1]
        return np.asarray(errors / (errors + high / 2 + 1e-12))

    def pooled_target(self, targets: np.ndarray, operating: Operating) -> Any:
        return targets.mean()

    def explained(self, logits: Tensor, label: int | None) -> Tensor:
        return logits[:, 0]

    def score(self, probabilities: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return metrics.mae(self.decided(probabilities), targets, weights)

    def metrics(
        self,
        probabilities: np.ndarray,
        names: Sequence[str],
        targets: np.ndarray,
        sample: Sample,
        operating: Operating,
        plots: bool,
    ) -> metrics.Results:
        low, high = self.interval(probabilities, operating, COVERAGE)
        return metrics.numbers(
            self.decided(probabilities).astype(float), low, high, targets.astype(float), sample, plots
        )

    def columns(
        self, probabilities: np.ndarray, names: Sequence[Any], odd: np.ndarray, operating: Operating
    ) -> dict[str, Any]:
        low, high = self.interval(probabilities, operating, COVERAGE)
        return {"value": self.decided(probabilities), "low": low, "high": high}
