"""One run for each α on a user's data, and a page that compares them."""

from collections.abc import Sequence
from dataclasses import replace

from evae.config import Config
from evae.errors import EvaeError
from evae.paper import interpolations
from evae.paper.cells import Cell, Subject
from evae.paper.lab import Lab, shown
from evae.report import templating


def sweep(lab: Lab, subject: Subject, config: Config, alphas: Sequence[str]) -> str:
    if config.method != "evae":
        raise EvaeError(f"Only the method evae has an alpha to sweep, not {config.method}.")
    for name in ("index.html", "sweep.csv", "sweep.md", interpolations.FILE):
        lab.output(name).check()
    configs = dict.fromkeys(replace(config, alpha=alpha.strip()) for alpha in alphas)
    wanted = [Cell(subject, each) for each in configs]
    rows, held_out = lab.results(wanted), subject.test is not subject.train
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
    for cell, row in zip(wanted, rows, strict=True):
        model, name = lab.model(cell), row["alpha_given"]
        tiles[name] = interpolations.interpolated(model, subject.test)
        title = f"α = {name}, in {cell.folder(lab.out).relative_to(lab.out).as_posix()}"
        panels.append((title, templating.inline(tiles[name][0]), templating.inline(interpolations.sampled(model))))
    interpolations.save(lab.output(interpolations.FILE), tiles)
    templating.write_page(
        lab.output("index.html"),
        "sweep.html",
        name=subject.name,
        split="the test split" if held_out else "the training images, as there is no test split",
        header=list(table[0]),
        rows=[[shown(each) for each in row.values()] for row in table],
        panels=panels,
    )
    return lab.publish("sweep", rows, table)
