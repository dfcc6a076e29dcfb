"""`evae predict` on large JPEGs from a cold cache, beside the peer written plainly; then both again, held to AVX2."""

import os
import sys
import tempfile
from pathlib import Path

import pandas as pd
from measuring import AVX2, measure
from measuring import evae as command
from PIL import Image
from scan_sets import ScanSet, main

SIDE, IMAGES = 1024, 2000
FEWER = 400  # For the slower sides. The peer's rate leaves out its start, and evae's does not.
PEER = """
import sys, time, torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel
name, files = "facebook/dinov2-small", sys.argv[1:]
processor, model = AutoImageProcessor.from_pretrained(name), AutoModel.from_pretrained(name)
began = time.perf_counter()
for start in range(0, len(files), 16):
    with torch.no_grad():
        model(**processor([Image.open(each).convert("RGB") for each in files[start : start + 16]], return_tensors="pt"))
print(len(files) / (time.perf_counter() - began))
"""


def jpegs(sets: list[ScanSet]) -> None:
    """Enlarged scans, of which the first are test images."""
    with tempfile.TemporaryDirectory() as folder:
        scans, work = sets[0], Path(folder)
        command("fit", *scans.source, "--keep-labels", 100, "--steps", 1, "--out", work / "run")
        sheet = pd.read_csv(scans.folder / "labels.csv").sort_values("split", kind="stable")[:IMAGES]
        for name, count, settings in (("as it is", IMAGES, {}), ("held to AVX2", FEWER, AVX2)):
            (images := work / name).mkdir()
            for file in sheet.file[:count]:
                Image.open(scans.folder / "images" / file).resize((SIDE, SIDE)).save(images / file, quality=90)
            os.environ.update(settings, EVAE_CACHE=str(work / f"cache {name}"))
            ours = command("predict", work / "run", images, "--out", work / "out.csv", "--overwrite")
            theirs = float(measure(sys.executable, "-c", PEER, *sorted(images.iterdir())[:FEWER]).output)
            answers = pd.read_csv(work / "out.csv", index_col="id").label[sheet.file[:FEWER]]
            print(
                f"The processor {name}: {ours}, {count / ours.seconds:.1f} images/s against {theirs:.1f};",
                f"{(answers.to_numpy() == sheet.label[:FEWER]).mean():.2%} of {FEWER} are right",
                flush=True,
            )


if __name__ == "__main__":
    main(__doc__, jpegs)
