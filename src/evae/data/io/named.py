"""Data sets that can be asked for by name: one built in, the others downloaded once and checksummed."""

import atexit
import functools
import shutil
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evae.data import storage
from evae.data.dataset import Dataset
from evae.data.io import packed
from evae.errors import EvaeError
from evae.progress import log


@dataclass(frozen=True)
class Download:
    url: str  # `{}` stands for the file's name.
    checksums: dict[str, str]


DOWNLOADS = {
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist/{}",
        {
            "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz/{}",
        {"cifar-10-binary.tar.gz": "sha1:fab780a1e191a7eda0f345501ccd62d20f7ed891"},
    ),
    "pneumoniamnist": Download(
        "https://zenodo.org/records/10519652/files/{}?download=1",
        {"pneumoniamnist.npz": "md5:28209eda62fecd6e6a2d98b1501bb15f"},
    ),
}
NAMES = ("digits", *DOWNLOADS)


def digits() -> Dataset:
    """scikit-learn's 1,797 digits of 8×8 pixels. Every fifth is a test image."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    images = (bunch.images * 255 / 16).round().astype(np.uint8)
    test = np.arange(len(images)) % 5 == 4
    return packed.assemble({"train": (images[~test], bunch.target[~test]), "test": (images[test], bunch.target[test])})


def fetch(name: str) -> Path:
    """The file or folder that holds a downloadable set."""
    import pooch

    download, folder = DOWNLOADS[name], (storage.cache_folder("downloads") or _passing_folder()) / name
    pooch.get_logger().setLevel("WARNING")
    for file, checksum in download.checksums.items():
        url = download.url.format(file)
        if not (folder / file).exists():
            log.info(f"Downloading {url}")
        try:
            pooch.retrieve(url, checksum, file, folder)
        except (OSError, ValueError) as error:
            cause = "it does not match its checksum" if isinstance(error, ValueError) else type(error).__name__
            raise EvaeError(f"Cannot download {url}: {cause}. Try again, or put the file in {folder}.") from error
    if file.endswith(".tar.gz"):
        return _unpacked(folder / file)
    return folder / file if file.endswith(".npz") else folder


@functools.cache
def _passing_folder() -> Path:
    """In place of a cache that cannot be written to."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _unpacked(archive: Path) -> Path:
    """Renamed into place when whole, so that an interrupted unpacking is never taken for the data set."""
    folder = archive.with_name("unpacked")
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=archive.parent) as staging, tarfile.open(archive) as tar:
            tar.extractall(Path(staging, "all"), filter="data")
            Path(staging, "all").rename(folder)
    return folder
