"""The commands that use a run."""

from pathlib import Path
from typing import Annotated

from typer import Option

from evae.cli.opening import open_run, open_with_data
from evae.cli.options import Data, Device, Json, Run, Source, flags_of, show
from evae.config import Config
from evae.errors import EvaeError

Decoder = Annotated[str, Option(help="base, scaffold or both.")]


@flags_of(Source, "source")
def predict(
    run: Run,
    data: Data,
    *,
    out: Annotated[Path, Option(help="A CSV file.")],
    device: Device = Config.device,
    source: Source,
) -> None:
    """Classify images: one row for each, with every class's probability."""
    source.check_output(out, data)
    model, dataset = open_with_data(run, data, source, device)
    model.prediction_table(dataset).write(out)
    print(f"Wrote {len(dataset) + len(dataset.skipped):,} predictions to {out}.")


@flags_of(Source, "source")
def evaluate(
    run: Run,
    data: Data,
    *,
    samples: Annotated[int, Option(help="Importance samples per image.")] = 50,
    likelihood_images: Annotated[int, Option(help="Images on which to estimate the ELBO and NLL.")] = 1000,
    judge: Annotated[Path | None, Option(help="A classifier's run, in whose features to judge samples.")] = None,
    device: Device = Config.device,
    as_json: Json = False,
    source: Source,
) -> None:
    """Error, balanced accuracy, AUC, calibration and per-class figures; ELBO and NLL."""
    model, dataset = open_with_data(run, data, source, device)
    other = open_run(judge, device) if judge else None
    show(model.evaluate(dataset, samples=samples, likelihood_images=likelihood_images, judge=other), as_json)


@flags_of(Source, "source")
def embed(
    run: Run,
    data: Data,
    *,
    out: Annotated[Path, Option(help="A .npz or .csv file.")],
    device: Device = Config.device,
    source: Source,
) -> None:
    """Repeatable embeddings, with ids."""
    from evae.report import tables

    source.check_output(out, data, ".npz", ".csv")
    model, dataset = open_with_data(run, data, source, device)
    tables.write_embeddings(out, dataset.ids, model.transform(dataset))
    print(f"Wrote {len(dataset):,} embeddings to {out}.")


def sample(
    run: Run,
    out: Annotated[Path, Option(help="A .png for a grid, a .npy or .nii.gz, or a folder for separate files.")],
    n: Annotated[int, Option("-n", help="How many.")] = 64,
    label: Annotated[str | None, Option(help="The class to generate.")] = None,
    decoder: Decoder = "both",
    prior: Annotated[bool, Option("--prior", help="Draw from the prior, not from the fitted latents.")] = False,
    seed: int = Config.seed,
    device: Device = Config.device,
) -> None:
    """Generate images."""
    from evae.report import pictures

    model = open_run(run, device)
    pictures.write_samples(
        out, model.sample(n, label, decoder, prior=prior, random_state=seed), model.model_.preprocessing
    )
    print(f"Wrote {n:,} samples to {out}.")


@flags_of(Source, "source")
def interpolate(
    run: Run,
    data: Data,
    *,
    start: Annotated[str, Option(help="The first image's id.")],
    end: Annotated[str, Option(help="The last image's id.")],
    out: Annotated[Path, Option(help="A .png, .gif, .npy or .nii.gz file.")],
    steps: int = 9,
    device: Device = Config.device,
    source: Source,
) -> None:
    """Morph one image into another, in one row for each decoder."""
    from evae.data.names import Matcher
    from evae.report import pictures

    source.check_output(out, data)
    model, dataset = open_with_data(run, data, source, device)
    matcher, ends = Matcher(dataset.ids), []
    for text in (start, end):
        if (id := matcher.find(text)) is None:
            raise EvaeError(f"No readable image has the id {text!r}. An id is a path within the data, or a row number.")
        ends.append(dataset.images[dataset.ids.index(id)])
    pictures.write_interpolation(out, model.interpolate(ends[0], ends[1], steps, "both"), model.model_.preprocessing)
    print(f"Wrote {out}.")


def export(run: Run, out: Annotated[Path, Option(help="An .onnx file.")]) -> None:
    """The classifier and the encoder, for use without PyTorch."""
    open_run(run, "cpu").export(out)
    print(f"Wrote {out}.")
