"""The commands that lead to a run."""

import itertools
import textwrap
import time
from pathlib import Path
from typing import Annotated

from typer import Context, Exit, Option

from evae.cli.options import Data, Devices, Json, Slices, Source, Standardise, flags_of, show
from evae.config import CONTACT_SHEET, Config
from evae.errors import EvaeError
from evae.progress import leads, log, place

_SUMMARY = ("method", "images", "labelled", "classes", "steps", "seconds", "alpha", "critical_alpha", "regime")


def demo(out: Annotated[Path | None, Option(help="The run's folder. [default: a new evae-demo]")] = None) -> None:
    """The whole job on the built-in digits, offline, in under a minute."""
    started = time.monotonic()
    import numpy as np

    import evae
    from evae.report import pictures

    folders = (Path("evae-demo" + f"-{number}" * (number > 1)) for number in itertools.count(1))
    out = out or next(folder for folder in folders if not folder.exists())
    model = evae.EVAE(keep_labels=50, minutes=0.4).fit(evae.read("digits"), out=out, started=started)
    test, prep = evae.read("digits", split="test"), model.model_.preprocessing
    model.prediction_table(test).write(out / "predictions.csv")
    samples = np.concatenate([model.sample(10, label) for label in model.classes_])
    pictures.write_samples(out / "samples.png", samples, prep)
    two, nine = (test.images[test.labels == digit][0] for digit in (2, 9))
    pictures.write_interpolation(out / "interpolation.png", model.interpolate(two, nine, decoder="both"), prep)
    print(f"From 50 labels, {model.score(test):.1%} of {len(test)} unseen digits are classified correctly.")
    print(f"Open {out / 'report.html'}. Beside it are predictions.csv, samples.png and interpolation.png.")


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
    from evae.methods.creation import preprocessing_for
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
    context: Context,
    data: Data,
    *,
    out: Annotated[Path, Option(help="The folder for the run.")],
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    init: Annotated[Path | None, Option(help="A trained run to start from, after more labels have come.")] = None,
    devices: Devices = None,
    slices: Slices = False,
    standardise: Standardise = None,
    as_json: Json = False,
    source: Source,
    config: Config,
) -> None:
    """Train a classifier and a generator, and write a report."""
    started = time.monotonic()
    if devices not in (None, 1) and place()[1] == 1:
        from evae.cli.launch import launch

        raise Exit(launch(context.obj, devices))
    from evae.data.dataset import Reading
    from evae.estimator.classes import Estimator

    if source.split not in (None, "train"):
        raise EvaeError("`fit` trains on the training split only, so that the others stay fit for testing.")
    dataset = source.read(data, Reading(slices=slices, standardise=standardise), ("train",), config.size)
    model = Estimator.from_config(config)
    try:
        model.fit(dataset, out=out, resume=resume, overwrite=overwrite, init=init, started=started)
    except KeyboardInterrupt:
        if hasattr(model, "model_"):
            log.warning(f"Stopped, and saved in {out}. Continue with --resume.")
        raise
    if not leads():
        return
    summary = model.summary_
    show(summary if as_json else {name: summary[name] for name in _SUMMARY if name in summary}, as_json)
    if not as_json:
        verdict = textwrap.fill(summary["comparison"]["text"], 100) + "\n" if "comparison" in summary else ""
        print(f"\n{verdict}Open {out / 'report.html'}.")
