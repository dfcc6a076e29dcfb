"""Virtual adversarial training (Miyato et al., 2018), alone and with entropy minimisation."""

from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div, normalize

from evae.methods.method import ClassifierMethod, entropy, frozen_statistics
from evae.training.stages import Batch, Losses


class VAT(ClassifierMethod):
    minimises_entropy = False

    def forward(self, batch: Batch, progress: float) -> Losses:
        losses = {"labels": cross_entropy(self.classifier(self.augment(batch.labelled)), batch.labels)}
        x = self.augment(batch.inputs, 0)
        with frozen_statistics(self.classifier):
            clean, perturbation = self.adversary(x)
            losses["adversarial"] = divergence(clean.detach(), self.classifier(x + perturbation))
        return losses | {"entropy": entropy(clean)} if self.minimises_entropy else losses

    def adversary(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The clean logits, and the perturbation of length ε that changes them most, after one power iteration."""
        epsilon, xi = self.recipe.baselines.epsilon, self.recipe.baselines.xi
        # A small ξ vanishes in bfloat16, so it costs two passes in float32.
        with torch.autocast(x.device.type, enabled=False) if xi else nullcontext():
            with torch.set_grad_enabled(self.minimises_entropy):
                clean = self.classifier(x)
            probe = ((xi or epsilon / 4) * unit(torch.randn_like(x))).requires_grad_()
            (gradient,) = torch.autograd.grad(divergence(clean.detach(), self.classifier(x + probe)), probe)
        return clean, epsilon * unit(gradient)

    def batch_sizes(self) -> tuple[int, int]:
        size = self.recipe.optimiser.batch_size
        return size, max(2, size // 2)  # The labels have a pass of their own.


class VATEntMin(VAT):
    minimises_entropy = True


def divergence(target: Tensor, logits: Tensor) -> Tensor:
    return kl_div(logits.log_softmax(1), target.log_softmax(1), reduction="batchmean", log_target=True)


def unit(directions: Tensor) -> Tensor:
    rows = directions.flatten(1)
    rows = rows / rows.abs().amax(1, keepdim=True).clamp(min=1e-30)  # Or the squares of a tiny gradient underflow.
    return normalize(rows).view(directions.shape)
