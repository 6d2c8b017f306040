"""`fit`: from a model and data to a `Posterior`."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from torchssa.data.measurements import Snapshots, Traces
from torchssa.data.paths import Paths
from torchssa.inference.fit_paths import fit_paths
from torchssa.inference.fit_snapshots import fit_snapshots
from torchssa.inference.fit_traces import fit_traces
from torchssa.inference.posterior import Posterior
from torchssa.inference.settings import Settings
from torchssa.likelihoods.log_likelihood import Data, check_stationary, checked_method
from torchssa.model import checks
from torchssa.model.errors import ModelError
from torchssa.model.model import Model
from torchssa.simulation import arguments, resources
from torchssa.simulation.threads import one_thread

#: The kind of data -> what fits it, and the samplers that it takes.
_FITTERS: dict[type, tuple[Callable[..., Posterior], tuple[str, ...]]] = {
    Paths: (fit_paths, ("adaptive", "batmh", "map")),
    Snapshots: (fit_snapshots, ("adaptive", "map")),
    Traces: (fit_traces, ("adaptive", "map")),
}


def fit(
    model: Model,
    data: Data,
    unknown: str | Iterable[str],
    *,
    method: str = "auto",
    sampler: str = "adaptive",
    initial: str | None = None,
    chains: int | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    thin: int = 1,
    start: Mapping[str, Any] | None = None,
    restarts: int = 4,
    particles: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    device: str | torch.device = "cpu",
    progress: bool | None = None,
) -> Posterior:
    """Sample the posterior of the `unknown` parameters and populations, all chains as one batch.

    Args:
        unknown: Parameters, and varying names, which stand for their population's log-scale mean
            and covariance. Everything else keeps the model's value.
        method: The likelihood, as in `log_likelihood`, or "simulation" for traces too. By default
            the data and the model choose.
        sampler: "map" stops at the optimum, and draws from its Laplace approximation. "batmh" runs
            the fixed proposals of Koeppl et al. on paths, by default for 150,000 iterations.
        initial: "stationary" starts the cells from the stationary distribution.
        draws: Draws to keep from each chain. By default as many as the chains need to converge.
        warmup: Iterations before those, in which proposals adapt.
        thin: Iterations for each draw that is kept.
        start: Name -> where to start. By default the model's values, dispersed.
        restarts: Starts in each round of the optimiser.
        particles: For each cell. By default the variance of the filter's estimate decides.
        checkpoint: For traces, a file that the fit is saved to each minute, and resumed from.
    """
    # Summaries of traces give a fit, though no likelihood of a trace.
    if not (isinstance(data, Traces) and method == "simulation"):
        method = checked_method(data, method)
    fitter, samplers = _FITTERS[type(data)]
    stationary, counts = arguments.stationary(initial)
    if counts:
        raise ModelError(
            "a fit takes its initial counts from the model: use model.replace(species=)."
        )
    check_stationary(data, stationary)
    settings = Settings(
        method,
        checks.choice(sampler, "sampler", samplers),
        None if chains is None else arguments.whole(chains, "chains"),
        None if draws is None else arguments.whole(draws, "draws", 4),
        None if warmup is None else arguments.whole(warmup, "warmup", 0),
        arguments.whole(thin, "thin"),
        start or {},
        arguments.whole(restarts, "restarts", 1, 1_000),
        stationary,
        arguments.seed(seed),
        resources.usable_device(device),
        progress,
        None if particles is None else arguments.whole(particles, "particles"),
        None if checkpoint is None else Path(checkpoint).expanduser(),
        seed is not None,
    )
    if (particles or checkpoint) and not isinstance(data, Traces):
        raise ModelError("particles= and checkpoint= are for traces.")
    # The compiled likelihoods run threads of their own.
    with torch.no_grad(), one_thread(not isinstance(data, Paths)):
        posterior = fitter(arguments.model(model), data, unknown, settings)
    for warning in posterior.warnings:
        warnings.warn(warning, stacklevel=2)
    return posterior
