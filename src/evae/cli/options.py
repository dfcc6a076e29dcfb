"""Sets of flags that several commands share."""

import dataclasses
import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from evae.config import Config, grades
from evae.errors import EvaeError

if TYPE_CHECKING:
    from evae.data.dataset import Dataset, Reading
    from evae.data.reading import Request
    from evae.report.files import Output

Data = Annotated[str, Argument(help="A folder, a file, or digits, mnist, cifar10 or pneumoniamnist.")]
Run = Annotated[Path, Argument(help="The folder that `fit` wrote.")]
Sheet = Annotated[Path, Option(help="A .csv or .xlsx file.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Devices = Annotated[int | None, Option(help="How many GPUs, or processes on the CPU, share the work.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a file that evae did not write.")]
PerGroup = Annotated[bool, Option("--per-group", help="One result for each patient or other group.")]
Slices = Annotated[bool, Option("--slices", help="Train on the slices of volumes.")]
Standardise = Annotated[
    bool | None, Option(help="Standardise voxels within each run. [default: for several runs of fMRI]")
]
Command = Callable[..., None]


@dataclass(frozen=True)
class Source:
    labels: Annotated[list[Path] | None, Option(help="A CSV or XLSX sheet of ids and labels. Repeatable.")] = None
    group: Annotated[str | None, Option(help="The sheet's column of patients or runs.")] = None
    id_column: Annotated[str | None, Option(help="The sheet's column of file names.")] = None
    label_column: Annotated[list[str] | None, Option(help="The sheet's column of labels. Repeat for findings.")] = None
    blanks_negative: Annotated[bool, Option("--blanks-negative", help="Among 0/1 columns, a blank is 0.")] = False
    ignore: Annotated[list[str] | None, Option(help="Leave out the images of this class. Repeatable.")] = None
    mask: Annotated[Path | None, Option(help="An image or volume that is non-zero where voxels count.")] = None
    split: Annotated[str | None, Option(help="train, val, test or all.")] = None
    match: Annotated[list[str] | None, Option(help="Read only such files, as '*_T1w.nii'. Repeatable.")] = None
    class_level: Annotated[int | None, Option(help="Which level of folders names the class, from 1.")] = None

    def read(
        self,
        data: str,
        reading: Reading,
        usual_splits: tuple[str, ...],
        size: int | None = None,
        whole: bool = False,
        task: str = "auto",
        order: str | None = None,
    ) -> Dataset:
        """With `whole`, all of a folder is read unless a split was named."""
        from evae.data.reading import fulfil

        request = self.request(data, usual_splits, size, task, order)
        return fulfil(dataclasses.replace(request, whole_folder=whole and not self.split), reading)

    def request(
        self, data: str, usual_splits: tuple[str, ...], size: int | None, task: str, order: str | None
    ) -> Request:
        from evae.data.reading import Request
        from evae.data.sheets.columns import Wanted

        columns = Wanted(self.id_column, tuple(self.label_column or ()), self.group, task, self.blanks_negative)
        splits = (self.split,) if self.split else usual_splits
        sheets, ignored, match = tuple(self.labels or ()), tuple(self.ignore or ()), tuple(self.match or ())
        return Request(data, sheets, columns, splits, ignored, self.mask, size, match, self.class_level, grades(order))

    def table(self, out: Path, data: str, kind: str, overwrite: bool, *suffixes: str) -> Output:
        from evae.report import spreadsheets

        self.check_output(out, data, *suffixes)
        return spreadsheets.output(out, kind, overwrite)

    def check_output(self, out: Path, data: str, *suffixes: str) -> None:
        if any(out.resolve() == Path(given).resolve() for given in (data, *(self.labels or ()), self.mask) if given):
            raise EvaeError(f"{out} is also an input. Choose another name for the output.")
        if suffixes and out.suffix.lower() not in suffixes:
            raise EvaeError(f"The output's name must end in {' or '.join(suffixes)}, not {out.name!r}.")


def flags_of(kind: Any, name: str, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Turns a command's parameter `name` into one flag for each field of the dataclass `kind`.

    For `Config`, the command gets only the options that were given, as a dictionary.
    """
    fields = [field for field in dataclasses.fields(kind) if field.name not in without]
    flags = [
        inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=False if field.default is False else None,
            annotation=_flag(field, kind),
        )
        for field in fields
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            given = {field.name: value for field in fields if (value := arguments.pop(field.name)) is not None}
            gathered = kind(**given)
            command(**arguments, **{name: given if kind is Config else gathered})

        own = [each for each in inspect.signature(command).parameters.values() if each.name != name]
        wrapper.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in (*own, *flags)}
        return wrapper

    return decorate


def _flag(field: dataclasses.Field[Any], owner: type) -> Any:
    if owner is not Config:
        return field.type
    kind, allowed, text = (field.metadata[key] for key in ("kind", "allowed", "help"))
    default = "" if field.default is None else f" [default: {field.default}]"
    choices = f" One of: {', '.join(allowed)}." if kind is str and allowed else ""
    return Annotated[kind | None, Option(help=text + choices + default)]


def show(results: dict[str, Any], as_json: bool) -> None:
    from evae.report.tables import as_text

    print(json.dumps(results, indent=1) if as_json else as_text(results))
