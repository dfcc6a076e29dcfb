"""Mean Teacher (Tarvainen and Valpola, 2017)."""

import math

from torch.nn.functional import cross_entropy

from evae.methods.method import ClassifierMethod
from evae.recipes.networks import Networks
from evae.training.stages import Batch, Losses

WEIGHT = 3.0  # On the squared distance between the two softmaxes.


class MeanTeacher(ClassifierMethod):
    def __init__(self, networks: Networks) -> None:
        super().__init__(networks, ema=True)

    def forward(self, batch: Batch, progress: float) -> Losses:
        teacher = self.teacher(self.augment(batch.inputs, 0)).softmax(1)
        labelled, student = self.both(self.augment(batch.labelled), self.augment(batch.inputs))
        ramp = math.exp(-5 * (1 - min(1, 4 * progress)) ** 2)
        return {
            "labels": cross_entropy(labelled, batch.labels),
            "consistency": WEIGHT * ramp * (student.softmax(1) - teacher).square().sum(1).mean(),
        }
