"""Flags in, results out. Commands import what they need when they run, so that `--help` is instant."""

import gc
import io
import logging
import sys
from typing import Annotated

import typer

from evae import __version__
from evae.cli import advice, label, research, train, use
from evae.errors import EvaeError
from evae.progress import leads, log

app = typer.Typer(
    help="Classify and generate images from few labels, with Encapsulated Variational Autoencoders.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    train.demo, train.check, label.label, train.fit, use.predict, use.evaluate, use.compare, train.crossval,
    use.explain, use.embed, use.sample, use.interpolate, use.counterfactual,
    advice.suggest, advice.outliers, advice.report, use.export,
    research.sweep, research.reproduce,
):  # fmt: skip
    app.command()(command)
app.add_typer(research.study, name="study")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"evae {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print it.")] = False,
) -> None: ...


class _Stderr(logging.Handler):
    """Looks standard error up each time, because a progress bar stands in for it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def run(arguments: list[str]) -> int:
    """The exit status of one command."""
    log.handlers = [_Stderr()]
    log.setLevel(logging.INFO if sys.stderr.isatty() else logging.DEBUG)  # Without a bar, progress comes as lines.
    if not leads():
        log.setLevel(logging.ERROR)
    try:
        return app(arguments or ["--help"], prog_name="evae", standalone_mode=False, obj=arguments) or 0
    except typer.TyperException as error:
        message = f"{error.format_message()} See `evae {arguments[0] + ' ' if len(arguments) > 1 else ''}--help`."
    except EvaeError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.strerror}: {error.filename}." if error.filename else f"{error}."
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "memory" not in str(error):
            raise
        message = "Out of memory. Lower --batch-size or --size."
    log.error(f"Error: {message}")
    return 2


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # As standard error does, on a console that lacks a letter.
        sys.stdout.reconfigure(errors="backslashreplace")
    # The libraries' imports make millions of objects that last. Looking for garbage among them costs seconds.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    if "triton" not in sys.modules:  # Its bindings would print every uncollected object as a leak.
        gc.freeze()
    sys.exit(status)
