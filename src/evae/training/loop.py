"""The one training loop."""

import itertools
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor

from evae.data.preprocessing import Images
from evae.errors import EvaeError, some
from evae.progress import bar, log
from evae.run import Run
from evae.training import device as devices
from evae.training.batches import Batches
from evae.training.budget import Budget, Clock
from evae.training.optimisers import optimiser_for, schedule
from evae.training.precision import Backward
from evae.training.stages import Batch, Trainable, Update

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

    def __init__(self, method: Trainable, images: Images, labels: np.ndarray, seed: int) -> None:
        self.method, self.images, self.labels, self.seed = method, images, labels, seed
        self.stages = method.stages()
        self.edges = [0.0, *itertools.accumulate(stage.share for stage in self.stages[:-1]), 1.0]
        self.position = Position()
        self.history: list[dict[str, float]] = []
        self.totals: dict[tuple[str, ...], tuple[Tensor, int]] = {}  # Names → summed losses, and their number.
        self._prepare_stage()
        images.keep_on_device(devices.room_for_data(images.device))

    def train(self, budget: Budget, save: Callable[[Run], None]) -> None:
        """`save` gets a sound snapshot at the start, at every tenth of the budget, on Ctrl-C and at the end."""
        self.method.train()
        self.sound, self.save = self._snapshot(), save
        clock, last = Clock(budget, self.position.progress), time.monotonic()
        with bar("Training") as show, _stop_requests() as stops:
            save(self.sound)
            while not self.position.finished:
                before = self.position.progress
                self._step()
                now = time.monotonic()
                self.position.seconds, last = self.position.seconds + now - last, now
                self._advance(after := clock.progress(self.position.step))
                saves = bool(stops) or self.position.finished or int(after * _SAVES) > int(before * _SAVES)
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
        start, end = self.edges[position.stage : position.stage + 2]
        progress = min(1.0, max(0.0, (position.progress - start) / (end - start)))
        batch = self.batches.draw(position.step)
        for update in self.stages[position.stage].updates:
            self.apply(update, batch, progress)
        with torch.no_grad():
            self.method.after_step(position.stage_step)
        position.step += 1
        position.stage_step += 1

    def apply(self, update: Update, batch: Batch, progress: float) -> None:
        names, values = self.backwards[update](lambda: update.objective(batch, progress))
        with torch.no_grad():
            for group in update.groups:
                factor = schedule(self.position.stage_step, progress) if group.scheduled else 1.0
                self.optimisers[group].step(group.rate * factor / 2**self.position.recoveries)
        total, count = self.totals.get(names, (0, 0))
        self.totals[names] = values + total, count + 1

    def _advance(self, progress: float) -> None:
        """Moves on by one stage at most, so that even the smallest budget runs them all."""
        position = self.position
        position.progress = progress
        if progress >= self.edges[position.stage + 1]:
            position.finished = position.stage + 1 == len(self.stages)
            if not position.finished:
                position.stage, position.stage_step = position.stage + 1, 0
                if start := self.stages[position.stage].start:
                    with torch.no_grad():
                        start()
                self._prepare_stage()

    def _prepare_stage(self) -> None:
        stage = self.stages[self.position.stage]
        self.batches = Batches(self.images, self.labels, self.seed, stage)
        self.optimisers = {group: optimiser_for(group) for update in stage.updates for group in update.groups}
        self.backwards = {update: Backward(update, self.images.device) for update in stage.updates}

    def _record(self, saves: bool) -> None:
        means: dict[str, float] = {}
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
        random = {f"random.{kind}": state for kind, state in devices.random_state(self.images.device).items()}
        training = {} if self.position.finished else _copied(self._optimiser_state() | random)
        return Run({"position": asdict(self.position)}, _copied(self.method.state_dict()), training, [*self.history])

    def restore(self, run: Run) -> None:
        self.position, self.history = Position(**run.description["position"]), [*run.history]
        self.method.load_state_dict(run.weights)
        self._prepare_stage()
        for name, tensor in self._optimiser_state().items():
            tensor.copy_(run.training[name])
        random = {name.removeprefix("random."): state for name, state in run.training.items()}
        devices.set_random_state(self.images.device, random)


def _copied(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Holds back Ctrl-C and SIGTERM until the step is whole. A second one acts at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def hold(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(number, handlers[number])

    handlers = {int(each): signal.signal(each, hold) or signal.SIG_DFL for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
