"""The saved folder: versioned JSON, safetensors and JSON Lines. Nothing here unpickles or runs code.

`run.json` names the other files and holds their checksums. A save writes those under new names and then replaces
`run.json` in one rename, so a reader finds the old run or the new one, whenever the writer is killed.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout
from safetensors.torch import load as from_bytes
from safetensors.torch import save as to_bytes
from torch import Tensor

from evae import marks
from evae.checkpoint import migrations
from evae.checkpoint.atomic import write_atomically
from evae.errors import EvaeError

FORMAT = 5
MANIFEST = "run.json"
REPORT = "report.html"
_LOCK = ".lock"
_PARTS = dict.fromkeys(("weights", "training", "anchors", "pictures", "flow", "hashes"), "safetensors")
_PARTS |= {"history": "jsonl", "records": "json", "findings": "json"}
_CODECS: dict[str, tuple[Callable[[Any], bytes], Callable[[bytes], Any]]] = {
    "safetensors": (lambda tensors: to_bytes({k: v.cpu().contiguous() for k, v in tensors.items()}), from_bytes),
    "json": (lambda values: json.dumps(values).encode(), json.loads),
    "jsonl": (msgspec.json.Encoder().encode_lines, lambda content: [*map(json.loads, content.splitlines())]),
}
_PART = re.compile(rf"({'|'.join(_PARTS)})-[0-9a-f]{{12}}\.({'|'.join(_CODECS)})")
_UNFINISHED = re.compile(r"\.[0-9a-f]{8}\.unfinished$")
_PRIVATE = ("records", "findings", "pictures")  # The files that name or show images. A run opens without them.


@dataclass(frozen=True)
class Run:
    description: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, Tensor] = field(default_factory=dict)
    training: dict[str, Tensor] = field(default_factory=dict)  # The optimisers' state, until training has finished.
    history: list[dict[str, float]] = field(default_factory=list)
    anchors: dict[str, Tensor] = field(default_factory=dict)  # What outliers are measured against.
    records: dict[str, Any] = field(default_factory=dict)  # Skipped files, warnings and the labels given.
    findings: dict[str, Any] = field(default_factory=dict)  # What the report says of single images,
    pictures: dict[str, Tensor] = field(default_factory=dict)  # and those images.
    flow: dict[str, Tensor] = field(default_factory=dict)  # Its weights, and any optimisers' state.
    hashes: dict[str, Tensor] = field(default_factory=dict)  # Perceptual ones, of the training images.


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
    """Write a run into a folder that the caller has claimed. The report of the run that it replaces goes."""
    contents = {
        f"{part}.{suffix}": _CODECS[suffix][0](getattr(run, part))
        for part, suffix in _PARTS.items()
        if getattr(run, part)
    }
    files, before = {}, set(folder.iterdir())
    try:
        for name, content in contents.items():
            part, suffix = name.split(".")
            digest = hashlib.sha256(content).hexdigest()
            files[part] = {"name": f"{part}-{digest[:12]}.{suffix}", "sha256": digest}
            write_atomically(folder / files[part]["name"], content)
        manifest = {"format": FORMAT, **run.description, "files": files}
        manifest["sha256"] = _checksum(json.loads(json.dumps(manifest)))
        write_atomically(folder / MANIFEST, json.dumps(manifest, indent=1).encode())
    except OSError:  # On a full disk, half a save must not keep its room.
        for path in {folder / file["name"] for file in files.values()} - before:
            path.unlink(missing_ok=True)
        raise
    current = {file["name"] for file in files.values()}
    for path in before:
        name = _UNFINISHED.sub("", path.name)
        stale = bool(_PART.fullmatch(name)) or (name != path.name and name in (MANIFEST, REPORT))
        if (stale and path.name not in current) or (path.name == REPORT and marks.has_mark(path, marks.REPORT)):
            with suppress(OSError):  # Windows keeps a file that a reader has open.
                path.unlink()


def is_export(folder: Path) -> bool:
    """Whether the run in this folder has nothing that `evae export` would not write again."""
    try:
        return json.loads((folder / MANIFEST).read_bytes())["exported"] is True
    except OSError, ValueError, KeyError, TypeError:
        return False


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
        version = description["format"]
        newer = version > FORMAT
    if newer:
        raise EvaeError(f"{folder} has run format {version}, and this release reads up to {FORMAT}. Upgrade evae.")
    with damage_reported(folder):
        if description.pop("sha256", None) != (_checksum(description) if version > 1 else None):
            raise ValueError(f"{MANIFEST} does not match its checksum")
        del description["format"]
        parts: dict[str, Any] = {}
        for part, file in description.pop("files").items():
            if part not in _PRIVATE or (folder / file["name"]).exists():
                parts[part] = _CODECS[_PARTS[part]][1](_verified(folder, **file))
        for older in range(version, FORMAT):
            migrations.STEPS[older](description, parts["weights"])
        parts |= {} if "pictures" in parts else {"findings": {}}
        return Run(description, **parts)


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


def _checksum(manifest: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def _verified(folder: Path, name: str, sha256: str) -> bytes:
    if not _PART.fullmatch(name):
        raise ValueError(f"{name!r} is not one of a run's files")
    content = (folder / name).read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ValueError(f"{name} does not match its checksum")
    return content
