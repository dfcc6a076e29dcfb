"""The commands that use a run."""

import math
from pathlib import Path
from typing import Annotated

from typer import Option

from evae import marks
from evae.cli.opening import image_named, open_run, open_with_data
from evae.cli.options import Data, Device, Json, Overwrite, PerGroup, Run, Sheet, Source, flags_of, show
from evae.config import Config

Decoder = Annotated[str, Option(help="base, scaffold or both.")]
_MAP_VALUES = 2**26  # In memory at once.


@flags_of(Source, "source")
def predict(
    run: Run,
    data: Data,
    *,
    out: Sheet,
    per_group: PerGroup = False,
    overwrite: Overwrite = False,
    device: Device = Config.device,
    source: Source,
) -> None:
    """One row for each image, with its answer and every probability, or a number's interval."""
    file = source.table(out, data, "predictions", overwrite)
    model, dataset = open_with_data(run, data, source, device, whole=True)
    table = model.prediction_table(dataset, per_group=per_group)
    table.write(file)
    print(f"Wrote {len(table.columns['id']):,} predictions to {out}.")


@flags_of(Source, "source")
def evaluate(
    run: Run,
    data: Data,
    *,
    per_group: PerGroup = False,
    by: Annotated[str | None, Option(help="A column of the sheet, such as the site, to give figures by.")] = None,
    sensitivity: Annotated[float | None, Option(help="Figures at the threshold that aims at this, in 0-1.")] = None,
    specificity: Annotated[float | None, Option(help="Likewise.")] = None,
    out: Annotated[Path | None, Option(help="A folder for the tables as CSV and the figures as SVG.")] = None,
    overwrite: Overwrite = False,
    samples: Annotated[int, Option(help="Importance samples per image.")] = 50,
    likelihood_images: Annotated[int, Option(help="Images on which to estimate the ELBO and NLL.")] = 1000,
    judge: Annotated[Path | None, Option(help="A classifier's run, in whose features to judge samples.")] = None,
    device: Device = Config.device,
    as_json: Json = False,
    source: Source,
) -> None:
    """The task's figures, overall and by class, each with its 95% interval; ELBO and NLL."""
    model, dataset = open_with_data(run, data, source, device)
    other = open_run(judge, device) if judge else None
    results = model.evaluate(
        dataset,
        per_group=per_group,
        by=by,
        sensitivity=sensitivity,
        specificity=specificity,
        samples=samples,
        likelihood_images=likelihood_images,
        judge=other,
        out=out,
        overwrite=overwrite,
    )
    show(results, as_json)


@flags_of(Source, "source")
def compare(
    first: Run,
    second: Run,
    data: Data,
    *,
    per_group: PerGroup = False,
    device: Device = Config.device,
    as_json: Json = False,
    source: Source,
) -> None:
    """The paired difference of two runs on the same labels, with its 95% interval."""
    model, dataset = open_with_data(first, data, source, device)
    show(model.compare(open_run(second, device), dataset, per_group=per_group), as_json)


