"""Training and predicting on an array twice the memory that the process may allocate. Linux only.

The cap is RLIMIT_DATA, which counts all that the process allocates and not the files that it maps.
"""

import resource
import tempfile
from pathlib import Path

import numpy as np
from measuring import evae

ALLOWED = 2**31  # With the CUDA build of PyTorch, the imports alone take half of this.
SIDE = 256

with tempfile.TemporaryDirectory() as folder:
    work, count, random = Path(folder), 2 * ALLOWED // SIDE**2, np.random.default_rng(0)
    images = np.lib.format.open_memmap(work / "images.npy", "w+", np.uint8, (count, SIDE, SIDE))
    for row in range(count):
        images[row] = random.integers(0, 60, SIDE, np.uint8)
        (images[row].T if row % 2 else images[row])[100:140] = 255
    images.flush()
    del images
    (work / "labels.csv").write_text("id,label\n" + "".join(f"{row},{row % 2}\n" for row in range(20)))
    resource.setrlimit(resource.RLIMIT_DATA, (ALLOWED, ALLOWED))
    options = ["--backbone", "none", "--steps", 100, "--out", work / "run"]
    fit = evae("fit", work / "images.npy", "--labels", work / "labels.csv", *options)
    predict = evae("predict", work / "run", work / "images.npy", "--out", work / "predictions.csv")
    labels = np.loadtxt(work / "predictions.csv", int, delimiter=",", skiprows=1, usecols=1)
    print(f"{count:,} images, 4 GiB, under a cap of 2 GiB: fit {fit.seconds:.0f} s, predict {predict.seconds:.0f} s")
    print(f"Accuracy {np.mean(labels == np.arange(count) % 2):.4f}")
