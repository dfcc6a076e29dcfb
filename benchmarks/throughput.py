"""Training images per second beside pythae, on the same network, batch, optimiser and MNIST images."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import evae, measure

import evae as api

HERE = Path(__file__).parent
EPOCHS = 10

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default="mnist")
data = parser.parse_args().data

environment = HERE.parent / ".venv-pythae"
if not (environment / "installed").exists():
    measure(sys.executable, "-m", "venv", environment)
    measure(environment / "bin/pip", "install", "-c", HERE.parent / "constraints.txt", "torch", "pythae==0.1.2")
    (environment / "installed").touch()

images = api.read(data).images
with tempfile.TemporaryDirectory() as folder:
    np.save(Path(folder, "images.npy"), images)
    theirs = measure(environment / "bin/python", HERE / "pythae_vae.py", Path(folder, "images.npy"), EPOCHS)
    options = f"--method vae --preset paper --latent-dim 32 --steps {EPOCHS * len(images) // 100} --json".split()
    ours = evae("fit", data, "--out", Path(folder, "run"), *options)

seconds = {"pythae": float(theirs.output.split()[-1]), "evae": json.loads(ours.output)["seconds"]}
for (name, training), whole in zip(seconds.items(), (theirs, ours), strict=True):
    print(f"{name}: {EPOCHS * len(images) / training:,.0f} images/s in training; the whole command {whole}")
print(f"Ratio: {seconds['pythae'] / seconds['evae']:.2f}")
