"""Fitting snapshots: by the master equation where it is within reach, and else by simulation."""

from collections.abc import Iterable

import torch

from torchssa.data.measurements import Snapshots
from torchssa.inference.coordinates import Coordinates
from torchssa.inference.fit_by_simulation import fit_by_simulation
from torchssa.inference.from_optimum import posterior_from
from torchssa.inference.optimum import Search
from torchssa.inference.posterior import Posterior
from torchssa.inference.problem import Problem
from torchssa.inference.report import Report
from torchssa.inference.settings import Settings
from torchssa.likelihoods.master.equation import MOST_WORK
from torchssa.likelihoods.master.space import OutOfReach
from torchssa.likelihoods.measured import Measured
from torchssa.likelihoods.snapshots import SnapshotLikelihood, check_units
from torchssa.model.model import Model
from torchssa.simulation.progress import progress_bar

#: Past this much work in a step of the master equation, a fit would take hours.
_WORTH_SOLVING = 2e7


def fit_snapshots(
    model: Model, data: Snapshots, unknown: Iterable[str], settings: Settings
) -> Posterior:
    problem = Problem(model, unknown, torch.device("cpu"))
    measured = Measured(model, data, problem.estimated)
    problem.refuse_counts(measured.conditions)
    reason = "as asked"
    if settings.method != "simulation":
        try:
            return _solved(problem, measured, settings)
        except OutOfReach as error:
            if settings.method == "fsp":
                raise
            reason = f"since {str(error).removesuffix('.')}"
    check_units(measured.count, len(data.times.unique()))
    return fit_by_simulation(problem, measured, settings, reason)


def _solved(problem: Problem, measured: Measured, settings: Settings) -> Posterior:
    model, coordinates = problem.model, Coordinates(problem)
    work = MOST_WORK if settings.method == "fsp" else _WORTH_SOLVING
    likelihood = SnapshotLikelihood(
        model, measured, coordinates.names, settings.stationary, most_work=work
    )
    problem.check_used(likelihood.used)
    generator = torch.Generator().manual_seed(settings.seed)
    with progress_bar("Optimising", 1, settings.progress) as show:
        search = Search(likelihood, coordinates)
        optimum = search.run(coordinates.start(settings.start), settings.restarts, generator, show)
    equation = likelihood.equation
    assert equation.space
    # The choice of method is made: the draws may need a little more.
    equation.most_work, lost = MOST_WORK, max(equation.lost, 0)
    note = (
        f"exact, on {len(equation.space.states):,} states, which lose a probability of {lost:.1g}"
    )
    report = Report("fsp", False, settings.stationary, (note,), lost=lost)
    return posterior_from(optimum, model, likelihood, coordinates, measured.data, report, settings)
