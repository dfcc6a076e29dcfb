"""The full `fit`, and then `predict`, as the commands that a user would type."""

import itertools
import json
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

PREDICTIONS = "predictions.csv"


class Training:
    """Each run gets a new folder beside the sheet."""

    def __init__(self, sheet: Path, source: list[str], options: list[str], device: str) -> None:
        self.sheet, self.source, self.options, self.device = sheet, source, options, device
        self.folder: Path | None = None
        self.stage, self.message = "idle", ""  # Then fit, predict, and done or failed.
        self._process: subprocess.Popen[str] | None = None

    @property
    def running(self) -> bool:
        return self.stage in ("fit", "predict")

    def start(self, task: list[str]) -> None:
        if not self.running:
            names = (f"{self.sheet.stem}-run" + f"-{number}" * (number > 1) for number in itertools.count(1))
            self.folder = next(path for name in names if not (path := self.sheet.with_name(name)).exists())
            self.stage, self.message = "fit", "Starting."
            threading.Thread(target=self._run, args=(self.folder, task), daemon=True).start()

    def stop(self) -> None:
        if self._process:
            self._process.terminate()

    def _run(self, folder: Path, task: list[str]) -> None:
        *flags, data = self.source
        if trained := self._command("fit", *flags, *self.options, *task, f"--out={folder}", "--", data):
            self.stage, self.message = "predict", "Predicting."
            out, device = f"--out={folder / PREDICTIONS}", f"--device={self.device}"
            trained = self._command("predict", *flags, out, device, "--", str(folder), data)
        self.stage = "done" if trained else "failed"

    def _command(self, *arguments: str) -> bool:
        command = [sys.executable, "-P", "-m", "evae", *arguments]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, errors="replace"
        ) as self._process:
            for line in self._process.stderr or ():
                self.message = line.strip() or self.message
        return not self._process.returncode

    def state(self) -> dict[str, Any]:
        progress = None
        if self.folder and self.stage == "fit":
            with suppress(OSError):
                progress = json.loads((self.folder / "run.json").read_bytes())["position"]["progress"]
        files = [name for name in ("report.html", PREDICTIONS) if self.folder and (self.folder / name).exists()]
        folder = self.folder and str(self.folder)
        return {"stage": self.stage, "message": self.message, "progress": progress, "folder": folder, "files": files}
