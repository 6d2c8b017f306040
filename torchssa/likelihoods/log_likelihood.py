"""`log_likelihood`: the differentiable log probability of data."""

import weakref
from collections.abc import Mapping
from typing import Any

import torch

from torchssa.data.paths import Paths
from torchssa.likelihoods import population
from torchssa.likelihoods.marginal import Marginal
from torchssa.likelihoods.paths import PathLikelihood
from torchssa.likelihoods.protocol import Values
from torchssa.model.errors import DataError, ModelError, unknown
from torchssa.model.expression import symbols
from torchssa.model.model import Model
from torchssa.simulation import arguments, resources

# A sampler calls with the same data thousands of times, and must not reread its events.
_prepared: weakref.WeakKeyDictionary[Paths, tuple[Any, PathLikelihood]] = (
    weakref.WeakKeyDictionary()
)


def check_data(data: Any) -> Paths:
    if not isinstance(data, Paths):
        raise DataError(f"expected paths from simulate_paths() or read_paths(), not {data!r:.80}.")
    return data


def log_likelihood(
    model: Model,
    data: Paths,
    parameters: Mapping[str, Any] | None = None,
    *,
    initial: Mapping[str, Any] | None = None,
    per_cell: bool = False,
    device: str | torch.device | None = None,
) -> torch.Tensor:
    """The log density of the data, with whatever varies between cells integrated out.

    Args:
        parameters: Name -> a number, or one value for each cell; tensors carry gradients. A varying
            name stops varying. `mu[a]` and `Sigma[a,b]` set a population's log-scale moments.
        initial: The same for the initial counts that make up conserved totals.
        per_cell: Return [cells], and not their sum.
        device: By default where the data are.
    """
    device = check_data(data).times.device if device is None else resources.usable_device(device)
    given = _tensors(arguments.model(model), data, parameters or {}, initial or {}, device)
    model = _with_structure(model, given)
    integrated = [name for name in population.varying_names(model) if name not in given]
    integrated.sort(key=model.species.__contains__)
    # Given counts come last, which leaves them open and has the others follow from them.
    varying = integrated + [name for name in given if name in model.species]
    shared = [name for name in given if name in model.parameters]
    key = model, shared, varying, device
    if data not in _prepared or _prepared[data][0] != key:
        with torch.inference_mode(False):
            _prepared[data] = key, PathLikelihood(model, data, shared, varying, device)
    likelihood = _prepared[data][1]

    mean, covariance = population.moments(model, integrated, given, device)
    own: Values = dict(zip(integrated, mean.detach().exp()[:, None, None], strict=True))
    likelihood.review({**given, **own}, sampling=False)
    if integrated:
        marginal = Marginal(
            likelihood, given, integrated, mean, population.root_of(covariance, integrated)
        )
        total, own = marginal()
        if likelihood.review({**given, **own}, sampling=False):
            total, own = marginal()
    else:
        total = likelihood.log_density(given)[0]
    # A gradient sampler's wild trial step must be told "no", and not be stopped.
    wild = any(v.requires_grad and not (v.abs().log().abs() < 200).all() for v in given.values())
    if len(impossible := total.isinf().nonzero()) and not wild:
        reason = likelihood.fault({**given, **own}, int(impossible[0]))
        raise DataError(
            f"{len(impossible):,} path(s) are impossible under the model. First, {reason}"
        )
    return total if per_cell else total.sum()


def _tensors(
    model: Model,
    data: Paths,
    parameters: Mapping[str, Any],
    initial: Mapping[str, Any],
    device: torch.device,
) -> dict[str, torch.Tensor]:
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
                or value.numel() not in (1, data.cells)
                or not (value.requires_grad or value.isfinite().all())
            ):
                raise ModelError(
                    f"{name!r} must be one finite number, or one for each of {data.cells:,} cells."
                )
            given[name] = value.to(device, torch.float64).reshape(1, -1)
    return given


def structural_names(model: Model) -> set[str]:
    """The parameters that set an initial count, or when an input moves molecules."""
    formulas = [t.signal for t in model.transports]
    formulas += [arg for name in model.species for arg in model.initial[name].args]
    names = {found.value for found in symbols(*formulas)}
    for name in reversed(list(model.initial)):
        if name in names:
            names |= {found.value for found in symbols(*model.initial[name].args)}
    return names & model.parameters.keys()


def _with_structure(model: Model, given: dict[str, torch.Tensor]) -> Model:
    """Move into the model the given values that decide how paths are read."""
    names = structural_names(model) - set(population.varying_names(model))
    fixed = [
        n for n in names & given.keys() if given[n].numel() == 1 and not given[n].requires_grad
    ]
    return model.replace(parameters={n: given.pop(n).item() for n in fixed}) if fixed else model
