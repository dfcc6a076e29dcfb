"""CUDA graphs. A step is a thousand small kernels, which Python takes several times longer to launch than they run."""

from collections.abc import Callable

import torch
from torch import Tensor

from evae.training.stages import Batch, Losses, Objective

_EAGER_CALLS = 2  # In which libraries load their kernels and choose their algorithms.


class Graphed:
    """Records `step` once and then replays it, with the same results and random numbers as when it is called.

    It must not read a tensor from the host, copy one from there, or keep any state in Python.
    """

    def __init__(self, step: Objective, device: torch.device) -> None:
        self.step, self.device, self.calls = step, device, 0
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)

    def __call__(self, batch: Batch, progress: Tensor) -> Losses:
        """The next call overwrites the losses."""
        self.calls += 1
        with torch.cuda.device(self.device):
            if self.calls <= _EAGER_CALLS:
                return self._on_stream(lambda: self.step(batch, progress))
            if self.calls == _EAGER_CALLS + 1:
                self.batch, self.progress = Batch(*map(Tensor.clone, vars(batch).values())), progress.clone()
                with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                    self.losses = self.step(self.batch, self.progress)
            for recorded, given in zip(vars(self.batch).values(), vars(batch).values(), strict=True):
                recorded.copy_(given)
            self.progress.copy_(progress)
            self.graph.replay()
        return self.losses

    def _on_stream(self, work: Callable[[], Losses]) -> Losses:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result = work()
        torch.cuda.current_stream().wait_stream(self.stream)
        return result
