"""The log density of event paths, with whatever varies between cells integrated out."""

import weakref
from typing import Any

import torch

from torchssa.data.paths import Paths
from torchssa.likelihoods import population
from torchssa.likelihoods.marginal import Marginal
from torchssa.likelihoods.paths import PathLikelihood
from torchssa.likelihoods.protocol import Integrated, Values
from torchssa.likelihoods.values import structural_names
from torchssa.model.errors import DataError
from torchssa.model.model import Model

# A sampler calls with the same data thousands of times, and must not reread its events.
_prepared: weakref.WeakKeyDictionary[Paths, tuple[Any, PathLikelihood]] = (
    weakref.WeakKeyDictionary()
)


def paths_log_density(
    model: Model, data: Paths, given: dict[str, torch.Tensor], device: torch.device
) -> torch.Tensor:
    """Each cell's, [cells]."""
    model = _with_structure(model, given)
    integrated = [name for name in model.varying if name not in given]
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
    return total


class IntegratedPaths(Integrated):
    """The same for an optimiser, one point after another."""

    def __init__(self, model: Model, data: Paths, device: torch.device) -> None:
        super().__init__(data.cells, device)
        self._model, self._data = model, data

    def log_density(self, values: Values) -> torch.Tensor:
        points = zip(*(own.split(1) for own in values.values()), strict=True)
        each = (dict(zip(values, point, strict=True)) for point in points)
        return torch.stack(
            [paths_log_density(self._model, self._data, given, self.device) for given in each]
        )


def _with_structure(model: Model, given: dict[str, torch.Tensor]) -> Model:
    """Move into the model the given values that decide how paths are read."""
    names = structural_names(model) - set(model.varying)
    fixed = [
        n for n in names & given.keys() if given[n].numel() == 1 and not given[n].requires_grad
    ]
    return model.replace(parameters={n: given.pop(n).item() for n in fixed}) if fixed else model
