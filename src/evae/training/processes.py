"""Several processes that train one model, as `torchrun` or `evae fit --devices` starts them."""

import atexit
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, cast

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from evae.errors import EvaeError
from evae.progress import place
from evae.training.stages import Losses

_SETTING_UP = timedelta(hours=12)  # One process may have to read all the data, or to run a backbone over it.
_TRAINING = timedelta(seconds=50)  # A machine that falls silent for this long ends the job.


def backend_for(device: torch.device) -> str:
    """Windows has no NCCL."""
    return "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"


class ProcessGroup:
    """This process's place among the others. Alone, every exchange with them does nothing."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.rank, self.size = device, 0, 1
        self.backend: Any = None
        self._wrappers: dict[tuple[int, ...], DistributedDataParallel] = {}

    @classmethod
    @contextmanager
    def joined(cls, device: torch.device) -> Iterator[ProcessGroup]:
        group = cls(device)
        group.rank, group.size = place()
        if group.size == 1:
            yield group
            return
        if device.type == "mps":
            raise EvaeError("PyTorch cannot share training between processes on MPS. Use one process, or the CPU.")
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if not distributed.is_initialized():  # It then stays, for the fits that follow in this process.
            backend, rendezvous = backend_for(device), os.environ.get("EVAE_RENDEZVOUS")
            distributed.init_process_group(backend, rendezvous, _SETTING_UP, group.size, group.rank)
            if backend == "nccl":
                atexit.register(distributed.destroy_process_group)
        try:
            yield group
        except RuntimeError as error:
            if not isinstance(error, distributed.DistError) and "gloo" not in str(error):
                raise
            raise EvaeError("Another process of this job has stopped. Continue the run with --resume.") from error

    @property
    def is_leader(self) -> bool:
        """Only the leader writes."""
        return self.rank == 0

    def broadcast(self, value: Any) -> None:
        """From the leader to the others, who `receive`."""
        if self.size > 1:
            distributed.broadcast_object_list([value])

    def receive(self) -> Any:
        received = [None]
        distributed.broadcast_object_list(received)
        if isinstance(received[0], Exception):
            raise received[0]
        return received[0]

    @contextmanager
    def broadcasting_errors(self) -> Iterator[None]:
        """A mistake that only the leader can notice is raised in those who receive too."""
        try:
            yield
        except (EvaeError, OSError) as error:
            self.broadcast(error)
            raise

    def start(self) -> None:
        """Waits until all are ready to train. From then on, none waits long for another."""
        if self.size > 1:
            distributed.all_reduce(ready := torch.ones(1, device=self.device))
            ready.item()
            self.backend = distributed.new_group(timeout=_TRAINING)

    def average(self, tensors: Sequence[Tensor]) -> None:
        """In place, in one exchange."""
        if self.size > 1 and tensors:
            flat = torch.cat([tensor.flatten().float() for tensor in tensors])
            distributed.all_reduce(flat, group=self.backend)
            for tensor, part in zip(tensors, (flat / self.size).split([each.numel() for each in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))

    def copy_leader(self, module: nn.Module) -> None:
        """Machines round differently, so what each has computed for itself is replaced by the leader's."""
        for tensor in module.state_dict().values() if self.size > 1 else ():
            whole = tensor.contiguous()
            distributed.broadcast(whole, 0, group=self.backend)
            tensor.copy_(whole)

    def synchronise(self, progress: float, stops: bool) -> tuple[float, bool]:
        """The furthest progress, and whether any process was asked to stop."""
        if self.size == 1:
            return progress, stops
        both = torch.tensor([progress, stops], dtype=torch.float64, device=self.device)
        distributed.all_reduce(both, distributed.ReduceOp.MAX, self.backend)
        return float(both[0]), bool(both[1])

    def evaluate(self, parameters: Sequence[Tensor], objective: Callable[[], Losses]) -> Losses:
        """The losses, made so that their backward pass averages the gradients of `parameters` over the processes.

        Each set of parameters has a DDP wrapper of its own. So in Algorithm 1 no wrapper waits for the fixed VAE.
        """
        if self.size == 1:
            return objective()
        key = tuple(map(id, parameters))
        if key not in self._wrappers:
            warnings.filterwarnings("ignore", "find_unused_parameters=True was specified")
            self._wrappers[key] = DistributedDataParallel(
                _Owner(parameters), process_group=self.backend, find_unused_parameters=True
            )
        return cast(Losses, self._wrappers[key](objective))


class _Owner(nn.Module):
    def __init__(self, parameters: Sequence[Tensor]) -> None:
        super().__init__()
        self.own = nn.ParameterList(parameters)

    def forward(self, objective: Callable[[], Losses]) -> Losses:
        return objective()
