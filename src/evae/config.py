"""Every training option, with its default, its range and its help. Flags and keywords come from here."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from evae.errors import EvaeError, check_choice, check_range

METHODS = {  # Each one's class within `evae.methods`, which is imported when it is needed.
    "evae": "evae:EncapsulatedVAE",
    "vae": "vae:SingleVAE",
    "supervised": "self_training:Supervised",
    "consistency": "self_training:SelfTraining",
    "fixmatch": "baselines.fixmatch:FixMatch",
    "vat": "baselines.vat:VAT",
    "vat-entmin": "baselines.vat:VATEntMin",
    "mean-teacher": "baselines.mean_teacher:MeanTeacher",
    "ladder": "baselines.ladder:Ladder",
    "saas": "baselines.saas:SaaS",
    "s3c": "baselines.s3c:S3C",
    "bnn": "baselines.bnn:BNN",
}
ALPHA_RATIOS = {"align": 0.1, "diverse": 2.0}  # Multiples of α_c.
TASKS = ("auto", "multiclass", "multilabel", "ordinal", "regression")
SIZES = (8, 256)
CONTACT_SHEET = "evae-check.png"  # Never read as data, wherever `check` has left it.


class _UnsetInt(int): ...


class _UnsetFloat(float): ...


class _UnsetStr(str): ...


_UNSET: dict[type, type] = {int: _UnsetInt, float: _UnsetFloat, str: _UnsetStr}


def unset(default: Any) -> Any:
    """Equal to the default, and yet told apart from the same value given by the user, even in a copy."""
    return None if default is None else _UNSET[type(default)](default)


def is_given(value: object) -> bool:
    return value is not None and type(value) not in _UNSET.values()


def _option(default: Any, help: str, kind: type = str, allowed: tuple[Any, ...] = ()) -> Any:
    """`allowed` holds a text option's choices, or a number's lowest and highest value."""
    return dataclasses.field(default=unset(default), metadata={"help": help, "kind": kind, "allowed": allowed})


@dataclass(eq=False, repr=False, kw_only=True)
class Options:
    """The options that have one name as a flag and as a keyword. `None` leaves a choice to the preset and the data."""

    preset: str = _option("default", "`paper` is Table 1 with the printed kernel.", allowed=("default", "paper"))
    backbone: str | None = _option("auto", "auto, none, or one or two pretrained models by name or folder: A,B.")
    task: str = _option("auto", "What the labels are.", allowed=TASKS)
    order: str | None = _option(None, "Named grades from the lowest to the highest: mild,moderate,severe.")
    minutes: float | None = _option(None, "Time for the whole command.", float, (0.001, 1e6))
    steps: int | None = _option(None, "Train this many steps; exactly repeatable.", int, (1, 10**10))
    keep_labels: int | None = _option(None, "Hide all but this many labels, stratified.", int, (0, 10**9))
    alpha: float | str = _option("align", "The coupling: a number, align, diverse, or 2c for twice the critical value.")
    latent_dim: int | None = _option(None, "Latent variables of each VAE.", int, (1, 512))
    likelihood: str | None = _option(None, "The decoders' distribution.", allowed=("bernoulli", "gaussian", "lowrank"))
    sigmoid: bool | None = _option(None, "Whether a Gaussian decoder's mean goes through a sigmoid.", bool)
    sigma: float | None = _option(None, "A Gaussian decoder's deviation, on intensities in 0-1.", float, (1e-3, 10))
    kernel: str | None = _option(None, "The coupling's bandwidths.", allowed=("scaled", "paper"))
    update: str | None = _option(None, "`alternating` is Algorithm 1.", allowed=("joint", "alternating"))
    samples: int = _option(1, "Monte Carlo samples of z per image.", int, (1, 1000))
    binarise: str | None = _option(None, "Threshold at one half, or draw anew each time.", allowed=("fixed", "dynamic"))
    batch_size: int | None = _option(None, "Images per step.", int, (2, 65536))
    size: int | None = _option(None, "Longest side that the networks see, in pixels.", int, SIZES)
    width: float = _option(1.0, "Multiplies the width of every hidden layer.", float, (0.05, 16))
    residual: bool | None = _option(None, "Deeper, slower VAEs, for flat images.", bool)
    registered: bool | None = _option(None, "Position matters, as in fMRI: no convolutions, no shifts.", bool)
    flip: bool | None = _option(None, "Whether a mirrored image keeps its class.", bool)
    consistency: bool | None = _option(None, "Train the EVAE's classifier on pseudo-labels too.", bool)
    beta: float = _option(1.0, "Weight of the KL term of `vae`.", float, (0, 1000))
    epsilon: float | None = _option(None, "Length of the perturbation of `vat`.", float, (1e-6, 1000))
    threshold: float = _option(0.95, "Confidence from which `fixmatch` trains on a pseudo-label.", float, (0, 1))
    noise: float = _option(0.3, "Deviation of the noise in each layer of `ladder`.", float, (0, 10))
    device: str = _option("auto", "auto, cpu, cuda, cuda:N or mps.")


@dataclass(unsafe_hash=True, kw_only=True)
class Config(Options):
    """What the user asks for, checked."""

    method: str = _option("evae", "What to train.", allowed=tuple(METHODS))
    seed: int = _option(0, "Seeds the weights, the batches and the label draw.", int, (0, 2**32 - 1))

    def __post_init__(self) -> None:
        for option in dataclasses.fields(self):
            value = getattr(self, option.name)
            if option.name == "alpha":
                self.alpha = parse_alpha(value)
            elif option.name == "order" and isinstance(value, list | tuple):
                self.order = ",".join(map(str, value))
            elif option.name == "backbone" and value in (None, "none"):
                self.backbone = None
            elif value is not None or option.default is not None:
                setattr(self, option.name, _checked(option, value))
        if self.minutes is not None and self.steps is not None:
            raise EvaeError("Give either minutes or steps, not both.")


def grades(order: str | Sequence[Any] | None) -> tuple[str, ...]:
    return tuple(str(each).strip() for each in (order.split(",") if isinstance(order, str) else order or ()))


def parse_alpha(value: Any) -> float | str:
    """A number, or text that `alpha_ratio` understands."""
    if isinstance(value, str) and value in ALPHA_RATIOS:
        return str(value)
    relative = isinstance(value, str) and value.endswith("c")
    try:
        number = float(value[:-1] if relative else value)
    except TypeError, ValueError:
        raise EvaeError(
            f"alpha must be a number, 'align', 'diverse' or a multiple of the critical value like '2c', not {value!r}."
        ) from None
    if not 0 <= number < float("inf"):
        raise EvaeError(f"alpha must be finite and not negative, not {value}. Use 0 for two independent VAEs.")
    return f"{number:g}c" if relative else number


def alpha_ratio(alpha: str) -> float:
    """α / α_c"""
    return ALPHA_RATIOS[alpha] if alpha in ALPHA_RATIOS else float(alpha[:-1])


def _checked(option: dataclasses.Field[Any], value: Any) -> Any:
    kind, allowed = option.metadata["kind"], option.metadata["allowed"]
    plain = value.item() if hasattr(value, "item") else os.fspath(value) if isinstance(value, os.PathLike) else value
    try:
        value = kind(msgspec.convert(plain if is_given(plain) or plain is None else kind(plain), kind))
    except msgspec.ValidationError:
        wanted = {int: "a whole number", float: "a number", bool: "True or False", str: "text"}[kind]
        raise EvaeError(f"{option.name} must be {wanted}, not {value!r}.") from None
    if allowed and kind is str:
        check_choice(option.name, value, allowed)
    elif allowed:
        check_range(option.name, value, *allowed)
    return value
