"""Every parameter's value as a tensor, from those that are given."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from torchssa.likelihoods import population
from torchssa.model.errors import ModelError, unknown
from torchssa.model.evaluation import Evaluator
from torchssa.model.expression import Expr, symbol, symbols
from torchssa.model.model import Model
from torchssa.simulation import arguments


def needed_names(model: Model, formulas: Iterable[Expr], given: Iterable[str] = ()) -> set[str]:
    """The names in `formulas`, and in the definitions of those that are not `given` or varying."""
    return names_behind(model, formulas, {*given, *model.varying})


def structural_names(model: Model) -> set[str]:
    """The parameters that set an initial count, or when an input moves molecules."""
    formulas = [t.signal for t in model.transports]
    formulas += [arg for name in model.species for arg in model.initial[name].args]
    return names_behind(model, formulas, ()) & model.parameters.keys()


def names_behind(model: Model, formulas: Iterable[Expr], closed: Container[str]) -> set[str]:
    """The names in `formulas`, and in the definitions of those that are not `closed`."""
    names = {found.value for found in symbols(*formulas)}
    for name, start in reversed(list(model.initial.items())):
        if name in names and name not in closed:
            names |= {found.value for found in symbols(*start.args)}
    return names & model.initial.keys()


class Resolver:
    """Works out the parameters, and the initial counts that are not random, that are not given."""

    def __init__(self, model: Model, given: Iterable[str], device: torch.device) -> None:
        known, self._steps = {symbol(name) for name in given}, []
        self._fixed: dict[Expr, Tensor] = {}
        random = {symbol(name) for name in model.varying} - known
        for name, start in model.initial.items():
            if (own := symbol(name)) in known or own in random:
                continue
            if start.distribution or not random.isdisjoint(symbols(*start.args)):
                random.add(own)
            elif known.isdisjoint(symbols(*start.args)):
                self._fixed[own] = Evaluator(start.args, device)(self._fixed)[0]
            else:
                self._steps.append((own, Evaluator(start.args, device)))
                known.add(own)
        #: The names that are left out because they are drawn, or follow from a draw.
        self.random = {found.value for found in random}

    def __call__(self, given: Mapping[str, Tensor]) -> dict[Expr, Tensor]:
        values = self._fixed | {symbol(name): value for name, value in given.items()}
        for name, evaluator in self._steps:
            values[name] = evaluator(values)[0]
        return values


def given_tensors(
    model: Model,
    cells: int,
    parameters: Mapping[str, Any],
    initial: Mapping[str, Any],
    device: torch.device,
) -> dict[str, Tensor]:
    """Each value as float64 [1, 1] or [1, cells]."""
    given = {}
    names = [*model.parameters, *population.all_moment_names(model)]
    for values, kind, known in (
        (parameters, "parameter", names),
        (initial, "species", [*model.species]),
    ):
        for name, value in values.items():
            if name not in known:
                raise ModelError(unknown(kind, name, known))
            if not torch.is_tensor(value):
                value = torch.from_numpy(arguments.numbers(value, repr(name)))
            if (
                value.ndim > 1
                or value.numel() not in (1, cells)
                or not (value.requires_grad or value.isfinite().all())
            ):
                each = f", or one for each of {cells:,} cells" * (cells > 1)
                raise ModelError(f"{name!r} must be one finite number{each}.")
            given[name] = value.to(device, torch.float64).reshape(1, -1)
    return given


def with_moments(model: Model, given: Mapping[str, Tensor]) -> Model:
    """The model with the populations that any given `mu[a]` and `Sigma[a,b]` describe."""
    entries = model.sections.get("variability", [])
    for entry in entries:
        if not given.keys().isdisjoint(
            population.moment_names(entry["names"]) | population.moment_names(entry["names"][::-1])
        ):
            mean, covariance = population.moments(model, entry["names"], given, torch.device("cpu"))
            entry |= {"median": mean.exp().tolist(), "log_cov": covariance.tolist()}
    return model.replace(variability=entries)
