"""One grade for each image, of several that have an order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evae.analysis import metrics
from evae.analysis.intervals import Sample
from evae.data.conversion import in_order
from evae.tasks.multiclass import Multiclass
from evae.tasks.ridge import Ridge
from evae.tasks.task import Operating

_SPREAD = 0.6  # Of a soft target over the neighbouring grades (Diaz and Marathe, 2019).
_WEAKEST = 0.4  # Correlation. Below it, spreading the answers out would spread only noise.


class Ordinal(Multiclass):
    headline = "kappa"
    compared_by = "the share of the grades' variance explained"

    @property
    def _moments(self) -> tuple[float, float]:
        """The mean rank among the labels, and its variance."""
        priors, ranks = self.priors.double().numpy(), np.arange(self.outputs)
        return float(priors @ ranks), float(priors @ (ranks - priors @ ranks) ** 2)

    def soft_targets(self, targets: Tensor) -> Tensor:
        ranks = torch.arange(self.outputs, device=targets.device)
        return (-0.5 * ((ranks - targets[:, None]) / _SPREAD).square()).softmax(1)

    def balanced_scores(self, probabilities: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        errors = probabilities.double() @ torch.arange(self.outputs).double() - targets
        return 1 - errors.square() / self._moments[1], torch.full(targets.shape, 1 / len(targets)).double()

    def linear(self, problem: Ridge, *, self_trains: bool) -> Tensor:
        return problem.regression(problem.targets.float(), self_trains=self_trains)

    def calibration(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Bayes' rule, with a score that is normal around a line through the ranks: an adjacent-category model."""
        ranks, offset, slope, noise = torch.arange(self.outputs).float(), 0.0, 1.0, 1.0
        if len(torch.unique(targets)) > 1:
            covariance = torch.stack([scores[:, 0], targets.float()]).cov()
            slope = max(1e-3, float(covariance[0, 1] / covariance[1, 1]))
            offset = float((scores[:, 0] - slope * targets).mean())
            noise = float((scores[:, 0] - slope * targets).var()) + 0.02 * slope**2
        centres = offset + slope * ranks
        return centres[None] / noise, self.priors.log() - centres.square() / (2 * noise)

    def _stretched(self, probabilities: np.ndarray) -> np.ndarray:
        """The expected rank leans to the middle. This undoes that, which is what maximises kappa."""
        (mean, variance), ranks = self._moments, np.arange(self.outputs)
        expected = probabilities @ ranks
        correlation = np.sqrt((1 - (probabilities @ ranks**2 - expected**2) / variance).clip(_WEAKEST**2, 1))
        return np.asarray((mean + (expected - mean) / correlation).clip(0, self.outputs - 1))

    def decided(self, probabilities: np.ndarray) -> np.ndarray:
        return np.asarray(self._stretched(probabilities).round().astype(np.int64))

    def rule(self, operating: Operating) -> dict[str, Any]:
        answer = f"round(mean + (E[rank] - mean) / sqrt(max({_WEAKEST**2:.2f}, 1 - Var[rank] / variance))), clipped"
        return {"answer": answer, **dict(zip(("mean", "variance"), self._moments, strict=True))}

    def margin(self, probabilities: np.ndarray) -> np.ndarray:
        return np.asarray(probabilities.max(1))

    def misses(self, probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.asarray((self.decided(probabilities) != targets) * np.abs(self._stretched(probabilities) - targets))

    def explained(self, logits: Tensor, label: int | None) -> Tensor:
        """How much higher the grade is."""
        ranks = torch.linspace(-1, 1, self.outputs).to(logits)
        return logits @ ranks if label is None else super().explained(logits, label)

    def score(self, probabilities: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return metrics.kappa(self.decided(probabilities), targets, weights)

    def metrics(
        self,
        probabilities: np.ndarray,
        names: Sequence[str],
        targets: np.ndarray,
        sample: Sample,
        operating: Operating,
        plots: bool,
    ) -> metrics.Results:
        ordered = in_order(names, self.labels.order) if len(names) > self.outputs else [*names]
        ranks = np.array([ordered.index(name) for name in names])
        found = metrics.grades(ranks[self.decided(probabilities)], ranks[targets], sample)
        return found | super().metrics(probabilities, names, targets, sample, operating, plots)
