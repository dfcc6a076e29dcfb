"""Writing results so that no file of the user's is lost, and a failure never leaves half a file."""

import gzip
import io
import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from evae import marks
from evae.checkpoint.atomic import write_atomically
from evae.errors import EvaeError


@dataclass(frozen=True)
class Output:
    """A file to write. It may replace one that evae wrote as the same `kind`, and with `overwrite` any other.

    A file is recognised by the mark in its metadata or, where it has no room for one, by `is_ours`.
    """

    path: Path
    kind: str
    overwrite: bool = False
    is_ours: Callable[[Path], bool] | None = None

    @property
    def mark(self) -> str:
        return marks.mark(self.kind)

    @property
    def suffix(self) -> str:
        return ".nii.gz" if self.path.name.lower().endswith(".nii.gz") else self.path.suffix.lower()

    def __truediv__(self, name: str) -> Output:
        return replace(self, path=self.path / name)

    def check(self) -> Output:
        """Call it before the work, so that a refusal comes at once."""
        path = self.path
        if not path.exists():
            return self
        if not path.is_file():
            raise EvaeError(f"{path} is not a file. Choose another name for the output.")
        if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
            raise EvaeError(f"{path} is read-only. Choose another name for the output.")
        ours = self.overwrite or not path.stat().st_size or marks.has_mark(path, self.kind)
        if not (ours or (self.is_ours and self.is_ours(path))):
            raise EvaeError(
                f"{path} already exists, and evae did not write it as {self.kind}, or it has been filled in since. "
                "Choose another name, or give --overwrite."
            )
        return self

    def write(self, content: bytes) -> None:
        self.check()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        content = gzip.compress(content, 1, mtime=0) if self.suffix == ".nii.gz" else content
        write_atomically(self.path.resolve(), content)

    def write_array(self, array: np.ndarray) -> None:
        content = io.BytesIO()
        np.save(content, array)
        self.write(content.getvalue() + self.mark.encode())  # Readers take as many bytes as the header says.

    def write_arrays(self, **arrays: np.ndarray) -> None:
        content = io.BytesIO()
        np.savez(content, **arrays)  # type: ignore[arg-type]
        with zipfile.ZipFile(content, "a") as archive:
            archive.comment = self.mark.encode()
        self.write(content.getvalue())