@flags_of(Source, "source")
def explain(
    run: Run,
    data: Data,
    *,
    out: Annotated[Path, Option(help="A folder for the pictures.")],
    label: Annotated[str | None, Option(help="The class or finding to explain. [default: each answer]")] = None,
    overwrite: Overwrite = False,
    device: Device = Config.device,
    source: Source,
) -> None:
    """A heat map over each image, of where the evidence for the answer lies."""
    from evae.report import pictures
    from evae.report.files import Output

    source.check_output(out, data)
    model, dataset = open_with_data(run, data, source, device, whole=True)
    pictures.heat_map_files(folder := Output(out, "a heat map", overwrite), dataset)
    step = max(1, _MAP_VALUES // math.prod(dataset.shape[1:]))
    for part in (dataset[start : start + step] for start in range(0, len(dataset), step)):
        pictures.write_heat_maps(folder, part, model.explain(part, label), model.model_.preprocessing)
    print(f"Wrote {len(dataset):,} heat maps to {out}.")


@flags_of(Source, "source")
def embed(
    run: Run,
    data: Data,
    *,
    out: Annotated[Path, Option(help="A .npz, .csv or .xlsx file.")],
    overwrite: Overwrite = False,
    device: Device = Config.device,
    source: Source,
) -> None:
    """Repeatable embeddings, with ids."""
    from evae.report import tables

    file = source.table(out, data, "embeddings", overwrite, ".xlsx", ".npz", ".csv")
    model, dataset = open_with_data(run, data, source, device, whole=True)
    tables.write_embeddings(file, dataset.ids, model.transform(dataset))
    print(f"Wrote {len(dataset):,} embeddings to {out}.")


def sample(
    run: Run,
    out: Annotated[Path, Option(help="A .png for a grid, a .npy or .nii.gz, or a folder for separate files.")],
    overwrite: Overwrite = False,
    n: Annotated[int, Option("-n", help="How many.")] = 64,
    label: Annotated[str | None, Option(help="The class, finding or number to generate.")] = None,
    decoder: Decoder = "both",
    prior: Annotated[bool, Option("--prior", help="Draw from the prior, not from the fitted latents.")] = False,
    seed: int = Config.seed,
    device: Device = Config.device,
) -> None:
    """Generate images."""
    from evae.report import pictures
    from evae.report.files import Output

    file = Output(out, marks.SAMPLES, overwrite)
    if file.suffix:
        file.check()
    model = open_run(run, device)
    images = model.sample(n, label, decoder, prior=prior, random_state=seed)
    pictures.write_samples(file, images, model.model_.preprocessing)
    print(f"Wrote {n:,} samples to {out}.")


@flags_of(Source, "source")
def interpolate(
    run: Run,
    data: Data,
    *,
    start: Annotated[str, Option(help="The first image's id.")],
    end: Annotated[str, Option(help="The last image's id.")],
    out: Annotated[Path, Option(help="A .png, .gif, .npy or .nii.gz file.")],
    overwrite: Overwrite = False,
    steps: int = 9,
    device: Device = Config.device,
    source: Source,
) -> None:
    """Morph one image into another, in one row for each decoder."""
    from evae.report import pictures
    from evae.report.files import Output

    source.check_output(out, data)
    file = Output(out, marks.INTERPOLATION, overwrite).check()
    model, dataset = open_with_data(run, data, source, device, whole=True)
    first, last = (image_named(id, dataset, data) for id in (start, end))
    pictures.write_interpolation(file, model.interpolate(first, last, steps, "both"), model.model_.preprocessing)
    print(f"Wrote {out}.")


@flags_of(Source, "source")
def counterfactual(
    run: Run,
    data: Data,
    *,
    id: Annotated[str, Option(help="The image's id.")],
    to: Annotated[str, Option(help="The class, finding or number that it should have.")],
    out: Annotated[Path, Option(help="A .png, .npy or .nii.gz file.")],
    overwrite: Overwrite = False,
    device: Device = Config.device,
    source: Source,
) -> None:
    """An image, the same as the model thinks it would be in another class, and the difference."""
    from evae.report import pictures
    from evae.report.files import Output

    source.check_output(out, data)
    file = Output(out, marks.COUNTERFACTUAL, overwrite).check()
    model, dataset = open_with_data(run, data, source, device, whole=True)
    before = image_named(id, dataset, data)[None]
    after = model.counterfactual(before, to)
    pictures.write_counterfactual(file, before, after, model.model_.preprocessing)
    print(f"Wrote {out}. It shows what the model has learned, shortcuts included, and is no evidence about this case.")


def export(
    run: Run, out: Annotated[Path, Option(help="A folder, or an .onnx file.")], overwrite: Overwrite = False
) -> None:
    """A run for sharing, with no pixels or ids; or its classifier and encoder, for use without PyTorch."""
    open_run(run, "cpu").export(out, overwrite=overwrite)
    print(f"Wrote {out}.")
