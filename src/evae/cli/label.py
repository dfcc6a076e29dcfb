"""The command that opens the labelling page."""

import dataclasses
from typing import Annotated, Any

from typer import Option

from evae.cli.options import Data, Slices, Source, Standardise, flags_of
from evae.config import Config, grades
from evae.errors import EvaeError
from evae.progress import log


@flags_of(Config, "options", without=("method", "preset", "keep_labels"))
@flags_of(Source, "source", without=("split", "class_level"))
def label(
    data: Data,
    *,
    classes: Annotated[str | None, Option(help="To start with: A,B,C. The page can add more.")] = None,
    port: Annotated[int, Option(help="On this machine. [default: any free one]", show_default=False)] = 0,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    slices: Slices = False,
    standardise: Standardise = None,
    source: Source,
    options: dict[str, Any],
) -> None:
    """Label images in the browser, while a model learns. Training options are for its full model."""
    from evae.app.labels import Labels
    from evae.app.server import serve
    from evae.app.session import Session
    from evae.app.training import Training
    from evae.data.dataset import Reading

    if not source.labels:
        raise EvaeError("Name the sheet to save the labels in, which may be new: --labels labels.csv.")
    config = Config(**options)
    reading = Reading(slices=slices, standardise=standardise, full_size=config.backbone is not None)
    request = source.request(data, ("train",), config.size, config.task, config.order)
    own = {name: value for name, value in options.items() if name not in ("task", "order")}
    own |= {"slices": slices or None, "standardise": standardise}
    read = dataclasses.asdict(source) | {"blanks_negative": source.blanks_negative or None}
    with Labels(request, reading, grades(classes)) as labels:
        for note in (*labels.data.notes, *[labels.data.skipped_note] * bool(labels.data.skipped)):
            log.warning(note)
        training = Training(labels.path, [*_flags(read), data], _flags(own), config.device)
        serve(Session(labels, config, training), port, browser)


def _flags(values: dict[str, Any]) -> list[str]:
    """As they were typed."""
    flags = []
    for name, value in ((name.replace("_", "-"), value) for name, value in values.items() if value is not None):
        if isinstance(value, bool):
            flags.append(f"--{'no-' * (not value)}{name}")
        else:
            flags += [f"--{name}={each}" for each in (value if isinstance(value, list) else [value])]
    return flags
