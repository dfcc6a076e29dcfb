"""Small data and files that tests make for themselves."""

import csv

import numpy as np
import torch
from PIL import Image

from evae.api.building import build
from evae.config import Config
from evae.data.dataset import from_arrays
from evae.data.holdout import Holdout
from evae.training.batches import TrainingData
from evae.training.loop import Trainer
from evae.training.processes import ProcessGroup


def bars(count, shape=(12, 12), seed=0):
    """Noisy images of a level bar, an upright bar or a square."""
    random = np.random.default_rng(seed)
    y = np.arange(count) % 3
    x = random.integers(0, 30, (count, *shape))
    for image, label in zip(x, y, strict=True):
        row, column = (random.integers(side // 3, side // 2 + 1) for side in shape[:2])
        image[
            [np.s_[row : row + 2], np.s_[:, column : column + 2], np.s_[row : row + 3, column : column + 3]][label]
        ] = 255
    return x.astype(np.uint8), y


def trainer_for(x, y=None, **options):
    torch.manual_seed(0)
    data = from_arrays(x, y)
    model, _, inputs = build(Config(**options), data, torch.device("cpu"), (None, None))
    training_data = TrainingData(inputs, data.targets, Holdout.of(data, model.data.held_out))
    return Trainer(model.learner, training_data, 0, ProcessGroup(model.device))


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def noise(shape=(8, 8), seed=0, dtype=np.uint8, high=256):
    return np.random.default_rng(seed).integers(0, high, shape).astype(dtype)


def image_folder(root, names):
    for seed, name in enumerate(names):
        save_image(root / name, noise(seed=seed))
    return root


def labels_by_id(data):
    return {id: data.classes[label] if label >= 0 else None for id, label in zip(data.ids, data.labels, strict=True)}


def write_sheet(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def same_weights(a, b):
    first, second = a.model_.learner.state_dict(), b.model_.learner.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
