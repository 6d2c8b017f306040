"""The `priors` section: a distribution, by Pyro's name for it, for each name that may be fitted."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch

from torchssa.model import checks
from torchssa.model.errors import ModelError, unknown, within
from torchssa.model.syntax import Parser

#: name -> its arguments. Those that are not places on the line must be positive.
FAMILIES = {
    "LogNormal": ("loc", "scale"), "Normal": ("loc", "scale"), "Cauchy": ("loc", "scale"),
    "Laplace": ("loc", "scale"), "StudentT": ("df", "loc", "scale"), "Uniform": ("low", "high"),
    "Gamma": ("concentration", "rate"), "InverseGamma": ("concentration", "rate"),
    "Exponential": ("rate",), "HalfNormal": ("scale",), "HalfCauchy": ("scale",),
    "Beta": ("concentration1", "concentration0"), "Weibull": ("scale", "concentration"),
}  # fmt: skip
_PLACES = ("loc", "low", "high")


@dataclass(frozen=True)
class Prior:
    family: str
    args: tuple[float, ...]


def parse_priors(
    entries: dict[str, Any], parameters: Collection[str], varying: Collection[str]
) -> dict[str, Prior]:
    """A varying name's prior is on its median, and comes back as the Normal prior of `mu[name]`."""
    known = dict.fromkeys([*parameters, *varying, *(f"mu[{name}]" for name in varying)])
    priors, varying = {}, set(varying)
    for name, entry in entries.items():
        with within(f"the prior of {name!r}"):
            if name not in known:
                raise ModelError(unknown("name", name, known))
            prior = _parse(entry)
            if name in varying and prior.family == "LogNormal":
                name, prior = f"mu[{name}]", Prior("Normal", prior.args)
            if name in varying or (name.startswith("mu[") and prior.family != "Normal"):
                raise ModelError(
                    "a name that varies between cells takes a LogNormal prior, on its median, "
                    "or a Normal prior under mu[name]."
                )
            if name in priors:
                raise ModelError("it is given twice, for the median and for its logarithm.")
            priors[name] = prior
    return priors


def as_text(distribution: torch.distributions.Distribution) -> str | None:
    """A distribution object as a model file would write it, if it is of a known family."""
    family = type(distribution).__name__
    if family not in FAMILIES or distribution.batch_shape.numel() != 1:
        return None
    return f"{family}({', '.join(repr(float(getattr(distribution, a))) for a in FAMILIES[family])})"


def _parse(entry: Any) -> Prior:
    text = as_text(entry) if isinstance(entry, torch.distributions.Distribution) else entry
    call = isinstance(text, str) and re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", text, re.S)
    if not call:
        raise ModelError(f"expected one of {', '.join(FAMILIES)}, as in 'LogNormal(0, 2)'.")
    names = FAMILIES[checks.choice(call[1], "distribution", FAMILIES)]
    args = [arg.value for arg in Parser(call[2], ()).arguments()]
    if len(args) != len(names):
        raise ModelError(f"write {call[1]}({', '.join(names)}).")
    for name, value in zip(names, args, strict=True):
        (checks.finite if name in _PLACES else checks.positive)(value, name)
    if call[1] == "Uniform" and args[0] >= args[1]:
        raise ModelError("low must be less than high.")
    return Prior(call[1], tuple(args))
