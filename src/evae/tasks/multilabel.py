"""Any number of findings for each image, each of which may be unknown."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, normalize

from evae.analysis import metrics
from evae.analysis.intervals import Sample
from evae.data.conversion import is_no_finding
from evae.data.names import counterparts
from evae.data.targets import NO_FINDING, findings_text
from evae.tasks.ridge import Ridge
from evae.tasks.task import MeanTeacher, Operating, Task, best_scale

_NEWTON_STEPS = 12
_USUAL_SLOPE = 1.5  # From a standardised score to a logit.


class Multilabel(Task):
    headline = "auc"
    compared_by = "the Brier skill score"

    @property
    def prevalence(self) -> Tensor:
        return (torch.tensor(self.labels.counts) + 0.5) / (torch.tensor(self.labels.known[1:]) + 1)

    @property
    def thresholds(self) -> np.ndarray:
        """At its prevalence, a calibrated probability gives a finding the best sum of sensitivity and specificity."""
        return self.prevalence.clamp(0.02, 0.98).numpy()

    @property
    def priors(self) -> Tensor:
        return normalize(torch.cat([self.prevalence, (1 - self.prevalence).prod()[None] + 0.01]), p=1, dim=0)

    def kinds(self, targets: Tensor, known: Tensor, logits: Tensor) -> Tensor:
        """One of its findings at random, or none."""
        present = torch.where(targets < 0, logits > 0, targets == 1)
        return nn.functional.pad(present * (1 + torch.rand_like(logits)), (0, 1), value=0.5).argmax(1)

    def kind_names(self, names: Sequence[Any]) -> list[Any]:
        return [*names, NO_FINDING]

    def kind_named(self, label: Any, names: Sequence[Any]) -> int | None:
        return len(names) if is_no_finding(str(label)) else counterparts([label], names)[0]

    def blank_targets(self, count: int) -> Tensor:
        return torch.zeros(count, self.outputs, dtype=torch.int8)

    def soft_targets(self, targets: Tensor) -> Tensor:
        """The weight of each finding's presence, and then of its absence."""
        return torch.cat([targets == 1, targets == 0], 1).float()

    def loss(self, logits: Tensor, soft_targets: Tensor, smoothing: float = 0.0) -> Tensor:
        return -(soft_targets * logsigmoid(torch.cat([logits, -logits], 1))).sum(1) / math.sqrt(self.outputs)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def pseudo_labeller(self, kept: float) -> nn.Module:
        return MeanTeacher(self._completed)

    def _completed(self, probabilities: Tensor, targets: Tensor) -> Tensor:
        present = probabilities.where(targets < 0, targets)
        return torch.cat([present, 1 - present], 1)

    def balanced_scores(self, probabilities: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        errors = (probabilities - targets).square() * (targets >= 0)
        usual = ((self.prevalence - targets).square() * (targets >= 0)).sum(1).mean()
        return (1 - errors.sum(-1) / usual).double(), torch.full((len(targets),), 1 / len(targets)).double()

    def inverse_temperature(self, probabilities: Tensor, targets: Tensor) -> float:
        soft = self.soft_targets(targets) * self.outputs**0.5
        return best_scale(lambda scale: self.loss(self._scaled(probabilities, scale), soft))

    def calibrated(self, probabilities: Tensor, inverse_temperature: Tensor, bias: Tensor) -> Tensor:
        return self._scaled(probabilities, inverse_temperature).sigmoid()

    def _scaled(self, probabilities: Tensor, scale: Tensor) -> Tensor:
        """Logits, scaled about each finding's prevalence."""
        usual, bounded = self.prevalence.logit().to(probabilities), probabilities.clamp(1e-6, 1 - 1e-6)
        return usual + scale * ((bounded / (1 - bounded)).log() - usual)

    def linear(self, problem: Ridge, *, self_trains: bool) -> Tensor:
        known = problem.targets >= 0
        columns = [
            problem.of(rows).regression(column[rows].float(), self_trains=self_trains, binary=True)
            for column, rows in zip(problem.targets.T, known.T, strict=True)
        ]
        weights = torch.cat(columns, 1)
        scores = problem.pool @ weights[:-1]
        return torch.cat([weights[:-1], -scores.mean(0, keepdim=True)]) / scores.std(0, correction=0).clamp(min=1e-6)

    def calibration(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Platt scaling of each finding, with a normal prior that decides where it has few labels."""
        usual = torch.stack([torch.full((self.outputs,), _USUAL_SLOPE), self.prevalence.logit()], 1)
        x, line, known = torch.stack([scores, torch.ones_like(scores)], 2), usual.clone(), targets >= 0
        for _ in range(_NEWTON_STEPS):
            p = (x * line).sum(2).sigmoid()
            gradient = torch.einsum("nf,nfi->fi", (p - targets) * known, x) + (line - usual) / 2
            curvature = torch.einsum("nf,nfi,nfj->fij", p * (1 - p) * known, x, x) + torch.eye(2) / 2
            line -= torch.linalg.solve(curvature, gradient).clamp(-1, 1)
        return line[:, 0].clamp(min=0.05).diag(), line[:, 1]

    def decided(self, probabilities: np.ndarray) -> np.ndarray:
        return np.asarray(probabilities >= self.thresholds, np.int64)

    def rule(self, operating: Operating) -> dict[str, Any]:
        return {"answer": "probabilities >= thresholds", "thresholds": self.thresholds.tolist()}

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """In the finding that it is least sure of."""
        return np.asarray(np.where(self.decided(probabilities), probabilities, 1 - probabilities).min(1))

    def margin(self, probabilities: np.ndarray) -> np.ndarray:
        present, absent = probabilities / self.thresholds, (1 - probabilities) / (1 - self.thresholds)
        return np.asarray((np.abs(present - absent) / (present + absent)).min(1))

    def misses(self, probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
        wrong = (self.decided(probabilities) != targets) & (targets >= 0)
        return np.asarray((wrong * np.abs(probabilities - targets)).max(1))

    def doubt(self, probabilities: np.ndarray, targets: np.ndarray, operating: Operating) -> np.ndarray:
        """Each finding is a chance of a false alarm, so more of them need more certainty."""
        return np.asarray(self.misses(probabilities, targets) ** self.outputs)

    def one_against_the_rest(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def pooled(self, probabilities: np.ndarray, operating: Operating) -> np.ndarray:
        return np.asarray(probabilities.max(0))

    def pooled_target(self, targets: np.ndarray, operating: Operating) -> Any:
        return targets.max(0)

    def explained(self, logits: Tensor, label: int | None) -> Tensor:
        """By default, the finding that most exceeds its threshold."""
        return (logits - self.prevalence.logit().to(logits)).amax(1) if label is None else logits[:, label]

    def score(self, probabilities: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return metrics.macro_auc(probabilities, targets, weights)

    def metrics(
        self,
        probabilities: np.ndarray,
        names: Sequence[str],
        targets: np.ndarray,
        sample: Sample,
        operating: Operating,
        plots: bool,
    ) -> metrics.Results:
        found = metrics.findings(probabilities, self.decided(probabilities), names, targets, sample, plots)
        for each, threshold in zip(found["per_class"].values(), self.thresholds.tolist(), strict=True):
            each["threshold"] = threshold
        return found

    def columns(
        self, probabilities: np.ndarray, names: Sequence[Any], odd: np.ndarray, operating: Operating
    ) -> dict[str, Any]:
        labels = [findings_text(row, names) for row in self.decided(probabilities)]
        return self._labelled(labels, probabilities, names, odd)
