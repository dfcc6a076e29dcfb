"""Reading a folder of small PNG files, first and again, beside bare Pillow on every core."""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from evae import read


def bare(path: str) -> np.ndarray:
    with Image.open(path) as image:
        return np.asarray(image)


def pillow(folder: Path) -> np.ndarray:
    paths = sorted(f"{root}/{name}" for root, _, names in os.walk(folder) for name in names)
    with multiprocessing.Pool() as pool:
        return np.stack(pool.map(bare, paths, chunksize=256))


def timed(function: object, folder: Path) -> float:
    began = time.perf_counter()
    function(folder)
    return time.perf_counter() - began


if __name__ == "__main__":
    images = read(sys.argv[1] if len(sys.argv) > 1 else "mnist").images
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as work:
            folder, times = Path(work, "images"), []
            for number in range(count):
                (folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
                Image.fromarray(images[number % len(images)]).save(folder / f"{number % 10}/{number}.png")
            for attempt in range(3):
                os.environ["EVAE_CACHE"] = f"{work}/cache{attempt}"
                times.append([timed(function, folder) for function in (pillow, read, read)])
        theirs, first, second = np.median(times, axis=0)
        print(
            f"{count:,} files: Pillow {theirs:.3f} s; first read {first:.3f} s ({first / theirs:.2f} of Pillow's); "
            f"second read {second:.3f} s ({first / second:.1f} times faster)"
        )
