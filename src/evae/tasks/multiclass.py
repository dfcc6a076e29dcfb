"""One class for each image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from evae.analysis import metrics
from evae.analysis.intervals import Sample
from evae.data.names import counterparts
from evae.tasks import discriminant
from evae.tasks.pseudo_labels import ClassBalancedPseudoLabels
from evae.tasks.ridge import Ridge
from evae.tasks.task import Operating, Task, best_scale

_USUAL_SCALE = 2.0  # From a linear head's scores to logits.
_FEWEST_EACH, _MOST_BIAS = 50, 0.8  # Unlabelled images for each class; and in logits, for a model that guesses.
_LEAST_PRIOR = 0.1  # Of an even share. Label smoothing keeps a network from going far below that.


class Multiclass(Task):
    headline = "balanced_accuracy"
    compared_by = "balanced accuracy"

    @property
    def priors(self) -> Tensor:
        counts = torch.tensor(self.labels.counts or (1,))
        return counts / counts.sum()

    def kinds(self, targets: Tensor, known: Tensor, logits: Tensor) -> Tensor:
        return targets.where(known, logits.argmax(1))

    def kind_named(self, label: Any, names: Sequence[Any]) -> int | None:
        return counterparts([label], names)[0]

    def blank_targets(self, count: int) -> Tensor:
        return torch.zeros(count, dtype=torch.long)

    def soft_targets(self, targets: Tensor) -> Tensor:
        return one_hot(targets, self.outputs).float()

    def loss(self, logits: Tensor, soft_targets: Tensor, smoothing: float = 0.0) -> Tensor:
        return cross_entropy(logits, soft_targets.lerp(soft_targets.mean(1, keepdim=True), smoothing), reduction="none")

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def pseudo_labeller(self, kept: float) -> nn.Module:
        return ClassBalancedPseudoLabels(self.priors, kept)

    def balanced_scores(self, probabilities: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        weights = 1 / (targets.bincount()[targets] * len(torch.unique(targets))).double()
        return (torch.from_numpy(self.decided(probabilities.numpy())) == targets).double(), weights

    def inverse_temperature(self, probabilities: Tensor, targets: Tensor) -> float:
        logits = probabilities.clamp(min=1e-30).log()
        return best_scale(lambda scale: cross_entropy(scale * logits, targets, reduction="sum"))

    def calibrated(self, probabilities: Tensor, inverse_temperature: Tensor, bias: Tensor) -> Tensor:
        return (probabilities.clamp(min=1e-30).log() * inverse_temperature + bias).softmax(-1)

    def bias_for(self, unlabelled: np.ndarray) -> np.ndarray:
        """A network that has memorised few labels under-calls rare classes, the more so the harder the task.

        The best balanced answers have the priors' shares if they are all right, and even shares if they are guesses.
        The bias moves the shares toward the point between that fits this model, and is near 0 where it is sure.
        """
        bias = np.zeros(self.outputs)
        if self.balanced and self.labels.task == "multiclass" and len(unlabelled) >= _FEWEST_EACH * self.outputs:
            skill = np.sqrt(min(1, unlabelled.var(0).sum() / max(1e-9, 1 - np.square(unlabelled.mean(0)).sum())))
            wanted, most = skill * self.priors.numpy() + (1 - skill) / self.outputs, _MOST_BIAS * (1 - skill)
            for _ in range(100):
                called = np.bincount(self.decided(unlabelled * np.exp(bias)), minlength=self.outputs) / len(unlabelled)
                bias = (bias + 0.2 * (wanted - called)).clip(-most, most)
        return bias

    def linear(self, problem: Ridge, *, self_trains: bool) -> Tensor:
        return discriminant.weights(problem, self.outputs, self_trains=self_trains)

    def calibration(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The scores know no priors, so those are added."""
        measured = torch.tensor(self.labels.counts)[targets] > 1  # A class's only label was scored without any.
        logits, offset = _USUAL_SCALE * scores[measured], torch.from_numpy(self.decision_priors).log()
        scale = best_scale(lambda each: cross_entropy(each * logits + offset, targets[measured], reduction="sum"), 2)
        return _USUAL_SCALE * scale * torch.eye(self.outputs), offset

    @property
    def decision_priors(self) -> np.ndarray:
        """The answer is the class whose probability is the greatest multiple of these."""
        priors = self.priors.clamp(min=_LEAST_PRIOR / self.outputs).numpy()
        return priors if self.balanced else np.ones_like(priors)

    def decided(self, probabilities: np.ndarray) -> np.ndarray:
        return np.asarray((probabilities / self.decision_priors).argmax(-1))

    def rule(self, operating: Operating) -> dict[str, Any]:
        return {"answer": "argmax(probabilities / priors)", "priors": self.decision_priors.tolist()}

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        return np.asarray(probabilities[np.arange(len(probabilities)), self.decided(probabilities)])

    def margin(self, probabilities: np.ndarray) -> np.ndarray:
        odds = np.sort(probabilities.astype(np.float64) / self.decision_priors, 1)
        return np.asarray((odds[:, -1] - odds[:, -2]) / odds.sum(1))

    def worth_labelling(self, probabilities: np.ndarray) -> np.ndarray:
        """More, where the class may be one that has few labels."""
        odds, rarity = probabilities / self.decision_priors, np.maximum(self.labels.counts, 1) ** -0.5
        return np.asarray(super().worth_labelling(probabilities) * (odds @ rarity) / odds.sum(1))

    def misses(self, probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.asarray((self.decided(probabilities) != targets) * self.confidence(probabilities))

    def doubt(self, probabilities: np.ndarray, targets: np.ndarray, operating: Operating) -> np.ndarray:
        """A label that the model would give itself is never doubted. More classes take more certainty."""
        best, given = self.confidence(probabilities), probabilities[np.arange(len(targets)), targets]
        return np.asarray(best / (best + given * (self.outputs - 1) ** 0.5))

    def one_against_the_rest(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(targets[:, None] == np.arange(self.outputs), np.int8)

    def pooled(self, probabilities: np.ndarray, operating: Operating) -> np.ndarray:
        if operating.background is None:
            return super().pooled(probabilities, operating)
        floored = probabilities.astype(np.float64).clip(min=1e-30)
        odds = (floored / floored[:, operating.background, None]).max(0)
        return np.asarray(odds / odds.sum(), np.float32)

    def pooled_target(self, targets: np.ndarray, operating: Operating) -> Any:
        found = {*targets.tolist()}
        found = found - {operating.background} or found
        return found.pop() if len(found) == 1 else None

    def explained(self, logits: Tensor, label: int | None) -> Tensor:
        """The log-odds of the class."""
        decided = self.decided(self.probabilities(logits).detach().cpu().numpy())
        chosen = one_hot(torch.from_numpy(decided if label is None else np.full_like(decided, label)), self.outputs)
        return (logits * (chosen - (1 - chosen) / (self.outputs - 1)).to(logits)).sum(1)

    def score(self, probabilities: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return metrics.balanced_accuracy(self.decided(probabilities) == targets, targets, weights)

    def metrics(
        self,
        probabilities: np.ndarray,
        names: Sequence[str],
        targets: np.ndarray,
        sample: Sample,
        operating: Operating,
        plots: bool,
    ) -> metrics.Results:
        """Names past the outputs are classes that the model lacks, and gets always wrong."""
        padded = np.pad(probabilities, ((0, 0), (0, len(names) - self.outputs)))
        return metrics.classification(padded, self.decided(probabilities), names, targets, sample, plots)

    def columns(
        self, probabilities: np.ndarray, names: Sequence[Any], odd: np.ndarray, operating: Operating
    ) -> dict[str, Any]:
        return self._labelled([names[each] for each in self.decided(probabilities)], probabilities, names, odd)
