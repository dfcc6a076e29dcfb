"""The commands that say how far to trust a run, and what to do next."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evae.cli.opening import open_run, open_with_data
from evae.cli.options import Data, Device, Overwrite, Run, Sheet, Source, flags_of
from evae.config import Config
from evae.errors import EvaeError

_PRINTED = 100


@flags_of(Source, "source")
def suggest(
    run: Run,
    data: Data,
    *,
    out: Annotated[Path, Option(help="A new .csv or .xlsx file.")],
    overwrite: Overwrite = False,
    n: Annotated[int, Option("-n", help="How many.")] = 20,
    device: Device = Config.device,
    source: Source,
) -> None:
    """Which training images to label next, as a sheet to fill in; and which labels look wrong."""
    from evae.report.tables import Table

    file = source.table(out, data, "suggestions", overwrite, ".csv", ".xlsx")
    model, dataset = open_with_data(run, data, source, device, "train", whole=True)
    sheet, doubts = model.suggest(dataset, n=n), model.doubtful_labels(dataset)
    Table(dict(sheet.items())).write(file)
    print(f"Wrote {len(sheet):,} images to label to {out}.")
    if len(doubts):
        print(f"\nLabels that look wrong: {len(doubts):,}. The most doubtful:")
        for row in doubts.head(_PRINTED).itertuples():
            print(f"  {row.id}: labelled {row.given}, looks like {row.likelier}")


@flags_of(Source, "source")
def outliers(
    run: Run, data: Data, *, out: Sheet, overwrite: Overwrite = False, device: Device = Config.device, source: Source
) -> None:
    """Score how unlike the training images each image is, with a reason, oddest first."""
    from evae.analysis.outliers import ODD
    from evae.report.tables import Table

    file = source.table(out, data, "outliers", overwrite)
    model, dataset = open_with_data(run, data, source, device, whole=True)
    found = model.outliers(dataset)
    Table(dict(found.items())).write(file)
    print(f"Wrote {len(found):,} scores to {out}. {(found.score > ODD).sum():,} are above {ODD:g}, which is odd.")


@flags_of(Source, "source")
def report(
    run: Run,
    data: Annotated[str | None, Argument(help="Images to report on, such as a test set.")] = None,
    *,
    out: Annotated[Path | None, Option(help="Where to write it. [default: in the run]")] = None,
    overwrite: Overwrite = False,
    device: Device = Config.device,
    source: Source,
) -> None:
    """Write the run's report again."""
    from evae.checkpoint.run import REPORT

    out = out or run / (REPORT if data is None else "report-on-data.html")
    source.check_output(out, data or "", ".html")
    if data is None and source != Source():
        raise EvaeError("Labels and splits apply to images, and none were given. Name them after the run.")
    model, dataset = (open_run(run, device), None) if data is None else open_with_data(run, data, source, device)
    model.report(out, dataset, overwrite=overwrite)
    print(f"Wrote {out}.")
