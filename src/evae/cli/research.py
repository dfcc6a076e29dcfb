"""The commands for checking and extending the paper."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from evae.cli.options import Data, Device, Devices, Json, Overwrite, Slices, Source, Standardise, flags_of, show
from evae.config import Config
from evae.errors import check_choice

Out = Annotated[Path, Option(help="The folder for results. Runs that are finished in it are not run again.")]
Jobs = Annotated[int, Option(help="Runs at a time, which share the processor's cores.")]

study = typer.Typer(help="The paper's blind rating study, for real raters.", rich_markup_mode=None)


@flags_of(Config, "options", without=("alpha",))
@flags_of(Source, "source", without=("split",))
def sweep(
    data: Data,
    *,
    alphas: Annotated[str, Option("--alpha", help="Values with commas between, such as 0,align,diverse,16c.")],
    out: Out,
    overwrite: Overwrite = False,
    jobs: Jobs = 1,
    devices: Devices = None,
    slices: Slices = False,
    standardise: Standardise = None,
    source: Source,
    options: dict[str, Any],
) -> None:
    """One run for each alpha, and a page that compares them."""
    from evae.api.viewing import may_use_backbones
    from evae.data.dataset import Reading
    from evae.experiments import sweep as sweeps
    from evae.experiments.runner import Runner
    from evae.experiments.runs import DataSplits

    config = Config(**options)
    reading = Reading(slices=slices, standardise=standardise, full_size=may_use_backbones(config))
    train = source.read(data, reading, ("train",), config.size, task=config.task, order=config.order)
    test = source.read(data, train.reading, ("test", "train"), task=train.task, order=config.order)
    splits = DataSplits(Path(data).name, train, test if test.splits is not None and "test" in test.splits else train)
    runner = Runner(out, jobs=jobs, device=config.device, devices=devices, overwrite=overwrite)
    print(sweeps.sweep(runner, splits, config, alphas.split(",")))
    print(f"\nSee {out / 'index.html'}.")


def reproduce(
    name: Annotated[
        str,
        Argument(
            help="figure3, table2, figureA1, table3, figure4, alpha-law, hypothesis1, training-time, "
            "mnist-baselines, baselines or ablation."
        ),
    ],
    out: Out,
    data: Annotated[Path | None, Option(help="A folder that holds MNIST and CIFAR-10, to save the download.")] = None,
    quick: Annotated[bool, Option("--quick", help="A few steps on the built-in digits, to try the code.")] = False,
    scale: Annotated[float, Option(help="Multiplies every shortened budget.")] = 1.0,
    jobs: Jobs = 1,
    device: Device = Config.device,
    overwrite: Overwrite = False,
) -> None:
    """A table or figure of the paper: its raw numbers, its picture and a summary."""
    from evae.experiments import EXPERIMENTS
    from evae.experiments.runner import Runner

    check_choice("experiment", name, list(EXPERIMENTS))
    print(EXPERIMENTS[name](Runner(out, data, quick, scale, jobs, device, overwrite=overwrite)))


@study.command()
def build(
    source: Annotated[Path, Argument(help="The --out folder of `sweep` or of `reproduce figure3`.")],
    out: Annotated[Path, Option(help="The page to send to raters.")] = Path("study.html"),
    pairs: Annotated[int, Option(help="Interpolations for each alpha.")] = 1,
    overwrite: Overwrite = False,
) -> None:
    """Write a self-contained page that shows pairs of interpolations blind, in random order."""
    from evae.experiments import study

    key = study.build(source, out, pairs, overwrite)
    print(f"Send {out} to the raters. Keep {key} from them: the analysis needs it.")


@study.command()
def analyse(
    ratings: Annotated[list[Path], Argument(help="The files that the raters saved.")],
    key: Annotated[Path, Option(help="The key that `study build` wrote.")] = Path("study.key.json"),
    as_json: Json = False,
) -> None:
    """Table 2's means, and the one-way ANOVA over alpha."""
    from evae.experiments import study

    show(study.analyse(ratings, key), as_json)
