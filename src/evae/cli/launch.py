"""`--devices N`: the same command again, in N processes of this machine."""

import os
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from evae.errors import EvaeError, check_range

_MOST = 64
_GRACE_SECONDS = 10  # For the others to end by themselves, once one has failed.


def launch(arguments: list[str], count: int) -> int:
    """The exit status. The processes meet through a file and talk over loopback, where torchrun would open a port."""
    from torch import multiprocessing

    check_range("devices", count, 1, _MOST)
    with tempfile.TemporaryDirectory() as folder:
        ranks = multiprocessing.spawn(_rank, (count, Path(folder, "meet").as_uri(), arguments), count, join=False)

        def pass_on(*_: object) -> None:
            # As SIGTERM, because a terminal has sent them its Ctrl-C already, and a second would stop them unsaved.
            # On Windows that would end them at once, so there the console's Ctrl-C is all that they get.
            for process in ranks.processes if sys.platform != "win32" else ():
                process.terminate()

        handlers = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            with suppress(multiprocessing.ProcessExitedException):
                while not ranks.join(grace_period=_GRACE_SECONDS):
                    pass
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    if (status := ranks.processes[0].exitcode) >= 0:
        return int(status)  # The leader has said all that there is to say.
    raise EvaeError("A process of this job was stopped. If training had begun, continue it with --resume.")


def _rank(rank: int, count: int, rendezvous: str, arguments: list[str]) -> None:
    import torch

    from evae.cli import run

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count), EVAE_RENDEZVOUS=rendezvous)
    if loopback := {"linux": "lo", "darwin": "lo0"}.get(sys.platform):
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, loopback)
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // count))
    sys.exit(run(arguments))
