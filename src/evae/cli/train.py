"""The commands that lead to a run."""

import itertools
import textwrap
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Exit, Option

from evae import marks
from evae.cli.options import Data, Devices, Json, Overwrite, Slices, Source, Standardise, flags_of, show
from evae.config import CONTACT_SHEET, Config
from evae.errors import EvaeError
from evae.progress import leads, log, place

if TYPE_CHECKING:
    from evae.data.dataset import Reading

_IN_SENTENCES = ("skipped", "blank", "duplicates", "warnings")
_SUMMARY = ("method", "images", "labelled", "task", "classes", "steps", "seconds", "alpha", "critical_alpha", "regime")


def demo(
    out: Annotated[Path | None, Option(help="The run's folder. [default: a new evae-demo]")] = None,
    overwrite: Overwrite = False,
) -> None:
    """The whole job on the built-in digits, offline, in under a minute."""
    started = time.monotonic()
    import numpy as np

    import evae
    from evae.report import pictures, spreadsheets
    from evae.report.files import Output

    folders = (Path("evae-demo" + f"-{number}" * (number > 1)) for number in itertools.count(1))
    out = out or next(folder for folder in folders if not folder.exists())
    table = spreadsheets.output(out / "predictions.csv", "predictions", overwrite)
    grid = Output(out / "samples.png", marks.SAMPLES, overwrite).check()
    strip = Output(out / "interpolation.png", marks.INTERPOLATION, overwrite).check()
    model = evae.EVAE(keep_labels=50, minutes=0.4, backbone=None)
    model.fit(evae.read("digits"), out=out, overwrite=overwrite, started=started)
    test, prep = evae.read("digits", split="test"), model.model_.preprocessing
    model.prediction_table(test).write(table)
    samples = np.concatenate([model.sample(10, label) for label in model.classes_])
    pictures.write_samples(grid, samples, prep)
    two, nine = (test.images[test.labels == digit][0] for digit in (2, 9))
    pictures.write_interpolation(strip, model.interpolate(two, nine, decoder="both"), prep)
    print(f"From 50 labels, {model.score(test):.1%} of {len(test)} unseen digits are classified correctly.")
    print(f"Open {out / 'report.html'}. Beside it are predictions.csv, samples.png and interpolation.png.")


@flags_of(Source, "source")
def check(
    data: Data,
    *,
    source: Source,
    out: Annotated[Path, Option(help="Where to write the contact sheet.")] = Path(CONTACT_SHEET),
    overwrite: Overwrite = False,
    size: Annotated[int | None, Option(help="As for `fit`.")] = None,
    task: Annotated[str, Option(help="As for `fit`.")] = "auto",
    order: Annotated[str | None, Option(help="As for `fit`.")] = None,
    slices: Slices = False,
    standardise: Standardise = None,
    as_json: Json = False,
) -> None:
    """What would be read, skipped or is suspect, and a contact sheet of what the model sees."""
    from evae.analysis import checks
    from evae.data.dataset import Reading
    from evae.recipes.presets import preprocessing_for
    from evae.report import pictures
    from evae.report.files import Output

    source.check_output(out, data, ".png")
    sheet = Output(out, "a contact sheet", overwrite).check()
    dataset = source.read(
        data, Reading(slices=slices, standardise=standardise), ("train", "all"), size, task=task, order=order
    )
    found = checks.check(dataset)
    if found["range"][0] < found["range"][1]:
        prep, found["registered"] = preprocessing_for(Config(size=size), dataset)
        pictures.write_picture(sheet, pictures.contact_sheet(dataset, prep))
        found |= {"model_shape": [*prep.shape[1:], prep.shape[0]], "contact_sheet": str(out)}
    if as_json:
        show(found, as_json)
    else:
        show({name: value for name, value in found.items() if name not in _IN_SENTENCES}, as_json)
        print("\n".join(found["warnings"]) or "Nothing is suspect.")


