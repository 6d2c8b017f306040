"""Fitting traces: setting up both filters, and running the method that suits the data."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torchssa.data.measurements import Traces
from torchssa.inference import approximation, particle_count
from torchssa.inference.checking import trace_misfits
from torchssa.inference.checkpoint import Checkpoint
from torchssa.inference.coordinates import Coordinates
from torchssa.inference.fit_by_simulation import fit_by_simulation
from torchssa.inference.from_optimum import posterior_from
from torchssa.inference.identifiability import undetermined_by_draws
from torchssa.inference.posterior import Posterior
from torchssa.inference.problem import Problem
from torchssa.inference.report import Report
from torchssa.inference.running import run_chains
from torchssa.inference.sampler import Sampler
from torchssa.inference.settings import Settings
from torchssa.inference.starts import given_start, shared_centres, start_state
from torchssa.inference.trace_chains import blocks_for, state_near
from torchssa.inference.trace_choice import LEAST_CELLS, choose_method
from torchssa.inference.warm_start import Differenced, WarmStart, warm_start
from torchssa.likelihoods.master.space import OutOfReach
from torchssa.likelihoods.measured import Measured
from torchssa.likelihoods.protocol import Values
from torchssa.likelihoods.traces.base import TraceLikelihood
from torchssa.likelihoods.traces.burn_in import burn_in_for
from torchssa.likelihoods.traces.linear_noise import LinearNoiseFilter
from torchssa.likelihoods.traces.particle import ParticleFilter
from torchssa.model.errors import DataError, ModelError
from torchssa.model.model import Model
from torchssa.simulation.progress import progress_bar

CHAINS, WARMUP, DRAWS, FIRST_PARTICLES = 4, 400, 600, 100


def fit_traces(model: Model, data: Traces, unknown: Iterable[str], settings: Settings) -> Posterior:
    posterior = _Fit(model, data, unknown, settings).run()
    doubts = (*posterior.report.doubts, *trace_misfits(posterior, data))
    return replace(posterior, report=replace(posterior.report, doubts=doubts))


class _Fit:
    def __init__(
        self, model: Model, data: Traces, unknown: Iterable[str], settings: Settings
    ) -> None:
        self.unknown = unknown if isinstance(unknown, str) else list(unknown)
        self.problem = problem = Problem(model, self.unknown, settings.device)
        self.data, self.measured = data, Measured(model, data, problem.estimated)
        for name in self.measured.conditions.keys() & {*problem.varying}:
            raise ModelError(f"{name!r} is a column of the data, so take it out of 'variability'.")
        self.checkpoint = (
            Checkpoint(settings, model, data, problem.estimated) if settings.checkpoint else None
        )
        self.settings = self.checkpoint.settings if self.checkpoint else settings
        self.generator = torch.Generator(settings.device).manual_seed(self.settings.seed)
        self.reason, self.obstacle, self.burn_in = "as asked", "", 0.0
        numbers, mean, _ = given_start(problem, settings.start)
        self.start = self._values(shared_centres(problem, numbers), mean.expand(data.cells, -1))
        self._prepare(self._burn_in({name: self.start[name] for name in problem.shared}))
        problem.check_used(self.exact.used)
        problem.check_cells(data.cells)
        first_rows = np.unique(data.cell, return_index=True)[1]
        self.fewest_cells = int(np.bincount(self.measured.condition[first_rows]).min())
        if settings.method == "simulation":
            if self.fewest_cells < LEAST_CELLS:
                raise DataError(
                    f'method="simulation" needs {LEAST_CELLS} traces in each condition, and one '
                    f'has {self.fewest_cells}. Use method="particle".'
                )
        elif settings.sampler == "map" and (problem.varying or settings.method == "particle"):
            raise ModelError('for traces, sampler="map" takes no variability, and no particles.')

    def _burn_in(self, values: Values) -> float:
        if not self.settings.stationary:
            return 0
        return burn_in_for(self.problem.model, self.measured, values)

    def _prepare(self, burn_in: float) -> None:
        problem, settings, self.burn_in = self.problem, self.settings, burn_in
        arguments = (
            problem.model,
            self.measured,
            problem.shared,
            problem.varying,
            settings.device,
            burn_in,
        )
        self.exact = ParticleFilter(*arguments, particles=settings.particles or FIRST_PARTICLES)
        self.rough: LinearNoiseFilter | None = None
        try:
            self.rough = LinearNoiseFilter(*arguments)
        except OutOfReach as error:
            if settings.method == "lna" or settings.sampler == "map":
                raise
            self.obstacle = str(error).removesuffix(".")

    def _warm_start(self) -> WarmStart | None:
        """Found again if it shows that the cells need longer to become stationary."""
        for again in (True, True, False):
            if not self.rough or self.settings.method == "simulation":
                return None
            with progress_bar("Finding a start", 1, self.settings.progress) as show:
                warm = warm_start(self.problem, self.rough, self.settings, self.generator, show)
            self.start = self._values(warm.shared, warm.logs)
            if not again or (needed := self._burn_in(self.start)) <= self.burn_in:
                break
            self._prepare(needed)
        return warm

    def run(self) -> Posterior:
        problem, settings, warm = self.problem, self.settings, self._warm_start()
        method = self._chosen(warm)
        if method != "lna":
            problem.refuse_counts(self.measured.conditions)
        if method == "simulation":
            return self._by_simulation()
        if method == "particle" or not self.rough:
            return self._sampled(self.exact, warm)
        if not (warm and warm.optimum):
            return self._sampled(self.rough, warm)
        report = self._report(self.rough, self.start)
        own = Differenced(self.rough, {}), Coordinates(problem)
        return posterior_from(
            warm.optimum, problem.model, *own, self.data, report, settings, self.checkpoint
        )

    def _by_simulation(self) -> Posterior:
        on_the_host = Problem(self.problem.model, self.unknown, torch.device("cpu"))
        posterior = fit_by_simulation(on_the_host, self.measured, self.settings, self.reason)
        # For the hidden counts, which the exact filter gives.
        best = {name: posterior.predictive_draws[name] for name in self.problem.shared}
        return replace(posterior, report=replace(posterior.report, burn_in=self._burn_in(best)))

    def _sampled(self, likelihood: TraceLikelihood, warm: WarmStart | None) -> Posterior:
        problem, settings = self.problem, self.settings
        chains = settings.chains or CHAINS
        if warm:
            state = state_near(warm, problem, likelihood, chains, self.generator)
        else:
            state = start_state(problem, likelihood, settings.start, chains, settings.seed)
        blocks = blocks_for(state, problem, warm, self.rough, bool(settings.particles))
        sampler = Sampler(state, blocks, settled=True).attach(self.checkpoint)

        def result(rows: Tensor, cells: Tensor, warmup: int) -> Posterior:
            own = dict(zip(problem.varying, cells.unbind(2), strict=True))
            own |= {
                n: own[n].round() for n in own if n in problem.model.species and likelihood.noisy
            }
            return Posterior(
                problem.model, problem.by_name(rows), own, self.data, settings.seed, "adaptive",
                warmup, settings.thin, Report(kept=tuple(sampler.kept)),
            )  # fmt: skip

        posterior = run_chains(sampler, settings, WARMUP, DRAWS, result, retries=1)
        report = replace(
            self._report(likelihood, state.values()),
            kept=posterior.report.kept,
            undetermined=undetermined_by_draws(Coordinates(problem), posterior.draws),
        )
        return replace(posterior, report=report)

    def _values(self, shared: Tensor, logs: Tensor) -> Values:
        columns = [*shared.T[..., None], *logs.exp().T[:, None]]
        return dict(zip([*self.problem.shared, *self.problem.varying], columns, strict=True))

    def _chosen(self, warm: WarmStart | None) -> str:
        settings, fixed = self.settings, bool(self.settings.particles)
        if settings.method == "particle" and warm and not fixed:
            particle_count.tune(self.exact, self.start, self.generator, 4)
        if settings.method != "auto":
            return settings.method
        if settings.sampler == "map":
            return "lna"
        method, self.reason = choose_method(
            self.problem, self.exact, self.rough or self.obstacle, self.start, self.fewest_cells,
            fixed, self.generator,
        )  # fmt: skip
        return method

    def _report(self, likelihood: TraceLikelihood, values: Values) -> Report:
        doubts = []
        if self._burn_in(values) > 2 * self.burn_in:
            doubts.append("The cells were not yet stationary. Fit again, from these values.")
        if likelihood is self.exact or not self.rough:
            hard = int((self.exact.effort > 1).sum())
            note = f"exact, with {self.exact.particles:,} particles a cell"
            note += f" and more for {hard:,} hard one(s)" * bool(hard) + f", {self.reason}"
            report = Report("particle", particles=self.exact.particles)
        else:
            found = approximation.check(self.rough, self.exact, values, self.generator)
            note, report = f"approximate, {self.reason}; {found}", Report("lna", approximate=True)
            if not found.passed:
                doubts.append(
                    f"The linear-noise approximation may be poor here: {found} (the limit is "
                    f'{approximation.TOLERANCE}). Confirm with method="particle", on fewer cells.'
                )
        start = {"stationary": self.settings.stationary, "burn_in": self.burn_in}
        return replace(report, notes=(note,), doubts=tuple(doubts), **start)  # type: ignore[arg-type]
