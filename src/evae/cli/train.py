"""The commands that lead to a run."""

import itertools
import time
from pathlib import Path
from typing import Annotated

from typer import Option

from evae.cli.options import Data, Json, Slices, Source, Standardise, flags_of, show
from evae.config import CONTACT_SHEET, Config
from evae.errors import EvaeError
from evae.progress import log

_SUMMARY = ("method", "images", "labelled", "classes", "steps", "seconds", "alpha", "critical_alpha", "regime")


def demo(out: Annotated[Path | None, Option(help="The run's folder. [default: a new evae-demo]")] = None) -> None:
    """The whole job on the built-in digits, offline, in under a minute."""
    started = time.monotonic()
    import numpy as np

    import evae
    from evae.report import pictures, tables

    folders = (Path("evae-demo" + f"-{number}" * (number > 1)) for number in itertools.count(1))
    out = out or next(folder for folder in folders if not folder.exists())
    model = evae.EVAE(keep_labels=50, minutes=0.4).fit(evae.read("digits"), out=out, started=started)
    test, prep = evae.read("digits", split="test"), model.model_.preprocessing
    tables.write_predictions(out / "predictions.csv", test, model.predict_proba(test), model.model_.classes)
    samples = np.concatenate([model.sample(10, label) for label in model.classes_])
    pictures.write_samples(out / "samples.png", samples, prep)
    two, nine = (test.images[test.labels == digit][0] for digit in (2, 9))
    pictures.write_interpolation(out / "interpolation.png", model.interpolate(two, nine, decoder="both"), prep)
    print(f"From 50 labels, {model.score(test):.1%} of {len(test)} unseen digits are classified correctly.")
    print(f"See predictions.csv, samples.png and interpolation.png in {out}.")


@flags_of(Source, "source")
def check(
    data: Data,
    *,
    source: Source,
    out: Annotated[Path, Option(help="Where to write the contact sheet.")] = Path(CONTACT_SHEET),
    size: Annotated[int | None, Option(help="As for `fit`.")] = None,
    slices: Slices = False,
    standardise: Standardise = None,
    as_json: Json = False,
) -> None:
    """What would be read, skipped or is suspect, and a contact sheet of what the model sees."""
    from evae.analysis import checks
    from evae.data.dataset import Reading
    from evae.methods.model import preprocessing_for
    from evae.report import files, pictures

    source.check_output(out, data, ".png")
    dataset = source.read(data, Reading(slices=slices, standardise=standardise), ("train", "all"), size)
    found = checks.check(dataset)
    if found["range"][0] < found["range"][1]:
        prep, found["registered"] = preprocessing_for(Config(size=size), dataset)
        files.write(out, pictures.png(pictures.contact_sheet(dataset, prep)))
        found |= {"model_shape": [*prep.shape[1:], prep.shape[0]], "contact_sheet": str(out)}
    if as_json:
        show(found, as_json)
    else:
        show(
            {
                name: value
                for name, value in found.items()
                if name not in ("skipped", "blank", "duplicates", "warnings")
            },
            as_json,
        )
        print("\n".join(found["warnings"]) or "Nothing is suspect.")


@flags_of(Config, "config")
@flags_of(Source, "source")
def fit(
    data: Data,
    *,
    out: Annotated[Path, Option(help="The folder for the run.")],
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    slices: Slices = False,
    standardise: Standardise = None,
    as_json: Json = False,
    source: Source,
    config: Config,
) -> None:
    """Train a classifier and a generator."""
    started = time.monotonic()
    from evae.data.dataset import Reading
    from evae.estimator import Estimator

    if source.split not in (None, "train"):
        raise EvaeError("`fit` trains on the training split only, so that the others stay fit for testing.")
    dataset = source.read(data, Reading(slices=slices, standardise=standardise), ("train",), config.size)
    model = Estimator.from_config(config)
    try:
        model.fit(dataset, out=out, resume=resume, overwrite=overwrite, started=started)
    except KeyboardInterrupt:
        if hasattr(model, "model_"):
            log.warning(f"Stopped, and saved in {out}. Continue with --resume.")
        raise
    summary = model.summary_
    show(summary if as_json else {name: summary[name] for name in _SUMMARY if name in summary}, as_json)
