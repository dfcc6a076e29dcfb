"""How closely each method's whole `fit` command keeps to `--minutes`."""

import argparse
import tempfile

from measuring import evae

from evae.config import METHODS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default="mnist")
parser.add_argument("--minutes", type=float, default=1)
parser.add_argument("--methods", nargs="+", default=METHODS)
arguments = parser.parse_args()

for method in arguments.methods:
    with tempfile.TemporaryDirectory() as run:
        options = "--method", method, "--keep-labels", 100, "--backbone", "none", "--minutes", arguments.minutes
        fit = evae("fit", arguments.data, *options, "--out", run)
    print(f"{method}: {fit}, {fit.seconds / arguments.minutes / 60 - 1:+.0%}", flush=True)
