"""Feeds damaged files to the parsers under a cap on memory and time. Anything but an `EvaeError` ends it."""

import gzip
import json
import random
import resource
import shutil
import struct
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

import evae
from evae.checkpoint import run as runs

work, run, rounds = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
torch.set_num_threads(1)
images = np.zeros((2, 12, 12), np.uint8)
evae.load(run).predict(images)
in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (in_use + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60 + rounds // 2,) * 2)
chance, outcomes = random.Random(0), Counter()
ODD_VALUES = [None, -1, 0, 1, 2**15, 2**31, 10**15, 1e300, float("nan"), "", "x", [], [2**20] * 3, {}, True]


def mutated(content):
    content = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(min(len(content), chance.choice([8, 20, 10**9])) or 1)
        length = chance.choice([1, 1, 4, 10**9])
        content[at : at + length] = chance.choice([chance.randbytes(min(length, 4)), b"\xff" * 4, b"\0" * 4, b""])
    return bytes(content)


def attempt(kind, function, *arguments):
    try:
        function(*arguments)
        outcomes[f"{kind} read"] += 1
    except evae.EvaeError as error:
        assert "memory" not in str(error) and not isinstance(error.__cause__, MemoryError), error
        outcomes[f"{kind} refused"] += 1


def with_odd_value(node):
    key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if isinstance(node[key], dict | list) and node[key] and chance.random() < 0.9:
        with_odd_value(node[key])
    elif chance.random() < 0.1:
        del node[key]
    else:
        node[key] = chance.choice(ODD_VALUES)


def use(folder):
    model = evae.load(folder)
    model.predictions(images), model.sample(1), model.summary_


pixels, labels = chance.randbytes(5 * 16), bytes([0, 1, 2, 1, 0])
idx = {"train-images-idx3-ubyte": struct.pack(">4I", 0x803, 5, 4, 4) + pixels}
idx["train-labels-idx1-ubyte"] = struct.pack(">2I", 0x801, 5) + labels
cifar = {
    "data_batch_1.bin": b"".join(bytes([n]) + chance.randbytes(3072) for n in range(3)),
    "batches.meta.txt": b"a b c",
}
saved = {path.name: path.read_bytes() for path in run.iterdir() if path.suffix not in (".html", "")}
zipped = {f"{name}.gz": gzip.compress(content, mtime=0) for name, content in idx.items()}
for _ in range(rounds):
    for kind, files in {"idx": idx, "idx.gz": zipped, "cifar": cifar, "run": saved, "recipe": saved}.items():
        with suppress(FileNotFoundError):
            shutil.rmtree(folder := work / "case")
        folder.mkdir()
        name = chance.choice(sorted(files))
        content = mutated(files[name])
        if kind == "idx.gz" and chance.random() < 0.5:
            content = gzip.compress(mutated(gzip.decompress(files[name])))
        if kind == "recipe":  # With a checksum that fits, so that the sizes themselves are put to the test.
            name, manifest = "run.json", json.loads(files["run.json"])
            del manifest["sha256"]
            with_odd_value(manifest[chance.choice(["recipe", "recipe", "preprocessing", "config", "position"])])
            content = json.dumps(manifest | {"sha256": runs._checksum(manifest)}).encode()
        for each, original in (files | {name: content}).items():
            (folder / each).write_bytes(original)
        attempt(kind, {"run": use, "recipe": evae.load}.get(kind, evae.read), folder)
print(json.dumps(outcomes, sort_keys=True))
