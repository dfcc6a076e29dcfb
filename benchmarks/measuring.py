"""Running a command as a user would, with its time and peak memory."""

import os
import subprocess
import sys
from dataclasses import dataclass

SLOWER = float(os.environ.get("SLOWER", 1))  # Multiplies budgets, on a processor that is slower than a Zen 5.


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_gb: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gb:.2f} GB"


# A process inherits its parent's peak, so a small one starts the command, and reports on it.
_STARTER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - began, usage.ru_maxrss, file=sys.stderr)
sys.exit(bool(status))
"""


def measure(*command: object) -> Measured:
    result = subprocess.run([sys.executable, "-c", _STARTER, *map(str, command)], capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    seconds, peak = map(float, result.stderr.split()[-2:])
    return Measured(seconds, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024), result.stdout)


def evae(*arguments: object) -> Measured:
    return measure(sys.executable, "-m", "evae", *arguments)
