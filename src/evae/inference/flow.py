"""A run's flow decoder: its network, its budget, and how far it has been trained."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from evae.methods.flow_matching import FlowMatching
from evae.recipes.recipe import FlowRecipe
from evae.training.loop import Snapshot, TrainingState
from evae.training.precision import lowest_dtype


@dataclass
class FlowDescription:
    recipe: FlowRecipe
    steps: int | None  # The budget, as one of these two.
    minutes: float | None
    images: int = 0  # That it has been trained on.
    position: TrainingState | None = None


@dataclass
class Flow:
    description: FlowDescription
    method: FlowMatching
    snapshot: Snapshot

    @classmethod
    def of(cls, description: FlowDescription, tensors: dict[str, Tensor] | None = None) -> Flow:
        """A new one, or one with a run's weights and optimisers' state."""
        method = FlowMatching(description.recipe)
        optimisers = {name: each for name, each in (tensors or {}).items() if name.startswith("optimiser.")}
        weights = {name: each for name, each in (tensors or method.state_dict()).items() if name not in optimisers}
        method.load_state_dict(weights)
        return cls(description, method, Snapshot(description.position or TrainingState(), weights, optimisers))

    @property
    def summary(self) -> dict[str, int]:
        size = max(self.description.recipe.autoencoder.space)
        return {"size": size, "images": self.description.images, "steps": self.snapshot.state.step}

    @cached_property
    def decode(self) -> Callable[[Tensor], Tensor]:
        """From latent grids to colour images."""
        device = self.method.mean.device
        return self.description.recipe.autoencoder.decoder(device, lowest_dtype(device))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "decode"}
