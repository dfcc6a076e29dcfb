"""Grades, numbers, findings and patients, each beside the peer. Figures are means of three draws of the labels."""

from dataclasses import replace

import numpy as np
import peer
from scan_sets import ScanSet, main, quickly
from sklearn.metrics import cohen_kappa_score, roc_auc_score

import evae
from evae.data.splits import keep_labels

SEEDS = range(10, 13)


def named(sets: list[ScanSet], name: str, **options: object) -> ScanSet:
    return replace(next(each for each in sets if each.folder.name == name), options=options)


def show(title: str, names: str, runs: list) -> None:
    print(title, {name: round(float(each), 4) for name, each in zip(names.split(), np.mean(runs, 0), strict=True)})


def grades(sets: list[ScanSet]) -> None:
    scans, runs = named(sets, "knee"), []
    for seed in SEEDS:
        y = keep_labels(scans.train, 300, seed).labels
        answers = [quickly(scans.train, y, task=task).predict(scans.test) for task in ("ordinal", "multiclass")]
        ridge = peer.regressor().fit(scans.peer_features(scans.train)[y >= 0], y[y >= 0])
        answers.append(ridge.predict(scans.peer_features(scans.test)).round().clip(0, y.max()))
        runs.append([cohen_kappa_score(scans.test.labels, each, weights="quadratic") for each in answers])
    show("Kappa", "ordinal multiclass peer", runs)


def numbers(sets: list[ScanSet]) -> None:
    for name, column in (("skin", "age"), ("breast", "mask_fraction")):
        scans, runs = named(sets, name, label_column=column, task="regression"), []
        test = scans.test.take(scans.test.targets.known)
        for seed in SEEDS:
            data = keep_labels(scans.train, 200, seed)
            found, known = (
                quickly(data, kind=evae.EVAERegressor).evaluate(test, likelihood_images=0),
                data.targets.known,
            )
            ridge = peer.regressor().fit(scans.peer_features(data)[known], data.labels[known])
            theirs = np.abs(ridge.predict(scans.peer_features(test)) - test.labels).mean()
            runs.append([found["mae"], theirs, found["mae_of_a_constant"], found["coverage"]])
        show(f"MAE of {column}", "evae peer constant coverage", runs)


def mosaics(data: evae.Dataset, count: int) -> tuple[np.ndarray, np.ndarray]:
    """One to four cells at half their size, on a grid of two by two. A finding is a kind of cell."""
    generator, side = np.random.default_rng(0), min(data.images.shape[1:3]) // 2
    cells = data.images[:, : 2 * side, : 2 * side].reshape(-1, side, 2, side, 2, 3).mean((2, 4)).astype(np.uint8)
    images = np.tile(np.median(cells[:, 0], (0, 1)).astype(np.uint8), (count, 2, 2, side, side, 1))
    findings = np.zeros((count, len(data.classes)), int)
    for image, present in zip(images, findings, strict=True):
        for place in generator.permutation(4)[: generator.integers(1, 5)]:
            image[divmod(place, 2)] = cells[row := generator.integers(len(cells))]
            present[data.labels[row]] = 1
    return images.swapaxes(2, 3).reshape(count, 2 * side, 2 * side, 3), findings


def findings(sets: list[ScanSet]) -> None:
    scans, runs = named(sets, "blood"), []
    (x, y), (new, truth) = mosaics(scans.train, 700), mosaics(scans.test, 300)
    for seed in SEEDS:
        known = np.random.default_rng(seed).permutation(len(x)) < 200
        ours = quickly(x, np.where(known[:, None], y, -1)).predict_proba(new)
        heads = [peer.classifier().fit(peer.features(x)[known], column) for column in y[known].T]
        theirs = np.stack([head.predict_proba(peer.features(new))[:, 1] for head in heads], 1)
        runs.append([roc_auc_score(truth, each) for each in (ours, theirs)])
    show("Macro AUC", "evae peer", runs)


def patients(sets: list[ScanSet]) -> None:
    """Bags of eight cells, of which half have one basophil. No cell is in two bags."""

    def bags(data: evae.Dataset, seed: int) -> tuple[evae.Dataset, np.ndarray, np.ndarray]:
        order = np.random.default_rng(seed).permutation(len(data))
        marked = data.labels[order] == data.classes.index("basophil")
        rows = order[~marked][: (~marked).sum() // 8 * 8].reshape(-1, 8)
        positive = np.arange(len(rows)) % 2
        rows[positive == 1, 0] = order[marked][: positive.sum()]
        return data.take(rows.ravel()), positive, np.arange(len(rows)).repeat(8)

    def means(data: evae.Dataset) -> np.ndarray:
        return scans.peer_features(data).reshape(len(data) // 8, 8, -1).mean(1)

    scans, runs = named(sets, "blood"), []
    for seed in SEEDS:
        (x, y, groups), (new, truth, others) = bags(scans.train, seed), bags(scans.test, seed)
        model = evae.EVAE(steps=1, size=16).fit(x, np.where(groups < 100, y[groups], -1), groups=groups)
        found = model.evaluate(new, truth[others], groups=others, per_group=True, likelihood_images=0)
        theirs = peer.classifier().fit(means(x)[:100], y[:100]).predict_proba(means(new))[:, 1]
        runs.append([found["auc"], roc_auc_score(truth, theirs)])
    show("AUC", "evae peer", runs)


if __name__ == "__main__":
    main(__doc__, grades, numbers, findings, patients)
