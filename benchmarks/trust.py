"""Whether the default can be trusted: against labels alone, calibration, outliers and suggestions.

Each figure is the mean of three draws of the labels. Runs go two at a time, on one core each.
"""

import argparse
import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import evae
from evae.data import axes, splits

SEEDS = range(3)


def both_splits(source: Path) -> tuple[evae.Dataset, evae.Dataset]:
    return evae.read(source), evae.read(source, split="test")


def drawn(train: evae.Dataset, count: int, seed: int, classes=None, equal: bool = False) -> np.ndarray:
    """`count` labels, in proportion to the classes' sizes or `equal`, and −1 elsewhere."""
    rows = np.flatnonzero(np.isin(train.labels, range(len(train.classes)) if classes is None else classes))
    if equal:
        shuffled, fewest = np.random.default_rng(seed).permutation(rows), np.bincount(train.labels).min()
        rows = np.concatenate(
            [shuffled[train.labels[shuffled] == label][:fewest] for label in range(len(train.classes))]
        )
    kept = rows[splits.keep_labels(train.take(rows).without_unused_classes(), count, seed).labels >= 0]
    return np.where(np.isin(np.arange(len(train)), kept), train.labels, -1)


def case(name: str, data: Path, seed: int) -> tuple[evae.Dataset, np.ndarray, evae.Dataset]:
    """Training images, their labels, and test images."""
    random = np.random.default_rng(seed)
    if name == "MedNIST":
        everything = evae.read(data / "mednist")
        order = random.permutation(len(everything))
        train, test = everything.take(np.sort(order[900:])), everything.take(np.sort(order[:900]))
        return train, drawn(train, 30, seed), test
    if name == "Haxby":
        sheet = pd.read_csv(data / "haxby/labels.csv")
        sheet["split"] = np.where(sheet.run >= 9, "test", "train")
        with tempfile.TemporaryDirectory() as folder:
            sheet.to_csv(path := Path(folder, "labels.csv"), index=False)
            options = {"labels": path, "group": "run", "ignore": "rest", "mask": data / "haxby/mask.nii.gz"}
            train, test = (evae.read(data / "haxby/bold.nii.gz", split=each, **options) for each in ("train", "test"))
        return train, np.where(np.isin(train.groups, random.permutation(9)[:3].astype(str)), train.labels, -1), test
    sources = {"CIFAR-10": "cifar-10-batches-bin", "PneumoniaMNIST": "pneumoniamnist.npz"}
    train, test = both_splits(data / sources.get(name, "mnist"))
    if "1 to 20" in name:
        train = train.take(random.random(len(train)) < random.permutation(np.geomspace(1, 1 / 20, 10))[train.labels])
    classes = random.permutation(10)[:6] if "unnamed" in name else None
    labels = drawn(train, 4000 if name == "CIFAR-10" else 100, seed, classes, "equal" in name)
    return train, labels, test if classes is None else test.take(np.isin(test.labels, classes))


def trained(method: str, train: evae.Dataset, labels: np.ndarray, seed: int, minutes: float) -> evae.Baseline:
    return evae.Baseline(method, backbone=None, minutes=minutes, random_state=seed).fit(train, labels)


def against_labels_alone(name: str, data: Path, seed: int, minutes: float) -> dict:
    train, labels, test = case(name, data, seed)
    row = {}
    for method in ("supervised", "evae"):
        model = trained(method, train, labels, seed, minutes)
        figures = model.evaluate(test, test.labels, likelihood_images=0)
        row[method] = 100 * figures["balanced_accuracy"]
    row["calibration error"] = figures["calibration_error"]
    return row | (outliers(model, name, data, test) if name in ("MNIST", "PneumoniaMNIST") else {})


def outliers(model: evae.Baseline, name: str, data: Path, test: evae.Dataset) -> dict:
    random, usual = np.random.default_rng(0), test.images[:1000]
    kinds = {
        "blank": np.ones_like(usual) * random.integers(0, 256, (len(usual), 1, 1), np.uint8),
        "noise": random.integers(0, 256, usual.shape, np.uint8),
        "inverted": 255 - usual,
    }
    for other in sorted({"MNIST", "PneumoniaMNIST", "CIFAR-10", "MedNIST"} - {name}):
        grey = axes.channels_last(case(other, data, 0)[2].images[:1000]).mean(-1, keepdims=True)
        kinds[other] = axes.resize(grey, usual.shape[1:])[..., 0].round().astype(np.uint8)
    scores = {kind: model.outliers(images).score for kind, images in (kinds | {"usual": usual}).items()}
    return {
        f"AUROC, {kind}": roc_auc_score([0] * len(usual) + [1] * len(scores[kind]), [*scores["usual"], *scores[kind]])
        for kind in kinds
    }


def suggestions(name: str, data: Path, seed: int, minutes: float) -> dict:
    train, _, test = case(name, data, seed)
    first = drawn(train, 30, seed)
    model = trained("evae", train, first, seed, minutes)
    chosen = {
        "suggested": np.flatnonzero(np.isin(train.ids, model.suggest(train, first, n=30).id)),
        "random": np.random.default_rng((seed, 1)).permutation(np.flatnonzero(first < 0))[:30],
    }
    row = {"30 labels": 100 * (1 - model.score(test, test.labels))}
    for kind, rows in chosen.items():
        labels = first.copy()
        labels[rows] = train.labels[rows]
        row[f"+ 30 {kind}"] = 100 * (1 - trained("evae", train, labels, seed, minutes).score(test, test.labels))
    return row


CASES = [
    "MNIST", "MNIST, shares 1 to 20", "MNIST, shares 1 to 20, equal labels", "MNIST, 4 classes unnamed",
    "PneumoniaMNIST", "MedNIST", "Haxby", "CIFAR-10",
]  # fmt: skip
TASKS = {"labels": (against_labels_alone, CASES), "suggestions": (suggestions, ["MNIST", "PneumoniaMNIST"])}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument(
        "data", type=Path, help="holds mnist, cifar-10-batches-bin, pneumoniamnist.npz, mednist and haxby"
    )
    parser.add_argument("--minutes", type=float, default=0.5)
    parser.add_argument("--case", action="append", choices=CASES)
    arguments = parser.parse_args()
    task, names = TASKS[arguments.task]
    jobs = [(name, seed) for name in arguments.case or names for seed in SEEDS]
    rows = joblib.Parallel(2, return_as="generator")(
        joblib.delayed(task)(name, arguments.data, seed, arguments.minutes) for name, seed in jobs
    )
    for name in arguments.case or names:
        table = pd.DataFrame([next(rows) for _ in SEEDS])
        print(
            name,
            *(f"  {key}: {each.mean():.4g} {each.round(3).tolist()}" for key, each in table.items()),
            sep="\n",
            flush=True,
        )