@flags_of(Config, "options")
@flags_of(Source, "source")
def fit(
    context: Context,
    data: Data,
    *,
    out: Annotated[Path, Option(help="The folder for the run.")],
    resume: Annotated[
        bool, Option("--resume", help="Continue the run in --out; with a larger budget, its generator.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run and the report in --out.")] = False,
    init: Annotated[Path | None, Option(help="A trained run to start from, after more labels have come.")] = None,
    devices: Devices = None,
    slices: Slices = False,
    standardise: Standardise = None,
    as_json: Json = False,
    source: Source,
    options: dict[str, Any],
) -> None:
    """Train a classifier and a generator, and write a report."""
    started = time.monotonic()
    if devices not in (None, 1) and place()[1] == 1:
        from evae.cli.launch import launch

        raise Exit(launch(context.obj, devices))
    from evae.api.estimators import Estimator
    from evae.api.viewing import may_use_backbones
    from evae.data.dataset import Reading
    from evae.report import wording

    if source.split not in (None, "train"):
        raise EvaeError("`fit` trains on the training split only, so that the others stay fit for testing.")
    reading = Reading(slices=slices, standardise=standardise, full_size=may_use_backbones(Config(**options)))
    task = options.get("task", "auto")
    if (earlier := out if resume else init) and leads():
        reading, own = _as_in(earlier, reading)
        task = options.get("task", own)
    dataset = source.read(data, reading, ("train",), options.get("size"), task=task, order=options.get("order"))
    model = Estimator.from_options(options)
    try:
        model.fit(dataset, out=out, resume=resume, overwrite=overwrite, init=init, started=started)
    except KeyboardInterrupt:
        if hasattr(model, "model_"):
            log.warning(f"Stopped, and saved in {out}. Continue with --resume.")
        raise
    if not leads():
        return
    summary = model.summary_
    views = ", ".join(each["name"] + f" at {each['size']}" * bool(each["size"]) for each in summary["backbones"])
    brief = {name: summary[name] for name in _SUMMARY if name in summary} | {"backbones": views or "none"}
    if flow := summary["generator"]:
        brief["generator"] = f"{flow['size']} pixels, {flow['steps']:,} steps on {flow['images']:,} images"
    show(summary if as_json else brief, as_json)
    if not as_json:
        lines = wording.in_brief(model.model_) if "comparison" in summary else []
        print("", *(textwrap.fill(line, 100) for line in lines), f"Open {out / 'report.html'}.", sep="\n")


@flags_of(Config, "options")
@flags_of(Source, "source")
def crossval(
    data: Data,
    *,
    out: Annotated[Path, Option(help="The folder for the report, its tables and its figures.")],
    folds: int = 5,
    overwrite: Overwrite = False,
    slices: Slices = False,
    standardise: Standardise = None,
    as_json: Json = False,
    source: Source,
    options: dict[str, Any],
) -> None:
    """Grouped cross-validation of the whole `fit`. The budget is each fold's."""
    from evae.api.estimators import Estimator
    from evae.api.viewing import may_use_backbones
    from evae.data.dataset import Reading

    config = Config(**options)
    reading = Reading(slices=slices, standardise=standardise, full_size=may_use_backbones(config))
    dataset = source.read(data, reading, ("train",), config.size, task=config.task, order=config.order)
    show(Estimator.from_options(options).crossval(dataset, folds=folds, out=out, overwrite=overwrite), as_json)
    if not as_json:
        print(f"\nOpen {out / 'report.html'}.")


def _as_in(run: Path, asked: Reading) -> tuple[Reading, str]:
    """How the run to resume or continue read its files. An option that says otherwise is refused, not ignored."""
    from evae.api.opening import reading_of

    saved, task = reading_of(run)
    if asked.slices and not saved.slices:
        raise EvaeError(f"The run in {run} was trained without --slices. Drop that option.")
    if asked.standardise not in (None, saved.standardise):
        raise EvaeError(
            f"The run in {run} was trained with --{'no-' * (not saved.standardise)}standardise. Drop that option."
        )
    return saved, task
