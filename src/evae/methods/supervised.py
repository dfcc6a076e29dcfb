"""Labels only: the EVAE's classifier, without its unlabelled images."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from evae.methods.method import Averaging
from evae.methods.networks import Networks
from evae.nets.classifiers import Classifier
from evae.training.stages import Batch, Losses

# Smoothed labels regularise, but leave the network too unsure. Its logits are scaled up again for use.
_SMOOTHING = 0.1
_SHARPENING = 1.4


class Supervised(Averaging):
    def __init__(self, networks: Networks, classifier: Classifier | None = None) -> None:
        super().__init__(networks, classifier)
        self.smoothing, self.sharpening = (0.0, 1.0) if self.recipe.paper else (_SMOOTHING, _SHARPENING)

    def forward(self, batch: Batch, progress: float) -> Losses:
        return self.supervised(batch, progress)

    def supervised(self, batch: Batch, progress: float) -> Losses:
        return self.taught(batch, progress, None)

    def taught(self, batch: Batch, progress: float, guesses: Tensor | None) -> Losses:
        """The losses, for a caller that has the averaged network's `guesses` at `batch.images`, if any are wanted."""
        logits = self.classifier(self.augment(batch.labelled))
        return {"labels": cross_entropy(logits, batch.labels, label_smoothing=self.smoothing)}

    def batch_sizes(self) -> tuple[int, int]:
        return 0, self.recipe.batch_size

    def read(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.embed(x)
        return (self.predictor().head(features) * self.sharpening).softmax(1), features

    def logits(self, x: Tensor) -> Tensor:
        return super().logits(x) * self.sharpening
