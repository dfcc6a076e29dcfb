"""The default beside the peer on the five scan sets: from a cold cache, against the number of labels, and over α."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import peer
from matplotlib.figure import Figure
from measuring import SLOWER
from measuring import evae as command
from scan_sets import SEEDS, ScanSet, main, quickly
from sklearn.metrics import balanced_accuracy_score

from evae.data.splits import keep_labels

LABELS = (25, 50, 100, 300, 1000)
ALPHAS = ("0", "0.001c", "0.01c", "align", "1c")


def cold(sets: list[ScanSet]) -> None:
    """Give it an empty EVAE_CACHE. Each fit stops at its first save, which has the whole classifier."""
    for scans in sets:
        with tempfile.TemporaryDirectory() as run:
            arguments = ["fit", *scans.source, "--keep-labels", 100, "--minutes", 5 * SLOWER, "--out", run]
            began, saved = time.monotonic(), Path(run, "run.json")
            with subprocess.Popen([sys.executable, "-m", "evae", *map(str, arguments)]) as fit:
                while not saved.exists() and fit.poll() is None:
                    time.sleep(0.2)
                seconds = time.monotonic() - began
                fit.send_signal(signal.SIGINT)
            found = json.loads(saved.read_bytes())
        sides = [each["side"] for each in found["backbone"]["networks"]]
        print(
            f"{scans.folder.name}: {seconds:.0f} s, {found['data']['images']} of {len(scans.train)} images at {sides}"
        )


def again(sets: list[ScanSet]) -> None:
    """The whole command with cached features, for the classifier alone."""
    for scans in sets:
        with tempfile.TemporaryDirectory() as run:
            print(scans.folder.name, command("fit", *scans.source, "--keep-labels", 100, "--steps", 1, "--out", run))


def large(sets: list[ScanSet]) -> None:
    """Whether three minutes hold for 100,000 images. Give it an empty EVAE_CACHE."""
    with tempfile.TemporaryDirectory() as folder:
        found, sheet = sets[0].enlarged(images := Path(folder, "images"), 100_000), Path(folder, "labels.csv")
        pd.DataFrame([*found.items()][:100], columns=["file", "label"]).to_csv(sheet, index=False)
        fit = command("fit", images, "--labels", sheet, "--minutes", 3, "--out", Path(folder, "run"), "--json")
        summary = json.loads(fit.output)
        print(fit, *summary["notes"], summary["backbones"], summary["estimate"]["balanced_accuracy"])


def ours(scans: ScanSet, labels: int, seed: int, **options: object) -> float:
    model = quickly(scans.train, keep_labels=labels, random_state=seed, **options)
    return 100 * model.evaluate(scans.test, likelihood_images=0)["balanced_accuracy"]


def theirs(scans: ScanSet, labels: int, seed: int) -> float:
    y = keep_labels(scans.train, labels, seed).labels
    model = peer.classifier().fit(scans.peer_features(scans.train)[y >= 0], y[y >= 0])
    return 100 * balanced_accuracy_score(scans.test.labels, model.predict(scans.peer_features(scans.test)))


def labels(sets: list[ScanSet]) -> None:
    figure = Figure((11, 2.7), layout="constrained")
    for scans, panel in zip(sets, figure.subplots(1, len(sets), squeeze=False)[0], strict=True):
        counts = [min(count, len(scans.train)) for count in LABELS]
        for name, measure in (("evae", ours), ("DINOv2 and logistic regression", theirs)):
            found = np.array([[measure(scans, count, seed) for seed in SEEDS] for count in counts])
            print(scans.folder.name, name, dict(zip(counts, found.mean(1).round(1).tolist(), strict=True)), flush=True)
            panel.plot(counts, found.mean(1), "o-", label=name, markersize=4)
        panel.set(title=scans.folder.name, xscale="log", xlabel="Labels")
        panel.set_xticks(ticks := [counts[0], counts[2], counts[-1]], map(str, ticks))
        panel.minorticks_off()
    figure.supylabel("Balanced accuracy, %", size="medium")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig("labels.png", dpi=110)


def alpha(sets: list[ScanSet]) -> None:
    for each in ALPHAS:
        found = [np.mean([ours(scans, 100, seed, alpha=each) for seed in SEEDS]) for scans in sets]
        print(f"α = {each}: {np.round(found, 1)}, mean {np.mean(found):.1f}", flush=True)


def scratch(sets: list[ScanSet]) -> None:
    """One draw, for half a minute, at the 32 pixels that suit so short a run."""
    for scans in sets:
        for count in (25, 100, min(1000, len(scans.train))):
            with tempfile.TemporaryDirectory() as run:
                options = ["--backbone", "none", "--size", 32, "--keep-labels", count, "--minutes", SLOWER / 2]
                fit = command("fit", *scans.source, *options, "--seed", SEEDS[0], "--out", run, "--json")
            found = json.loads(fit.output)["test"]
            print(
                f"{scans.folder.name}, {count} labels: {found['balanced_accuracy']:.1%} of {found['labelled']}",
                flush=True,
            )


if __name__ == "__main__":
    main(__doc__, cold, again, large, labels, alpha, scratch)
