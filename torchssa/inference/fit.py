"""`fit`: from a model and data to a `Posterior`."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from torchssa.data.paths import Paths
from torchssa.inference import batmh, diagnostics
from torchssa.inference.posterior import Observed, Posterior
from torchssa.inference.problem import Problem
from torchssa.inference.sampler import Sampler
from torchssa.inference.starts import start_state
from torchssa.likelihoods.log_likelihood import check_data
from torchssa.likelihoods.paths import PathLikelihood
from torchssa.model import checks
from torchssa.model.errors import DataError, ModelError
from torchssa.model.model import Model
from torchssa.simulation import arguments, resources

SAMPLERS = ("adaptive", "batmh")
WARMUP, DRAWS = 400, 500
#: Unless `draws` is given, an unconverged run goes on, twice as long, this many times.
RETRIES = 3


def fit(
    model: Model,
    data: Paths,
    unknown: str | Iterable[str],
    *,
    chains: int = 16,
    draws: int | None = None,
    warmup: int | None = None,
    thin: int = 1,
    start: Mapping[str, Any] | None = None,
    sampler: str = "adaptive",
    seed: int | None = None,
    device: str | torch.device = "cpu",
    progress: bool | None = None,
) -> Posterior:
    """Sample the posterior of the `unknown` parameters and populations, all chains as one batch.

    Args:
        unknown: Parameters, and varying names, which stand for their population's log-scale mean
            and covariance. Everything else keeps the model's value.
        draws: Draws to keep from each chain. By default 500, doubled until the chains converge.
        warmup: Iterations before those, in which proposals adapt. By default 400.
        thin: Iterations for each draw that is kept.
        start: Name -> where every chain starts. By default the model's values, dispersed.
        sampler: "batmh" runs the paper's fixed proposals, by default for its 150,000 iterations.
    """
    device, seed = resources.usable_device(device), arguments.seed(seed)
    paper = checks.choice(sampler, "sampler", SAMPLERS) == "batmh"
    chains, thin = arguments.whole(chains, "chains"), arguments.whole(thin, "thin")
    retries = RETRIES if draws is None and not paper else 0
    if draws is None:
        draws = max(batmh.DRAWS // thin, 4) if paper else DRAWS
    warmup = (batmh.WARMUP if paper else WARMUP) if warmup is None else warmup
    draws, warmup = arguments.whole(draws, "draws", 4), arguments.whole(warmup, "warmup", 0)
    problem = Problem(arguments.model(model), unknown, device)
    work = 40 * check_data(data).cells * (1 + len(problem.varying))
    size = 8 * chains * (work + 2 * draws * (len(problem.shared) + len(problem.varying) ** 2))
    if size > resources.free_memory(device):
        raise ModelError(
            f"the fit needs {size / 1e9:,.1f} GB of memory. Use fewer chains or draws."
        )
    likelihood = PathLikelihood(model, data, problem.shared, problem.varying, device)
    _check_informative(problem, likelihood.used, data.cells)

    with torch.no_grad(), _threads_for(chains * data.cells):
        state = start_state(problem, likelihood, start or {}, chains, seed)
        run = Sampler(state, (problem.batmh_blocks if paper else problem.adaptive_blocks)(state))
        for _ in range(1 + retries):
            with torch.inference_mode():
                rows, cells = run.run(warmup, draws, thin, progress)
            posterior = Posterior(
                model, _by_name(problem, rows), _cells(likelihood, cells), _observed(model, data),
                seed, sampler, run.iterations - draws * thin, thin,
            )  # fmt: skip
            if posterior.converged:
                return posterior
            draws, warmup = 2 * draws, 2 * warmup
    warnings.warn(str(diagnostics.complaint(posterior.summary(), sampler)), stacklevel=2)
    return posterior


def _check_informative(problem: Problem, used: set[str], cells: int) -> None:
    for name in {
        *problem.shared,
        *(problem.varying[at[0]] for at in problem.moments.values()),
    } - used:
        raise ModelError(
            f"{name!r} has no effect on the likelihood of these data, so it cannot be fitted."
        )
    for population in problem.populations:
        if cells < population.size + 2:
            raise DataError(
                f"fitting a population of {population.size} name(s) takes at least "
                f"{population.size + 2} cells, and there are {cells}."
            )


@contextmanager
def _threads_for(elements: int) -> Iterator[None]:
    """On small tensors torch's threads cost more than they save."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if elements < 20_000 else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _by_name(problem: Problem, rows: torch.Tensor) -> dict[str, torch.Tensor]:
    shared, size = len(problem.shared), len(problem.varying)
    columns = {name: index for index, name in enumerate(problem.shared)}
    for name, at in problem.moments.items():
        columns[name] = shared + (at[0] if len(at) == 1 else size * (1 + at[0]) + at[1])
    return {
        name: rows[..., index].clone(memory_format=torch.contiguous_format)
        for name, index in columns.items()
    }


def _cells(likelihood: PathLikelihood, cells: torch.Tensor) -> dict[str, torch.Tensor]:
    own = zip(likelihood.cells.names, likelihood.cells.whole, cells.unbind(2), strict=True)
    return {
        name: likelihood.total_of(name, values) if whole else values.clone()
        for name, whole, values in own
    }


def _observed(model: Model, data: Paths) -> Observed:
    times = np.linspace(0, data.t_end, 41)
    found = data.at(times)
    conditions = {n: v for n, v in data.conditions.items() if n in model.parameters}
    conditions |= {n: v[:, 0] for n, v in found.items() if n in model.parameters}
    counts = {name: values for name, values in found.items() if name in model.species}
    return Observed(torch.from_numpy(times), counts, conditions, data.labels)
