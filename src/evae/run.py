"""The saved folder: versioned JSON, safetensors and JSON Lines. Nothing here unpickles or runs code.

`run.json` names the other files and holds their checksums. A save writes those under new names and then replaces
`run.json` in one rename, so a reader finds the old run or the new one, whenever the writer is killed.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
from filelock import FileLock, Timeout
from torch import Tensor

from evae.errors import EvaeError

T = TypeVar("T")

FORMAT = 1
MANIFEST = "run.json"
_LOCK = ".lock"
_PART = re.compile(r"(weights|training|history)-[0-9a-f]{12}\.(safetensors|jsonl)")
_UNFINISHED = ".unfinished"


@dataclass(frozen=True)
class Run:
    description: dict[str, Any]
    weights: dict[str, Tensor]
    training: dict[str, Tensor]  # Optimiser and random state; empty once training has finished.
    history: list[dict[str, float]]


@contextmanager
def claim(folder: Path, *, overwrite: bool) -> Iterator[None]:
    """Hold `folder` for one writer. A folder that this leaves without a run is removed, if this made it."""
    is_new = not folder.exists()
    if not is_new and not folder.is_dir():
        raise EvaeError(f"{folder} is a file. Choose a folder for the run.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise EvaeError(f"Another process is writing to {folder}. Wait for it, or choose another folder.") from None
    try:
        with lock:
            if not overwrite and (folder / MANIFEST).exists():
                raise EvaeError(f"{folder} already holds a run. Choose another folder, or resume or overwrite it.")
            yield
    finally:
        if is_new and {path.name for path in folder.iterdir()} <= {_LOCK}:
            (folder / _LOCK).unlink(missing_ok=True)
            folder.rmdir()


def save(folder: Path, run: Run) -> None:
    """Write a run into a folder that the caller has claimed."""
    contents = {
        "weights.safetensors": _serialise(run.weights),
        "training.safetensors": _serialise(run.training),
        "history.jsonl": "".join(json.dumps(row) + "\n" for row in run.history).encode(),
    }
    files = {}
    for name, content in contents.items():
        part, suffix = name.split(".")
        digest = hashlib.sha256(content).hexdigest()
        files[part] = {"name": f"{part}-{digest[:12]}.{suffix}", "sha256": digest}
        write_atomically(folder / files[part]["name"], content)
    manifest = {"format": FORMAT, **run.description, "files": files}
    write_atomically(folder / MANIFEST, json.dumps(manifest, indent=1).encode())
    current = {file["name"] for file in files.values()}
    for path in folder.iterdir():
        if _PART.fullmatch(path.name.removesuffix(_UNFINISHED)) and path.name not in current:
            path.unlink()


def load(folder: Path) -> Run:
    if not (folder / MANIFEST).is_file():
        raise EvaeError(f"There is no run in {folder}: it has no {MANIFEST}. Give the folder that `evae fit` wrote.")
    while True:
        manifest = (folder / MANIFEST).read_bytes()
        try:
            return _load(folder, manifest)
        except EvaeError:
            if (folder / MANIFEST).read_bytes() == manifest:  # Otherwise training has just saved a newer one.
                raise


def _load(folder: Path, manifest: bytes) -> Run:
    with damage_reported(folder):
        description = json.loads(manifest)
        version, files = description.pop("format"), description.pop("files")
    if version != FORMAT:
        raise EvaeError(f"{folder} has run format {version}, and this release reads format {FORMAT}. Upgrade evae.")
    with damage_reported(folder):
        return Run(
            description,
            safetensors.torch.load(_verified(folder, **files["weights"])),
            safetensors.torch.load(_verified(folder, **files["training"])),
            [json.loads(line) for line in _verified(folder, **files["history"]).splitlines()],
        )


@contextmanager
def damage_reported(folder: Path) -> Iterator[None]:
    """Whatever goes wrong while a run's contents are interpreted is that run's damage."""
    try:
        yield
    except PermissionError:
        raise
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise EvaeError(f"The run in {folder} is damaged ({cause}). Restore a copy, or train it again.") from error


def rebuilt(kind: Callable[..., T], fields: dict[str, Any], **parts: Any) -> T:
    """A frozen dataclass from its JSON form, in which tuples became lists."""
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()} | parts)


def write_atomically(path: Path, content: bytes) -> None:
    unfinished = path.with_name(path.name + _UNFINISHED)
    try:
        with unfinished.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _serialise(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})


def _verified(folder: Path, name: str, sha256: str) -> bytes:
    if not _PART.fullmatch(name):
        raise ValueError(f"{name!r} is not one of a run's files")
    content = (folder / name).read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ValueError(f"{name} does not match its checksum")
    return content
