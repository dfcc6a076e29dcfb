"""The one training loop."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from evae.errors import EvaeError, some
from evae.progress import bar, log
from evae.training import device as devices
from evae.training.batches import Batches, TrainingData
from evae.training.budget import Budget, Clock
from evae.training.interrupts import stop_requests
from evae.training.optimisers import optimiser_for, schedule
from evae.training.precision import fast_arithmetic
from evae.training.processes import ProcessGroup
from evae.training.stages import Batch, ParameterGroup, Trainable, Update

_RECORDS = 100  # Rows of history in a run. Only then does the host wait for the device.
_SAVES = 10
_RECOVERIES = 4


@dataclass
class TrainingState:
    step: int = 0
    progress: float = 0.0
    stage: int = 0
    stage_step: int = 0
    seconds: float = 0.0
    recoveries: int = 0  # Each one has halved the learning rates.
    finished: bool = False


@dataclass(frozen=True)
class Snapshot:
    state: TrainingState
    weights: dict[str, Tensor]
    optimisers: dict[str, Tensor] = field(default_factory=dict)  # Until training has finished.
    history: list[dict[str, float]] = field(default_factory=list)


class Trainer:
    """Trains `learner` in place."""

    def __init__(self, learner: Trainable, data: TrainingData, seed: int, processes: ProcessGroup) -> None:
        self.learner, self.data, self.seed, self.processes = learner, data, seed, processes
        self.stages = learner.stages()
        smallest = min(size for stage in self.stages for size in (stage.images, stage.labelled) if size)
        if processes.size > 1 and smallest < 2 * processes.size:
            raise EvaeError(
                f"A batch of {smallest} cannot be shared by {processes.size} processes. Raise --batch-size."
            )
        self.edges = [0.0, *itertools.accumulate(stage.share for stage in self.stages[:-1]), 1.0]
        self.state = TrainingState()
        self.optimisers: dict[ParameterGroup, tuple[torch.optim.Optimizer, list[Tensor]]] = {}
        self.history: list[dict[str, float]] = []
        self.totals: dict[tuple[str, ...], tuple[Tensor, int]] = {}  # Names → summed losses, and their number.
        self._prepare_stage()
        data.inputs.images.keep_on_device(devices.room_for_data(processes.device))

    def train(self, budget: Budget, save: Callable[[Snapshot], None]) -> None:
        """`save` gets a sound snapshot at the start, at every tenth of the budget, on Ctrl-C and at the end."""
        self.learner.train()
        self.running = self.learner.running()
        self.processes.start()
        self.last_sound, self.save = self._snapshot(), save
        clock, last = Clock(budget, self.state.progress), time.monotonic()
        with bar("Training") as show, stop_requests() as requests:
            save(self.last_sound)
            while not self.state.finished:
                before = self.state.progress
                self._step()
                now = time.monotonic()
                self.state.seconds, last = self.state.seconds + now - last, now
                after, stops = self.processes.synchronise(clock.progress(self.state.step), bool(requests))
                self._advance(after)
                saves = stops or self.state.finished or int(after * _SAVES) > int(before * _SAVES)
                if saves or int(after * _RECORDS) > int(before * _RECORDS):
                    self._record(saves)
                if saves and not stops and after < 1:
                    log.debug(f"{after:4.0%}  step {self.state.step:,}, {clock.seconds_left(after):.0f} s left")
                if stops and not self.state.finished:
                    raise KeyboardInterrupt
                show(after)

    def _step(self) -> None:
        state = self.state
        start, end = self.span
        progress = min(1.0, max(0.0, (state.progress - start) / (end - start)))
        self._seed(self.processes.rank + 1)
        batch = self.batches.draw(state.step)
        for update in self.stages[state.stage].updates:
            if state.step % update.every == 0:
                self.apply(update, batch, progress)
        with torch.no_grad():
            if self.processes.size > 1:
                self.processes.average(self.running)
                self._seed(0)
            self.learner.after_step(state.stage_step)
        state.step += 1
        state.stage_step += 1

    def _seed(self, stream: int) -> None:
        """Random numbers follow from the step, so a run resumes exactly, and with any number of processes."""
        devices.seed(hash((self.seed, self.state.step, stream)) % 2**32, self.processes.device)

    def apply(self, update: Update, batch: Batch, progress: float) -> None:
        parameters = [parameter for group in update.groups for parameter in group.parameters]
        with fast_arithmetic(self.processes.device):
            losses = self.processes.evaluate(parameters, lambda: update.objective(batch, progress))
        names, values = tuple(losses), torch.stack(list(losses.values()))
        torch.autograd.backward(values.sum())
        with torch.no_grad():
            for group in update.groups:
                optimiser, _ = self.optimisers[group]
                factor = schedule(self.state.stage_step, progress) if group.scheduled else 1
                optimiser.param_groups[0]["lr"] = group.learning_rate * factor / 2**self.state.recoveries
                optimiser.step()
        for parameter in parameters:
            parameter.grad = None
        total, count = self.totals.get(names, (0, 0))
        self.totals[names] = values.detach() + total, count + 1

    def _advance(self, progress: float) -> None:
        """A stage that starts afresh gets at least one step, so that even the smallest budget runs them all."""
        state = self.state
        state.progress = progress
        while not state.finished and progress >= self.edges[state.stage + 1]:
            wanting = state.stage_step < self.stages[state.stage].least_steps
            if wanting and progress < self.edges[state.stage + 2]:
                return
            state.finished = state.stage + 1 == len(self.stages)
            if not state.finished:
                state.stage += 1
                stage = self.stages[state.stage]
                if stage.start:
                    with torch.no_grad():
                        stage.start(self.data.held_out(state.step))
                        self.processes.copy_leader(self.learner)
                self._prepare_stage(keep_optimisers=stage.continues)
                if not stage.continues:
                    state.stage_step = 0
                    return

    def _prepare_stage(self, *, keep_optimisers: bool = False) -> None:
        self.stages, number = self.learner.stages(), self.state.stage
        stage, breaks = self.stages[number], [n for n, each in enumerate(self.stages) if not each.continues]
        first, end = max(n for n in breaks if n <= number), min((n for n in breaks if n > number), default=-1)
        self.span = self.edges[first], self.edges[end]
        self.batches = Batches(self.data, self.seed, stage, self.processes.rank, self.processes.size)
        groups = [group for update in stage.updates for group in update.groups]
        optimisers = self.optimisers.values() if keep_optimisers else map(optimiser_for, groups)
        self.optimisers = dict(zip(groups, optimisers, strict=True))

    def _record(self, saves: bool) -> None:
        means: dict[str, float] = {}
        self.processes.average([total for total, _ in self.totals.values()])
        for names, (total, count) in self.totals.items():
            means |= zip(names, (total / count).tolist(), strict=True)
        self.totals = {}
        self.history.append({"step": self.state.step, "seconds": round(self.state.seconds, 3), **means})
        broken = [name for name, mean in means.items() if not math.isfinite(mean)]
        if saves and not broken:
            snapshot = self._snapshot()
            tensors = snapshot.weights | snapshot.optimisers
            broken = [name for name, tensor in tensors.items() if not tensor.sum().isfinite()]
            if not broken:
                self.last_sound = snapshot
                self.save(snapshot)
        if broken:
            self._recover(f"{some(broken, 3)} became NaN or infinite by step {self.state.step:,}")

    def _recover(self, fault: str) -> None:
        recoveries = self.state.recoveries + 1
        self.restore(self.last_sound)
        if recoveries > _RECOVERIES:
            raise EvaeError(
                f"Training failed: {fault}, even at 1/{2**_RECOVERIES} of the learning rate. "
                "Lower alpha, raise sigma, or check a network of your own for overflow."
            )
        self.state.recoveries = recoveries
        log.warning(f"{fault}. Going back to step {self.state.step:,} with half the learning rate.")

    def _optimiser_state(self) -> dict[str, Tensor]:
        state = (tensor for _, tensors in self.optimisers.values() for tensor in tensors)
        return {f"optimiser.{number}": tensor for number, tensor in enumerate(state)}

    def _snapshot(self) -> Snapshot:
        optimisers = {} if self.state.finished else _copied(self._optimiser_state())
        return Snapshot(replace(self.state), _copied(self.learner.state_dict()), optimisers, [*self.history])

    def restore(self, snapshot: Snapshot) -> None:
        self.state, self.history = replace(snapshot.state), [*snapshot.history]
        self.learner.load_state_dict(snapshot.weights)
        self._prepare_stage()
        for name, tensor in self._optimiser_state().items() if snapshot.optimisers else ():
            tensor.copy_(snapshot.optimisers[name])


def _copied(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
