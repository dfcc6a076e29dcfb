"""The default from scratch, beside `--method supervised` and an SVM on the pixels, with the same labels."""

import argparse
import json
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measuring import evae
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.svm import SVC

import evae as api
from evae.data.splits import keep_labels

SEARCHED_LABELS = 1000


def network(method: str, source: list, options: list) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as run:
        evae("fit", *source, *options, "--method", method, "--backbone", "none", "--out", run)
        found = json.loads(evae("evaluate", run, *source, "--likelihood-images", 0, "--json").output)
    return found["error"], 1 - found["balanced_accuracy"]


def svm(train: api.Dataset, test: api.Dataset) -> tuple[float, float]:
    """With a Gaussian kernel, whose width and penalty are cross-validated on the labels."""
    train = train.take(train.labels >= 0)
    x, unseen = (each.images.reshape(len(each), -1) / 255 for each in (train, test))
    grid = {"C": [1, 10, 100], "gamma": np.array([0.25, 1, 2]) / (x.shape[1] * x.var())}
    search = GridSearchCV(
        SVC(class_weight="balanced"), grid, scoring="balanced_accuracy", cv=KFold(3, shuffle=True, random_state=0)
    )
    search.fit(x[:SEARCHED_LABELS], train.labels[:SEARCHED_LABELS])
    model = SVC(kernel="precomputed", class_weight="balanced", C=search.best_params_["C"])
    kernel = partial(rbf_kernel, Y=x.astype(np.float32), gamma=search.best_params_["gamma"])
    found = model.fit(kernel(x.astype(np.float32)), train.labels).predict(kernel(unseen.astype(np.float32)))
    return float(np.mean(found != test.labels)), 1 - balanced_accuracy_score(test.labels, found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="arrays, or a folder with images/ and labels.csv")
    parser.add_argument("--labels", type=int, default=100)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--size", type=int)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12], help="tuning used 0 to 2, and 100 on")
    parser.add_argument("--methods", nargs="+", default=["evae", "supervised", "svm"])
    arguments = parser.parse_args()
    sheet = arguments.data / "labels.csv"
    data, keywords = (arguments.data / "images", {"labels": sheet}) if sheet.exists() else (arguments.data, {})
    for method in arguments.methods:
        results = []
        for seed in arguments.seeds:
            if method == "svm":
                train = api.read(data, size=arguments.size, **keywords)
                test = api.read(data, split="test", **keywords)
                test = test.reread(train.reading) if test.reread else test
                results.append(svm(keep_labels(train, arguments.labels, seed), test))
            else:
                options = ["--keep-labels", arguments.labels, "--minutes", arguments.minutes, "--seed", seed]
                options += ["--size", arguments.size] if arguments.size else []
                results.append(network(method, [data, *["--labels", sheet] * bool(keywords)], options))
        errors, balanced = zip(*results, strict=True)
        print(
            f"{arguments.data.name} {method}: error {statistics.mean(errors):.2%} "
            f"({', '.join(f'{each:.2%}' for each in errors)}), balanced {statistics.mean(balanced):.2%} "
            f"({', '.join(f'{each:.2%}' for each in balanced)})",
            flush=True,
        )
