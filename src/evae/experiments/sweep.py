"""One run for each α on a user's data, and a page that compares them."""

from collections.abc import Sequence
from dataclasses import replace

from evae.config import Config
from evae.errors import EvaeError
from evae.experiments import interpolations
from evae.experiments.runner import Runner, shown
from evae.experiments.runs import DataSplits, RunSpec
from evae.report import templating


def sweep(runner: Runner, splits: DataSplits, config: Config, alphas: Sequence[str]) -> str:
    if config.method != "evae":
        raise EvaeError(f"Only the method evae has an alpha to sweep, not {config.method}.")
    for name in ("index.html", "sweep.csv", "sweep.md", interpolations.FILE):
        runner.output(name).check()
    configs = dict.fromkeys(replace(config, alpha=alpha.strip()) for alpha in alphas)
    wanted = [RunSpec(splits, each) for each in configs]
    rows, held_out = runner.results(wanted), splits.test is not splits.train
    table = [
        {
            "α": row["alpha_given"],
            "α / α_c": row["alpha"] / row["critical_alpha"],
            "Regime": row["regime"],
            **({"Error, %": 100 * row["error"]} if held_out and "error" in row else {}),
            "ELBO, base": row["elbo_base"],
            "ELBO, scaffold": row["elbo_scaffold"],
            "‖δ‖²": row["decoder_distance"],
            "‖δ‖², formula": row["predicted_decoder_distance"],
            "Latent distance": row["latent_distance"],
        }
        for row in rows
    ]
    tiles, panels = {}, []
    for spec, row in zip(wanted, rows, strict=True):
        model, name = runner.model(spec), row["alpha_given"]
        tiles[name] = interpolations.interpolated(model, splits.test)
        title = f"α = {name}, in {spec.folder(runner.out).relative_to(runner.out).as_posix()}"
        panels.append((title, templating.inline(tiles[name][0]), templating.inline(interpolations.sampled(model))))
    interpolations.save(runner.output(interpolations.FILE), tiles)
    templating.write_page(
        runner.output("index.html"),
        "sweep.html",
        name=splits.name,
        split="the test split" if held_out else "the training images, as there is no test split",
        header=list(table[0]),
        rows=[[shown(each) for each in row.values()] for row in table],
        panels=panels,
    )
    return runner.publish("sweep", rows, table)
