"""The five scan sets, each a folder with images/ and labels.csv, beside the peer's features of them."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import peer
from PIL import Image

import evae

NAMES = ("blood", "chest", "breast", "skin", "knee")
SEEDS = range(10, 15)  # Tuning used 0 to 2, and 100 on.


@dataclass
class ScanSet:
    folder: Path
    options: dict | None = None

    @property
    def source(self) -> list:
        return [self.folder / "images", "--labels", self.folder / "labels.csv"]

    def read(self, split: str) -> evae.Dataset:
        return evae.read(self.folder / "images", labels=self.folder / "labels.csv", split=split, **self.options or {})

    @cached_property
    def train(self) -> evae.Dataset:
        return self.read("train")

    @cached_property
    def test(self) -> evae.Dataset:
        return self.train.test(self.train.reading)

    def enlarged(self, folder: Path, count: int) -> dict[str, str]:
        """Writes so many different crops of the training images, and returns each file's label."""
        folder.mkdir()
        labels = {}
        for number in range(count):
            shift, row = divmod(number, len(self.train))
            Image.fromarray(self.train.images[row, shift % 9 :, shift // 9 :]).save(folder / f"{number}.jpg")
            labels[f"{number}.jpg"] = self.train.targets.text(row)
        return labels

    def peer_features(self, data: evae.Dataset) -> np.ndarray:
        files = sorted((self.folder / "images").iterdir())
        row = {file.name: number for number, file in enumerate(files)}
        return peer.features(files)[[row[id] for id in data.ids]]


def quickly(data: evae.Dataset, y: object = None, kind: type = evae.EVAE, **options: object) -> evae.EVAE:
    """With backbones the classifier is whole before the first step, and the others would train only the generator."""
    return kind(steps=1, size=16, **options).fit(data, y, report=False)


def main(description: str, *measures: Callable[[list[ScanSet]], None]) -> None:
    by_name = {each.__name__: each for each in measures}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("measure", choices=by_name)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--sets", nargs="+", default=NAMES)
    arguments = parser.parse_args()
    by_name[arguments.measure]([ScanSet(arguments.data / name) for name in arguments.sets])
