"""How far through its steps or its minutes a run is."""

import math
import time
from dataclasses import dataclass

_CLOSING_SECONDS = 2.0  # Kept for the last save, the summary and the interpreter's exit.
_REVIEW_SHARE = 0.02  # Kept for looking through the images afterwards.


@dataclass(frozen=True)
class Budget:
    """`steps`, `minutes`, or whichever ends first. Minutes count from `started`, a reading of `time.monotonic`."""

    steps: int | None
    minutes: float | None
    started: float
    reserve: float = 0.0  # Seconds that the caller needs afterwards.


class Clock:
    def __init__(self, budget: Budget, progress: float) -> None:
        """`progress` is what earlier sittings have done."""
        self.steps, self.first, self.began = budget.steps or math.inf, progress, time.monotonic()
        allowed = 60 * (budget.minutes or 0) * (1 - progress)
        # Where start-up has eaten the budget, some training is still worth more than none.
        spent = self.began - budget.started + _CLOSING_SECONDS + budget.reserve + _REVIEW_SHARE * allowed
        self.seconds = max(allowed - spent, allowed / 5, 1e-3) if budget.minutes else math.inf

    def progress(self, step: int) -> float:
        by_time = self.first + (1 - self.first) * (time.monotonic() - self.began) / self.seconds
        return min(1.0, max(step / self.steps, by_time))

    def seconds_left(self, progress: float) -> float:
        return (time.monotonic() - self.began) * (1 - progress) / max(progress - self.first, 1e-9)
