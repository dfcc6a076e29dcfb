"""Which files of a folder are images."""

import fnmatch
import itertools
import operator
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from evae.config import CONTACT_SHEET
from evae.data import limits
from evae.data.io import formats
from evae.errors import EvaeError, some

ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".7z", ".rar")
_LITTER_FOLDERS = {"__macosx", "$recycle.bin", "@eadir", "system volume information", "lost+found"}
_OTHER_IMAGES = (".heic", ".heif", ".avif", ".svg", ".psd", ".nrrd", ".mha", ".mhd", ".hdr", ".svs", ".czi", ".npy")


@dataclass
class Listing:
    root: Path
    paths: list[str] = field(default_factory=list)  # Relative to `root`, with forward slashes.
    unsupported: list[str] = field(default_factory=list)
    total_bytes: int = 0
    match: tuple[str, ...] = ()
    stamp: int = 0  # Changes when any image does.


def list_images(source: Path, match: Sequence[str] = ()) -> Listing:
    """With `match`, only the files whose path, or an ending of it, fits one of these shell patterns."""
    listing = _list_all(source)
    if match and listing.paths:
        pattern = re.compile(f"(?:.*/)?(?:{'|'.join(map(fnmatch.translate, match))})", re.IGNORECASE | re.DOTALL)
        listing.match = tuple(match)
        example, listing.paths = listing.paths[0], [*filter(pattern.match, listing.paths)]
        if not listing.paths:
            raise EvaeError(f"No image in {source} fits --match {some(map(repr, match))}. They are like {example!r}.")
    if not listing.paths:
        if archives := [path for path in listing.unsupported if path.lower().endswith(ARCHIVES)]:
            raise EvaeError(f"There are no images in {source}, only archives. Unpack {some(archives, 2)} first.")
        others = f" It cannot read {some(listing.unsupported, 2)}." if listing.unsupported else ""
        raise EvaeError(f"There are no images in {source}. evae reads PNG, JPEG, TIFF, DICOM and NIfTI files.{others}")
    return listing


def _list_all(source: Path) -> Listing:
    if not source.is_dir():
        status = source.stat()
        stamp = hash((status.st_size, status.st_ctime_ns, status.st_mtime_ns))
        return Listing(source.parent, [source.name], [], status.st_size, stamp=stamp)
    listing, pending, allowed = Listing(source), [("", frozenset[str]())], limits.FILES
    while pending:
        prefix, ancestors = pending.pop()
        folder = os.path.realpath(source / prefix)
        if folder not in ancestors:  # Otherwise a link back up the tree.
            with _entries(folder) as entries:
                found = list(itertools.islice(entries, allowed + 1))
                allowed -= len(found)
                limits.check(limits.FILES - allowed, limits.FILES, f"The number of files found so far in {source}")
                pending += [(name, ancestors | {folder}) for name in _sort_out(found, prefix, listing)]
    return listing


@contextmanager
def _entries(folder: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """Through a descriptor where the system allows, which spares each `stat` the walk along the path."""
    with ExitStack() as stack:
        handle: int | str = folder
        if os.scandir in os.supports_fd:
            handle = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, handle)
        yield stack.enter_context(os.scandir(handle))


def _sort_out(entries: list[os.DirEntry[str]], prefix: str, listing: Listing) -> list[str]:
    """Adds one folder's images to the listing, and returns its subfolders."""
    # Reading a cached set costs little more than this function, so the common case is kept to comprehensions.
    suffixes, subfolders = (*formats.SUFFIXES, *map(str.upper, formats.SUFFIXES)), []
    entries = [entry for entry in entries if entry.name[0] != "." and entry.name != CONTACT_SHEET]
    plain = [entry.name.endswith(suffixes) and entry.is_file() for entry in entries]
    images = list(itertools.compress(entries, plain))
    for entry in itertools.compress(entries, map(operator.not_, plain)):
        name, path = entry.name.lower(), listing.root / prefix / entry.name
        if entry.is_dir():
            if name not in _LITTER_FOLDERS and not (path / "run.json").exists():
                subfolders.append(f"{prefix}{entry.name}/")
        elif entry.is_file() and (name.endswith(suffixes) or (name != "dicomdir" and formats.is_dicom(str(path)))):
            images.append(entry)
        elif name.endswith(suffixes) and not path.exists():
            listing.paths.append(prefix + entry.name)  # A broken link, which decoding reports.
        elif name.endswith((*_OTHER_IMAGES, *ARCHIVES)):
            listing.unsupported.append(prefix + entry.name)
    states = [entry.stat() for entry in images]
    paths, sizes = [prefix + entry.name for entry in images], [state.st_size for state in states]
    times = [state.st_mtime_ns + state.st_ctime_ns for state in states]
    listing.paths += paths
    listing.total_bytes += sum(sizes)
    listing.stamp += hash((zlib.crc32(os.fsencode("\0".join(paths))), *sizes, *times))
    return subfolders
