"""`log_likelihood`: the differentiable log probability of data."""

import warnings
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from torchssa.data.measurements import Snapshots, Traces
from torchssa.data.paths import Paths
from torchssa.likelihoods.integrated_paths import paths_log_density
from torchssa.likelihoods.master.equation import MOST_WORK
from torchssa.likelihoods.master.space import OutOfReach
from torchssa.likelihoods.measured import Measured
from torchssa.likelihoods.smoothed import smoothed_log_density
from torchssa.likelihoods.snapshots import TOLERANCE, SnapshotLikelihood
from torchssa.likelihoods.traces.marginal import traces_log_density
from torchssa.likelihoods.traces.particle import PARTICLES
from torchssa.likelihoods.values import given_tensors, with_moments
from torchssa.model import checks
from torchssa.model.errors import DataError, ModelError
from torchssa.model.model import Model
from torchssa.simulation import arguments, resources

Data = Paths | Snapshots | Traces
METHODS = {Paths: ("paths",), Snapshots: ("fsp", "simulation"), Traces: ("particle", "lna")}

#: Past this much work in a step of the master equation, simulation is far quicker.
_WORTH_SOLVING = 2e8

# A sampler calls with the same data thousands of times, and must not prepare them each time.
_prepared: weakref.WeakKeyDictionary[Snapshots, tuple[Any, SnapshotLikelihood]] = (
    weakref.WeakKeyDictionary()
)


def checked_method(data: Any, method: str) -> str:
    if type(data) not in METHODS:
        raise DataError(f"expected paths, snapshots or traces, not {data!r:.80}.")
    return checks.choice(
        method, f"method for {type(data).__name__.lower()}", ("auto", *METHODS[type(data)])
    )


def log_likelihood(
    model: Model,
    data: Data,
    parameters: Mapping[str, Any] | None = None,
    *,
    initial: Mapping[str, Any] | str | None = None,
    per_cell: bool = False,
    method: str = "auto",
    tolerance: float = TOLERANCE,
    particles: int = PARTICLES,
    seed: int | None = None,
    device: str | torch.device | None = None,
) -> torch.Tensor:
    """The log density of the data, with whatever varies between cells integrated out.

    Args:
        parameters: Name -> a number, or one for each path or trace; tensors carry gradients. A
            varying name stops varying. `mu[a]` and `Sigma[a,b]` set a population's log moments.
        initial: The same for initial counts, or "stationary".
        per_cell: Return [cells], and not their sum.
        method: For snapshots, "fsp" or "simulation". By default the first, if it is within reach.
            For traces, "particle", which is the default, or "lna".
        particles: For "particle", their number in each cell.
        tolerance: For "fsp", the most probability that may be lost, and the error for each cell.
        seed: For a method that simulates.
        device: By default where the data are.
    """
    method, model = checked_method(data, method), arguments.model(model)
    device = data.times.device if device is None else resources.usable_device(device)
    stationary, counts = arguments.stationary(initial)
    check_stationary(data, stationary)
    if not isinstance(data, Snapshots):
        given = given_tensors(model, data.cells, parameters or {}, counts, device)
        if isinstance(data, Paths):
            found = paths_log_density(model, data, given, device)
        else:
            options = (
                arguments.whole(particles, "particles"),
                arguments.seed(seed),
                device,
                stationary,
            )
            found = traces_log_density(model, Measured(model, data, given), given, method, *options)
        return found if per_cell else found.sum()

    given = given_tensors(model, 1, parameters or {}, counts, torch.device("cpu"))
    if method != "simulation":
        try:
            work = MOST_WORK if method == "fsp" else _WORTH_SOLVING
            kept = tuple(given), stationary, arguments.tolerance(tolerance), work
            return _solved(model, data, kept, given, per_cell).to(device)
        except OutOfReach as reason:
            if method == "fsp":
                raise
            warnings.warn(
                f"This likelihood is an estimate from simulated cells: {reason}", stacklevel=2
            )
    if torch.is_grad_enabled() and any(value.requires_grad for value in given.values()):
        raise ModelError("a likelihood from simulated cells has no gradient. Use ts.fit.")
    numbers = {name: float(value) for name, value in given.items()}
    settings = {
        "parameters": {name: v for name, v in numbers.items() if name in model.parameters},
        "initial": initial
        if stationary
        else {n: v for n, v in numbers.items() if n in model.species},
        "seed": arguments.seed(seed),
        "device": device,
    }
    found = smoothed_log_density(with_moments(model, given), Measured(model, data, given), settings)
    return (found if per_cell else found.sum()).to(device)


def check_stationary(data: Data, stationary: bool) -> None:
    if stationary and isinstance(data, Paths):
        raise ModelError(
            "a path's likelihood is given its first row, so it takes no stationary start."
        )


def _solved(
    model: Model,
    data: Snapshots,
    settings: tuple[Any, ...],
    given: dict[str, torch.Tensor],
    per_cell: bool,
) -> torch.Tensor:
    # Taken out while it is in use, so that a failure leaves no half-grown projection behind.
    key, likelihood = _prepared.pop(data, (None, None))
    if likelihood is None or key != (model, settings):
        with torch.inference_mode(False):
            # A copy, or the entry would keep its own key alive.
            likelihood = SnapshotLikelihood(model, Measured(model, replace(data), given), *settings)
    found = likelihood.evaluate(given, per_cell)
    _prepared[data] = (model, settings), likelihood
    return found
