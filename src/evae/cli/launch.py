"""`--devices N`: the same command again, in N processes of this machine."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from evae.errors import EvaeError, check_range
from evae.progress import log

_MOST = 64
# Not SIGINT, because a terminal has sent them its Ctrl-C already, and a second would stop them unsaved. On Windows,
# SIGTERM ends a process at once; Ctrl-Break can be handled, by one in a group of its own.
_STOP = getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM)
_OWN_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
_GRACE_SECONDS = 10  # For the others to end by themselves, once one has failed.


def launch(arguments: list[str], count: int) -> int:
    """The exit status. The processes meet through a file and talk over loopback, so no port faces the network."""
    check_range("devices", count, 1, _MOST)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    defaults = {"OMP_NUM_THREADS": str(max(1, cores // count))}
    if loopback := {"linux": "lo", "darwin": "lo0"}.get(sys.platform):
        defaults |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    with tempfile.TemporaryDirectory() as folder:
        meeting = {"WORLD_SIZE": str(count), "EVAE_RENDEZVOUS": Path(folder, "meet").as_uri()}
        shared = defaults | dict(os.environ) | meeting
        command = [sys.executable, "-m", "evae", *arguments]
        places = [shared | {"RANK": str(number), "LOCAL_RANK": str(number)} for number in range(count)]
        with Path(folder, "errors").open("ab") as errors:  # The others mostly say what the leader says.
            ranks = [
                subprocess.Popen(command, env=env, stderr=errors if n else None, creationflags=_OWN_GROUP)
                for n, env in enumerate(places)
            ]

        def pass_on(*_: object) -> None:
            for rank in ranks:
                rank.send_signal(_STOP)

        handlers = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            return _status(ranks)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            for rank in ranks:
                rank.kill()
                rank.wait()
            for line in dict.fromkeys(Path(folder, "errors").read_text(errors="replace").splitlines()):
                log.error(line)


def _status(ranks: list[subprocess.Popen[bytes]]) -> int:
    deadline = float("inf")
    while None in (statuses := [rank.poll() for rank in ranks]) and time.monotonic() < deadline:
        if any(statuses):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        time.sleep(0.05)
    if statuses[0] is not None and statuses[0] >= 0:
        return statuses[0]  # The leader has said all that there is to say.
    raise EvaeError("A process of this job was stopped. If training had begun, continue it with --resume.")
