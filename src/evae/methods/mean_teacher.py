"""Mean Teacher (Tarvainen and Valpola, 2017)."""

import math

from torch.nn.functional import cross_entropy

from evae.methods.method import Averaging
from evae.training.stages import Batch, Losses

WEIGHT = 3.0  # On the squared distance between the two softmaxes.


class MeanTeacher(Averaging):
    always_averages = True

    def forward(self, batch: Batch, progress: float) -> Losses:
        teacher = self.predictor()(self.augment(batch.images, 0)).softmax(1)
        labelled, student = self.both(self.augment(batch.labelled), self.augment(batch.images))
        ramp = math.exp(-5 * (1 - min(1, 4 * progress)) ** 2)
        return {
            "labels": cross_entropy(labelled, batch.labels),
            "consistency": WEIGHT * ramp * (student.softmax(1) - teacher).square().sum(1).mean(),
        }
