"""Accuracy for a budget, through the command line and with default settings. Run it on an idle machine."""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
from measuring import SLOWER, evae

import evae as api

FIGURES = ("error", "balanced_accuracy", "auc", "calibration_error")


def fit_and_evaluate(run: Path, fit: list, test: list) -> dict:
    fitted = evae("fit", *fit, "--out", run, "--json")
    figures = json.loads(evae("evaluate", run, *test, "--json").output)
    shown = ", ".join(f"{name} {figures[name]:.4f}" for name in FIGURES)
    print(f"{fitted}, {json.loads(fitted.output)['steps']:,} steps: {shown}, ELBO {figures['elbo']}", flush=True)
    return figures


def draws(data: str, work: Path, seeds: range, labels: int, minutes: float, *more: str) -> None:
    options = ["--keep-labels", labels, "--minutes", minutes * SLOWER, *more]
    results = [fit_and_evaluate(work / str(seed), [data, *options, "--seed", seed], [data]) for seed in seeds]
    print({name: round(statistics.mean(each[name] for each in results), 4) for name in FIGURES})


def demo(data: str, work: Path) -> None:
    result = evae("demo", "--out", work / "demo")
    print(result, result.output.splitlines()[0])


def mnist(data: str, work: Path, minutes: float = 2) -> None:
    draws(data, work, range(3), 100, minutes)
    began = time.perf_counter()
    evae("report", work / "0")
    print(f"The report: {(work / '0/report.html').stat().st_size / 1e6:.2f} MB in {time.perf_counter() - began:.1f} s")
    judge = api.Baseline("supervised", steps=1000, random_state=1000).fit(api.read(data))
    print(f"The judge's own test accuracy is {judge.score(api.read(data, split='test')):.4f}")
    for seed in range(3):
        model = api.load(work / str(seed))
        hits = [judge.predict(model.sample(200, digit, random_state=digit)) == digit for digit in range(10)]
        print(f"It recognises {np.mean(hits):.4f} of the samples of draw {seed}")


def cifar10(data: str, work: Path, minutes: float = 10) -> None:
    draws(data, work, range(20, 21), 4000, minutes, "--backbone", "none")


def likelihood(data: str, work: Path) -> None:
    """The ELBO comes from all test images, and its distance to the likelihood, which varies far less, from 500."""
    print(evae("fit", data, "--keep-labels", 0, "--binarise", "dynamic", "--minutes", 10, "--out", work / "run"))
    model, test = api.load(work / "run"), api.read(data, split="test")
    elbo = model.evaluate(test, samples=1, likelihood_images=len(test))["elbo"]
    some = model.evaluate(test, samples=1000, likelihood_images=500)
    shift = statistics.mean(some["elbo"].values()) - statistics.mean(elbo.values())
    print(
        f"{model.summary_['steps']:,} steps, ELBO {elbo}, NLL", {name: nll + shift for name, nll in some["nll"].items()}
    )


def backbone(data: str, work: Path) -> None:
    """On the first 4,500 training and 1,000 test images. The first run also computes their features."""
    train, test = api.read(data).take(slice(4500)), api.read(data, split="test").take(slice(1000))
    for labels in (40, 4000):
        options = {"backbone": "dinov2-small,convnext-tiny", "keep_labels": labels, "steps": 1}
        models = (api.EVAE(**options, random_state=seed).fit(train, report=False) for seed in range(10, 15))
        print(f"{labels:,} labels: {np.mean([1 - each.score(test) for each in models]):.2%} error", flush=True)


def pneumonia(data: str, work: Path) -> None:
    draws(data, work, range(3), 100, 2)


def adrenal(data: str, work: Path) -> None:
    draws(data, work, range(1), 120, 5)


def mednist(data: str, work: Path) -> None:
    """`data` holds class folders. They become one flat folder, with names that give nothing away."""
    files = sorted(Path(data).glob("*/*.jpeg"))
    (work / "flat").mkdir()
    sheets, counts = {"few": openpyxl.Workbook(), "others": openpyxl.Workbook()}, {}
    for book in sheets.values():
        book.active.append(["file", "label"])
    for number, position in enumerate(np.random.default_rng(0).permutation(len(files))):
        label = files[position].parent.name
        (work / f"flat/{number}.jpeg").write_bytes(files[position].read_bytes())
        counts[label] = counts.get(label, 0) + 1
        sheets["few" if counts[label] <= 5 else "others"].active.append([f"{number}.jpeg", label])
    for name, book in sheets.items():
        book.save(work / f"{name}.xlsx")
    few, others = ([work / "flat", "--labels", work / f"{name}.xlsx"] for name in sheets)
    fit_and_evaluate(work / "run", [*few, "--minutes", 1], others)


def haxby(data: str, work: Path) -> None:
    """`data` holds bold.nii.gz, mask.nii.gz and labels.csv, whose columns are volume, label and run."""
    sheet = pd.read_csv(Path(data, "labels.csv"))
    sheet["split"] = np.where(sheet.run >= 9, "test", "train")
    sheet.loc[sheet.run.between(3, 8) & (sheet.label != "rest"), "label"] = ""
    sheet.to_csv(work / "labels.csv", index=False)
    source = [Path(data, "bold.nii.gz"), "--labels", work / "labels.csv", "--group", "run", "--ignore", "rest"]
    fit_and_evaluate(work / "run", [*source, "--mask", Path(data, "mask.nii.gz"), "--minutes", SLOWER / 2], source)


if __name__ == "__main__":
    tasks = {
        task.__name__: task for task in (demo, mnist, cifar10, likelihood, backbone, pneumonia, adrenal, mednist, haxby)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("data", nargs="?", help="a path; mnist and cifar10 are downloaded without one")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the runs")
    parser.add_argument("--minutes", type=float, help="for mnist and cifar10")
    arguments = parser.parse_args()
    budget = [arguments.minutes] if arguments.minutes else []
    with tempfile.TemporaryDirectory() as folder:
        tasks[arguments.task](arguments.data or arguments.task, arguments.keep or Path(folder), *budget)
