"""What a method hands to the loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from evae.nets.layers import BATCH_NORMS

Losses = dict[str, Tensor]  # Scalars by name. Their sum is minimised.


@dataclass(frozen=True)
class Batch:
    """Pixels are (n, channels, *space), in 0-1. Inputs are those pixels or their features, as the view has it."""

    inputs: Tensor  # Drawn from all training images,
    pixels: Tensor
    targets: Tensor  # with their targets,
    known: Tensor  # which count only where this is true,
    rows: Tensor  # their positions among the training images,
    slots: Tensor  # and their positions in the stage's pool.
    labelled: Tensor  # Inputs drawn from the labelled images,
    labels: Tensor  # with their labels.


@dataclass(frozen=True)
class HeldOut:
    """The labelled images that stages with `holds_out` do not train on."""

    step: int  # How far the run has come.
    batches: Callable[[], Iterator[Tensor]]
    labels: Tensor
    groups: Tensor  # Numbers. Images with the same one are not independent.
    every_label: Callable[[], tuple[Tensor, Tensor]]  # A sample of all labelled images, held out or not.


Objective = Callable[[Batch, float], Losses]  # Takes a batch and the stage's progress, from 0 to 1.


@dataclass(frozen=True, eq=False)
class ParameterGroup:
    """Parameters that one optimiser updates."""

    parameters: list[Tensor]
    optimiser: Literal["adam", "rmsprop", "muon"]
    learning_rate: float
    scheduled: bool = True  # Whether the learning rate warms up and then falls to zero over the stage.


@dataclass(frozen=True, eq=False)
class Update:
    """One gradient step."""

    objective: Objective
    groups: list[ParameterGroup]
    every: int = 1  # Steps. It is left out of the others.


@dataclass(frozen=True)
class Stage:
    """A share of the budget, in which every batch gets each update in turn."""

    updates: list[Update]
    images: int = 0  # Sizes of the batch's two parts.
    labelled: int = 0
    share: float = 1.0
    pool: int | None = None  # Draw `images` from only this many, the same ones in every stage.
    start: Callable[[HeldOut], None] | None = None  # Called on moving here from the stage before.
    continues: bool = False  # The optimisers, their schedule and the progress run on from the stage before.
    holds_out: bool = False
    least_steps: int = 0  # For these it may also use up the share of the next stage, which must continue it.


class Trainable(nn.Module):
    def stages(self) -> list[Stage]:
        """Asked again after each `start`, which may change all but the stages' shares."""
        raise NotImplementedError

    def after_step(self, step: int) -> None:
        """Called without gradients. `step` counts from 0 in each stage that does not continue another."""

    def running(self) -> list[Tensor]:
        """The sums and averages over batches, which several processes must pool.

        These are BatchNorm's statistics, and the buffers that a module names in its attribute `pooled`.
        """
        found = []
        for module in self.modules():
            norm = isinstance(module, BATCH_NORMS) and module.training
            names = ("running_mean", "running_var") if norm else getattr(module, "pooled", ())
            found += [getattr(module, name) for name in names]
        return [tensor for tensor in found if tensor is not None]
