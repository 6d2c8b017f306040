"""Fitting summaries of snapshots or traces to those of simulated cohorts."""

from dataclasses import replace

import torch

from torchssa.data.measurements import Traces
from torchssa.inference.coordinates import Coordinates
from torchssa.inference.emulation import Emulator
from torchssa.inference.from_optimum import posterior_from
from torchssa.inference.identifiability import undetermined_by_draws
from torchssa.inference.lookalikes import cell_draws
from torchssa.inference.patchwork import Patchwork
from torchssa.inference.posterior import Posterior
from torchssa.inference.problem import Problem
from torchssa.inference.report import Report
from torchssa.inference.settings import Settings
from torchssa.inference.summary_regression import Regressor
from torchssa.inference.surface import Surface
from torchssa.likelihoods.measured import Measured
from torchssa.likelihoods.protocol import Integrated
from torchssa.likelihoods.values import needed_names
from torchssa.simulation.progress import progress_bar

#: The summaries' mean squared distance, in standard errors, past which the model does not fit.
_MISFIT = 3
#: With a standard deviation above this in some logarithm, a Gaussian is not trusted.
_VAGUE = 0.3


def fit_by_simulation(
    problem: Problem, measured: Measured, settings: Settings, reason: str
) -> Posterior:
    """`problem` is on the CPU; the cohorts are simulated on the settings' device."""
    model, coordinates, data = problem.model, Coordinates(problem), measured.data
    formulas = [arg for law in measured.laws.values() for arg in law.args]
    problem.check_used(needed_names(model, [*formulas, *model.formulas], measured.conditions))
    options = {"seed": settings.seed, "device": settings.device}
    options |= {"initial": "stationary"} if settings.stationary else {}
    regressor = Regressor(model, measured, coordinates, options)
    emulator = Emulator(regressor)
    likelihood: Integrated
    with progress_bar("Simulating cohorts", 1, settings.progress) as show:
        likelihood, optimum = emulator.run(coordinates.start(settings.start), show)
    vague = bool((optimum.root.norm(dim=1) / coordinates.scale).max() > _VAGUE)
    explored = vague and isinstance(data, Traces) and settings.sampler != "map"
    cells, blocks = emulator.cells, []
    if explored := explored and emulator.misfit <= _MISFIT:
        likelihood = Surface(regressor, optimum, torch.Generator().manual_seed(settings.seed))
        with progress_bar("Exploring", 1, settings.progress) as show:
            free = likelihood.explore(optimum, show)
        root = torch.linalg.cholesky(free.T.cov().view(free.shape[1], -1))
        optimum, cells = replace(optimum, root=root, converged=True), likelihood.cells_simulated
        blocks.append(Patchwork(coordinates, free))
    note = f"approximate, from summaries of {cells:,} simulated cells a condition, {reason}"
    doubt = (
        f"The model does not fit: its summaries miss the data's by {emulator.misfit**0.5:.1f} "
        "standard errors on average, so the intervals are too narrow."
    )
    report = Report(
        "simulation", True, settings.stationary, (note,), (doubt,) * bool(emulator.misfit > _MISFIT)
    )
    posterior = posterior_from(
        optimum, model, likelihood, coordinates, data, report, settings, more_blocks=blocks
    )
    if explored:
        draws = {name: own.cpu() for name, own in posterior.draws.items()}
        report = replace(posterior.report, undetermined=undetermined_by_draws(coordinates, draws))
        posterior = replace(posterior, report=report)
    if not (isinstance(data, Traces) and problem.varying):
        return posterior
    found = cell_draws(posterior, coordinates, measured, options)
    return replace(
        posterior, cells={n: torch.as_tensor(v, device=settings.device) for n, v in found.items()}
    )
