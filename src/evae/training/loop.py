"""The one training loop."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from evae.errors import EvaeError, some
from evae.progress import bar, log
from evae.run import Run
from evae.training import device as devices
from evae.training.batches import Batches, Material
from evae.training.budget import Budget, Clock
from evae.training.interrupts import stop_requests
from evae.training.optimisers import Optimiser, optimiser_for, schedule
from evae.training.precision import Backward
from evae.training.processes import Team
from evae.training.stages import Batch, Group, Trainable, Update

_RECORDS = 100  # Rows of history in a run. Only then does the host wait for the device.
_SAVES = 10
_RECOVERIES = 4


@dataclass
class Position:
    step: int = 0
    progress: float = 0.0
    stage: int = 0
    stage_step: int = 0
    seconds: float = 0.0
    recoveries: int = 0  # Each one has halved the learning rates.
    finished: bool = False


class Trainer:
    """Trains `method` in place."""

    def __init__(self, method: Trainable, material: Material, seed: int, team: Team) -> None:
        self.method, self.material, self.seed, self.team = method, material, seed, team
        self.stages = method.stages()
        smallest = min(size for stage in self.stages for size in (stage.images, stage.labelled) if size)
        if team.size > 1 and smallest < 2 * team.size:
            raise EvaeError(f"A batch of {smallest} cannot be shared by {team.size} processes. Raise --batch-size.")
        self.edges = [0.0, *itertools.accumulate(stage.share for stage in self.stages[:-1]), 1.0]
        self.position = Position()
        self.history: list[dict[str, float]] = []
        self.totals: dict[tuple[str, ...], tuple[Tensor, int]] = {}  # Names → summed losses, and their number.
        self._prepare_stage()
        material.images.keep_on_device(devices.room_for_data(team.device))

    def train(self, budget: Budget, save: Callable[[Run], None]) -> None:
        """`save` gets a sound snapshot at the start, at every tenth of the budget, on Ctrl-C and at the end."""
        self.method.train()
        self.running = self.method.running()
        self.team.start()
        self.sound, self.save = self._snapshot(), save
        clock, last = Clock(budget, self.position.progress), time.monotonic()
        with bar("Training") as show, stop_requests() as requests:
            save(self.sound)
            while not self.position.finished:
                before = self.position.progress
                self._step()
                now = time.monotonic()
                self.position.seconds, last = self.position.seconds + now - last, now
                after, stops = self.team.agree(clock.progress(self.position.step), bool(requests))
                self._advance(after)
                saves = stops or self.position.finished or int(after * _SAVES) > int(before * _SAVES)
                if saves or int(after * _RECORDS) > int(before * _RECORDS):
                    self._record(saves)
                if saves and not stops and after < 1:
                    log.debug(f"{after:4.0%}  step {self.position.step:,}, {clock.seconds_left(after):.0f} s left")
                if stops and not self.position.finished:
                    raise KeyboardInterrupt
                show(after)
        self.method.zero_grad()

    def _step(self) -> None:
        position = self.position
        start, end = self.span
        progress = min(1.0, max(0.0, (position.progress - start) / (end - start)))
        self._seed(self.team.rank + 1)
        batch = self.batches.draw(position.step)
        for update in self.stages[position.stage].updates:
            if position.step % update.every == 0:
                self.apply(update, batch, progress)
        with torch.no_grad():
            if self.team.size > 1:
                self.team.average(self.running)
                self._seed(0)
            self.method.after_step(position.stage_step)
        position.step += 1
        position.stage_step += 1

    def _seed(self, stream: int) -> None:
        """Random numbers follow from the step, so a run resumes exactly, and with any number of processes."""
        devices.seed(hash((self.seed, self.position.step, stream)) % 2**32, self.team.device)

    def apply(self, update: Update, batch: Batch, progress: float) -> None:
        names, values = self.backwards[update](lambda: update.objective(batch, progress))
        with torch.no_grad():
            for group in update.groups:
                factor = schedule(self.position.stage_step, progress) if group.scheduled else 1.0
                self.optimisers[group].step(group.rate * factor / 2**self.position.recoveries)
        total, count = self.totals.get(names, (0, 0))
        self.totals[names] = values + total, count + 1

    def _advance(self, progress: float) -> None:
        """A stage that starts afresh gets at least one step, so that even the smallest budget runs them all."""
        position = self.position
        position.progress = progress
        while not position.finished and progress >= self.edges[position.stage + 1]:
            wanting = position.stage_step < self.stages[position.stage].least_steps
            if wanting and progress < self.edges[position.stage + 2]:
                return
            position.finished = position.stage + 1 == len(self.stages)
            if not position.finished:
                position.stage += 1
                stage = self.stages[position.stage]
                if stage.start:
                    with torch.no_grad():
                        stage.start(self.material.held_out(position.step))
                        self.team.copy_leader(self.method)
                self._prepare_stage(keep_optimisers=stage.continues)
                if not stage.continues:
                    position.stage_step = 0
                    return

    def _prepare_stage(self, *, keep_optimisers: bool = False) -> None:
        self.stages, number = self.method.stages(), self.position.stage
        stage, breaks = self.stages[number], [n for n, each in enumerate(self.stages) if not each.continues]
        first, end = max(n for n in breaks if n <= number), min((n for n in breaks if n > number), default=-1)
        self.span = self.edges[first], self.edges[end]
        self.batches = Batches(self.material, self.seed, stage, self.team.rank, self.team.size)
        groups = [group for update in stage.updates for group in update.groups]
        optimisers = self.optimisers.values() if keep_optimisers else map(optimiser_for, groups)
        self.optimisers: dict[Group, Optimiser] = dict(zip(groups, optimisers, strict=True))
        self.backwards = {update: Backward(update, self.team) for update in stage.updates}

    def _record(self, saves: bool) -> None:
        means: dict[str, float] = {}
        self.team.average([total for total, _ in self.totals.values()])
        for names, (total, count) in self.totals.items():
            means |= zip(names, (total / count).tolist(), strict=True)
        self.totals = {}
        self.history.append({"step": self.position.step, "seconds": round(self.position.seconds, 3), **means})
        broken = [name for name, mean in means.items() if not math.isfinite(mean)]
        if saves and not broken:
            snapshot = self._snapshot()
            tensors = snapshot.weights | snapshot.training
            broken = [name for name, tensor in tensors.items() if not tensor.sum().isfinite()]
            if not broken:
                self.sound = snapshot
                self.save(snapshot)
        if broken:
            self._recover(f"{some(broken, 3)} became NaN or infinite by step {self.position.step:,}")

    def _recover(self, fault: str) -> None:
        recoveries = self.position.recoveries + 1
        self.restore(self.sound)
        if recoveries > _RECOVERIES:
            raise EvaeError(
                f"Training failed: {fault}, even at 1/{2**_RECOVERIES} of the learning rate. "
                "Lower alpha, raise sigma, or check a network of your own for overflow."
            )
        self.position.recoveries = recoveries
        log.warning(f"{fault}. Going back to step {self.position.step:,} with half the learning rate.")

    def _optimiser_state(self) -> dict[str, Tensor]:
        state = (tensor for optimiser in self.optimisers.values() for tensor in optimiser.state)
        return {f"optimiser.{number}": tensor for number, tensor in enumerate(state)}

    def _snapshot(self) -> Run:
        training = {} if self.position.finished else _copied(self._optimiser_state())
        return Run({"position": asdict(self.position)}, _copied(self.method.state_dict()), training, [*self.history])

    def restore(self, run: Run) -> None:
        self.position, self.history = Position(**run.description["position"]), [*run.history]
        self.method.load_state_dict(run.weights)
        self._prepare_stage()
        for name, tensor in self._optimiser_state().items():
            tensor.copy_(run.training[name])


def _copied(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
