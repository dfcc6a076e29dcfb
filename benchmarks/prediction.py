"""`evae predict` on large JPEGs from a cold cache, beside the peer written plainly, and beside evae in float32.

ONNX Runtime cannot be held to AVX2, so the figure for that needs a processor that has nothing more.
"""

import os
import sys
import tempfile
from pathlib import Path

import pandas as pd
from measuring import evae as command
from measuring import measure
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
IN_FLOAT32 = """
from evae import cli
from evae.nets.views import Pretrained
Pretrained.on = lambda self, device, dtype: self.backbone.to(device)
cli.main()
"""


def jpegs(sets: list[ScanSet]) -> None:
    """Enlarged scans, of which the first are test images."""
    with tempfile.TemporaryDirectory() as folder:
        scans, work = sets[0], Path(folder)
        command("fit", *scans.source, "--keep-labels", 100, "--steps", 1, "--out", work / "run")
        sheet = pd.read_csv(scans.folder / "labels.csv").sort_values("split", kind="stable")[:IMAGES]
        for name, count in (("all", IMAGES), ("fewer", FEWER)):
            (work / name).mkdir()
            for file in sheet.file[:count]:
                Image.open(scans.folder / "images" / file).resize((SIDE, SIDE)).save(work / name / file, quality=90)
        theirs = float(measure(sys.executable, "-c", PEER, *sorted((work / "fewer").iterdir())).output)
        print(f"The peer: {theirs:.1f} images/s")
        for title, program, name in (("evae", ["-m", "evae"], "all"), ("In float32", ["-c", IN_FLOAT32], "fewer")):
            os.environ["EVAE_CACHE"], out = str(work / f"{name}-cache"), work / f"{name}.csv"
            ours = measure(sys.executable, *program, "predict", work / "run", work / name, "--out", out)
            found = pd.read_csv(out, index_col="id").label
            right = found[sheet.file[:FEWER]].to_numpy() == sheet.label[:FEWER]
            print(f"{title}: {ours}, {len(found) / ours.seconds:.1f} images/s; {right.mean():.2%} of {FEWER} are right")


if __name__ == "__main__":
    main(__doc__, jpegs)
