"""What a method hands to the loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

Losses = dict[str, Tensor]  # Scalars by name. Their sum is minimised.


@dataclass(frozen=True)
class Batch:
    """Images are (n, channels, *space), in 0-1."""

    images: Tensor  # Drawn from all training images,
    known: Tensor  # with their labels or −1,
    slots: Tensor  # and their positions in the stage's pool.
    labelled: Tensor  # Drawn from the labelled images,
    labels: Tensor  # with their labels.


Objective = Callable[[Batch, float], Losses]  # Takes a batch and the stage's progress, from 0 to 1.


@dataclass(frozen=True, eq=False)
class Group:
    """Parameters that one optimiser updates."""

    parameters: list[Tensor]
    optimiser: Literal["adam", "rmsprop", "muon"]
    rate: float
    scheduled: bool = True  # Whether the rate warms up and then falls to zero over the stage.
    dense: Sequence[Tensor] = ()  # Those of the parameters that only linear layers read, always under autocast.


@dataclass(frozen=True, eq=False)
class Update:
    """One gradient step."""

    objective: Objective
    groups: list[Group]


@dataclass(frozen=True)
class Stage:
    """A share of the budget, in which every batch gets each update in turn. Optimisers start afresh."""

    updates: list[Update]
    images: int = 0  # Sizes of the batch's two parts.
    labelled: int = 0
    share: float = 1.0
    pool: int | None = None  # Draw `images` from only this many, the same ones in every stage.
    start: Callable[[], None] | None = None  # Called on moving here from the stage before.


class Trainable(nn.Module):
    def stages(self) -> list[Stage]:
        raise NotImplementedError

    def after_step(self, step: int) -> None:
        """Called without gradients. `step` counts from 0 in each stage."""
