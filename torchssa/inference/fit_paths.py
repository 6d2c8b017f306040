"""Fitting event paths."""

from collections.abc import Iterable

import numpy as np
import torch

from torchssa.data.paths import Paths
from torchssa.inference import batmh
from torchssa.inference.coordinates import Coordinates
from torchssa.inference.from_optimum import posterior_from
from torchssa.inference.optimum import Search
from torchssa.inference.posterior import Observed, Posterior
from torchssa.inference.problem import Problem
from torchssa.inference.report import Report
from torchssa.inference.running import run_chains
from torchssa.inference.sampler import Sampler
from torchssa.inference.settings import Settings
from torchssa.inference.starts import start_state
from torchssa.likelihoods.integrated_paths import IntegratedPaths
from torchssa.likelihoods.paths import PathLikelihood
from torchssa.model.errors import ModelError
from torchssa.model.model import Model
from torchssa.simulation import resources
from torchssa.simulation.threads import one_thread

CHAINS, WARMUP, DRAWS = 16, 400, 500


def fit_paths(model: Model, data: Paths, unknown: Iterable[str], settings: Settings) -> Posterior:
    problem, chains = Problem(model, unknown, settings.device), settings.chains or CHAINS
    size = 320 * chains * data.cells * (1 + len(problem.varying))
    if size > resources.free_memory(settings.device):
        raise ModelError(f"the fit needs {size / 1e9:,.1f} GB of memory. Use fewer chains.")
    likelihood = PathLikelihood(model, data, problem.shared, problem.varying, settings.device)
    problem.check_used(likelihood.used)
    problem.check_cells(data.cells)
    observed = _observed(model, data)
    if settings.sampler == "map":
        return _at_optimum(problem, data, observed, settings)

    def result(rows: torch.Tensor, cells: torch.Tensor, warmup: int) -> Posterior:
        return Posterior(
            model, problem.by_name(rows), _cells(likelihood, cells), observed, settings.seed,
            settings.sampler, warmup, settings.thin,
        )  # fmt: skip

    with one_thread(chains * data.cells < 20_000):
        state = start_state(problem, likelihood, settings.start, chains, settings.seed)
        if settings.sampler == "batmh":
            sampler, draws = (
                Sampler(state, problem.batmh_blocks(state)),
                max(batmh.DRAWS // settings.thin, 4),
            )
            return run_chains(sampler, settings, batmh.WARMUP, draws, result, retries=0)
        return run_chains(
            Sampler(state, problem.adaptive_blocks(state)), settings, WARMUP, DRAWS, result
        )


def _at_optimum(problem: Problem, data: Paths, observed: Observed, settings: Settings) -> Posterior:
    likelihood, own = IntegratedPaths(problem.model, data, settings.device), Coordinates(problem)
    generator = torch.Generator(settings.device).manual_seed(settings.seed)
    optimum = Search(likelihood, own).run(own.start(settings.start), 1, generator, lambda _: None)
    return posterior_from(optimum, problem.model, likelihood, own, observed, Report(), settings)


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
