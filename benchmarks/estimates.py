"""Whether a run's word can be taken: its estimate, calibration, label issues and heat maps, on the five scan sets."""

import itertools
from collections.abc import Callable

import numpy as np
import peer
from PIL import Image, ImageOps
from scan_sets import ScanSet, main, quickly
from sklearn.model_selection import cross_val_predict

import evae
from evae.data.splits import keep_labels


def compared(model: evae.EVAE, scans: ScanSet) -> list[float]:
    found = model.evaluate(scans.test, likelihood_images=0)
    return [*model.estimate_["balanced_accuracy"], found["balanced_accuracy"], found["calibration_error"]]


def summarise(name: str, runs: list) -> None:
    value, low, high, test, calibration = 100 * np.array(runs).T
    print(
        f"{name}: test {test.mean():.1f}, bias {np.mean(value - test):+.1f}, off by {np.abs(value - test).mean():.1f}, "
        f"holds in {((low <= test) & (test <= high)).sum()} of {len(test)}, ±{np.mean(high - low) / 2:.1f}, "
        f"ECE {calibration.mean() / 100:.3f}",
        flush=True,
    )


def over(sets: list[ScanSet], seeds: range, trained: Callable[[ScanSet, int], evae.EVAE]) -> None:
    runs = []
    for scans in sets:
        runs += [compared(trained(scans, seed), scans) for seed in seeds]
        summarise(scans.folder.name, runs[-len(seeds) :])
    summarise("All", runs)


def random(sets: list[ScanSet]) -> None:
    over(sets, range(10, 20), lambda scans, seed: quickly(scans.train, keep_labels=100, random_state=seed))


def suggested(sets: list[ScanSet]) -> None:
    """40 random labels, and three rounds of 20."""

    def trained(scans: ScanSet, seed: int) -> evae.EVAE:
        data, known = scans.train, keep_labels(scans.train, 40, seed).targets.known
        for _ in range(4):
            model = quickly(few := data.with_targets(data.targets.without(~known)), random_state=seed)
            known |= np.isin(data.ids, model.suggest(few, n=20).id)
        return model

    over(sets, range(10, 14), trained)


def swapped(sets: list[ScanSet]) -> None:
    """It needs cleanlab."""
    from cleanlab.filter import find_label_issues

    for scans, count in itertools.product(sets, (30, 0)):
        found, classes = [], len(scans.train.classes)
        for seed in range(10, 13):
            y, generator = keep_labels(scans.train, 300, seed).labels.copy(), np.random.default_rng(seed)
            rows = np.flatnonzero(y >= 0)
            wrong = generator.choice(rows, count, replace=False)
            y[wrong] = (y[wrong] + generator.integers(1, classes, count)) % classes
            ours = quickly(scans.train, y, random_state=seed).doubtful_labels(scans.train, y).id
            x = scans.peer_features(scans.train)[rows]
            theirs = find_label_issues(
                y[rows], cross_val_predict(peer.classifier(), x, y[rows], method="predict_proba"), n_jobs=1
            )
            flags = np.flatnonzero(np.isin(scans.train.ids, ours)), rows[theirs]
            found.append([[len(each), np.isin(each, wrong).sum()] for each in flags])
        for name, (flagged, real) in zip(("evae", "cleanlab"), np.mean(found, 0), strict=True):
            shares = (
                f"{real / flagged:.0%} of the flags are real, {real / count:.0%} of the swaps found" if count else ""
            )
            print(f"{scans.folder.name}, {count} swapped, {name}: {flagged / 300:.1%} flagged. {shares}", flush=True)


def heat_maps(sets: list[ScanSet]) -> None:
    """On the test images that have a lesion, of sets with masks/."""
    for scans in (each for each in sets if (each.folder / "masks").exists()):
        test, masks = scans.test, []
        for id in test.ids:  # Fitted into the images' shape, as they were.
            mask = Image.open(next((scans.folder / "masks").glob(f"{id.rpartition('.')[0]}.*"))).convert("L")
            masks.append(np.asarray(ImageOps.pad(mask, test.images.shape[2:0:-1])).ravel() > 127)
        test, masks = test.take(np.any(masks, 1)), np.array(masks)[np.any(masks, 1)]
        print(f"{scans.folder.name}, {len(test)} lesions: the best fixed point is inside {masks.mean(0).max():.0%}")
        shuffled = np.random.default_rng(10).permutation(scans.train.labels)
        for name, y in (("All labels", None), ("Shuffled labels", shuffled)):
            peaks = quickly(scans.train, y).explain(test).reshape(len(test), -1).argmax(1)
            print(f"{name}: the peak is inside {masks[np.arange(len(test)), peaks].mean():.0%}", flush=True)


if __name__ == "__main__":
    main(__doc__, random, suggested, swapped, heat_maps)
