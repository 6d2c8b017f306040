"""Fitting traces: by the exact filter where it is affordable or needed, else by linear noise."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from torchssa.data.measurements import Traces
from torchssa.inference import approximation, particle_count
from torchssa.inference.checking import trace_misfits
from torchssa.inference.checkpoint import Checkpoint
from torchssa.inference.coordinates import Coordinates
from torchssa.inference.coupled_steps import CoupledSteps
from torchssa.inference.from_optimum import posterior_from
from torchssa.inference.identifiability import undetermined_by_draws
from torchssa.inference.population_blocks import CarriedCells, ConditionalPopulation
from torchssa.inference.posterior import Posterior
from torchssa.inference.problem import Problem
from torchssa.inference.report import Report
from torchssa.inference.running import run_chains
from torchssa.inference.sampler import Sampler
from torchssa.inference.settings import Settings
from torchssa.inference.shared_blocks import SharedSteps
from torchssa.inference.starts import given_start, shared_centres, start_state
from torchssa.inference.state import Block, State
from torchssa.inference.trace_blocks import CellWalk, InTurn, Shifts, Swaps
from torchssa.inference.warm_start import Differenced, WarmStart, warm_start
from torchssa.likelihoods.master.space import OutOfReach
from torchssa.likelihoods.measured import Measured
from torchssa.likelihoods.protocol import Values
from torchssa.likelihoods.traces.base import TraceLikelihood
from torchssa.likelihoods.traces.burn_in import burn_in_for
from torchssa.likelihoods.traces.linear_noise import LinearNoiseFilter
from torchssa.likelihoods.traces.particle import ParticleFilter
from torchssa.likelihoods.values import needed_names
from torchssa.model.errors import DataError, ModelError
from torchssa.model.model import Model
from torchssa.simulation.progress import progress_bar

CHAINS, WARMUP, DRAWS, FIRST_PARTICLES = 4, 400, 600, 100
#: Events in one chain's pass of the exact filter: below the first it is used unless cells vary,
#: and above the second it would take hours.
_CHEAP, _HOPELESS = 5e6, {"cpu": 3e7, "cuda": 1e9}


def fit_traces(model: Model, data: Traces, unknown: Iterable[str], settings: Settings) -> Posterior:
    return _Fit(model, data, unknown, settings).run()


class _Fit:
    def __init__(
        self, model: Model, data: Traces, unknown: Iterable[str], settings: Settings
    ) -> None:
        self.problem = problem = Problem(model, unknown, settings.device)
        self.data, self.measured = data, Measured(model, data, problem.estimated)
        for name in self.measured.conditions.keys() & {*problem.varying}:
            raise ModelError(f"{name!r} is a column of the data, so take it out of 'variability'.")
        self.checkpoint = (
            Checkpoint(settings, model, data, problem.estimated) if settings.checkpoint else None
        )
        self.settings = self.checkpoint.settings if self.checkpoint else settings
        self.generator = torch.Generator(settings.device).manual_seed(self.settings.seed)
        self.reason, self.burn_in = "as asked", 0.0
        centres = shared_centres(problem, given_start(problem, settings.start)[0])
        self._prepare(self._burn_in(dict(zip(problem.shared, centres.T[..., None], strict=True))))
        problem.check_used(self.exact.used)
        problem.check_cells(data.cells)
        if settings.sampler == "map" and (problem.varying or settings.method == "particle"):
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
            self.reason = f"since {str(error).removesuffix('.')}"

    def _warm_start(self) -> WarmStart | None:
        """Found again if it shows that the cells need longer to become stationary."""
        for again in (True, True, False):
            if not self.rough:
                return None
            with progress_bar("Finding a start", 1, self.settings.progress) as show:
                warm = warm_start(self.problem, self.rough, self.settings, self.generator, show)
            if not again or (needed := self._burn_in(self._values(warm))) <= self.burn_in:
                break
            self._prepare(needed)
        return warm

    def run(self) -> Posterior:
        problem, settings, warm = self.problem, self.settings, self._warm_start()
        likelihood = self._chosen(warm)
        if warm and warm.optimum and likelihood is self.rough:
            report = self._report(likelihood, self._values(warm))
            own = Differenced(self.rough, {}), Coordinates(problem)
            return self._checked(
                posterior_from(
                    warm.optimum, problem.model, *own, self.data, report, settings, self.checkpoint
                )
            )

        if likelihood is self.exact:
            problem.refuse_counts(self.measured.conditions)
        chains = settings.chains or CHAINS
        if warm:
            state = self._near(warm, likelihood, chains)
        else:
            state = start_state(problem, likelihood, settings.start, chains, settings.seed)
        sampler = Sampler(state, self._blocks(state, warm), settled=True).attach(self.checkpoint)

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
        return self._checked(replace(posterior, report=report))

    def _values(self, warm: WarmStart) -> Values:
        columns = [*warm.shared.T[..., None], *warm.logs.exp().T[:, None]]
        return dict(zip([*self.problem.shared, *self.problem.varying], columns, strict=True))

    def _chosen(self, warm: WarmStart | None) -> TraceLikelihood:
        method, exact = self.settings.method, self.exact
        if not (warm and self.rough):
            return exact
        if method == "lna" or self.settings.sampler == "map":
            return self.rough
        values = self._values(warm)
        if method == "auto":
            particle_count.repeated(exact, values, exact.spaced_cells(4), self.generator)
            if exact.events * FIRST_PARTICLES > _HOPELESS[exact.device.type]:
                self.reason = "since the exact filter would take too long"
                return self.rough
        excess = (
            1.0
            if self.settings.particles
            else particle_count.tune(exact, values, self.generator, 4)
        )
        cost = exact.events * exact.particles * max(excess, 1)
        if method == "auto" and (cost > _CHEAP or self.problem.varying):
            found = approximation.check(self.rough, exact, values, self.generator)
            if found.passed or cost > _HOPELESS[exact.device.type]:
                self.reason = "since the exact filter would take far longer"
                return self.rough
            self.reason = f"since the linear-noise one is poor: {found}"
        elif method == "auto":
            self.reason = "since it is cheap here"
        return exact

    def _near(self, warm: WarmStart, likelihood: TraceLikelihood, chains: int) -> State:
        """Dispersed about the warm start, wherever that leaves the likelihood finite."""
        shared, cells = warm.shared.expand(chains, -1), warm.logs.exp().T.expand(chains, -1, -1)
        moments = warm.mean.expand(chains, -1), warm.covariance.expand(chains, -1, -1)
        state = State(likelihood, self.problem.shared, shared, cells, *moments, self.generator)
        for _ in range(10 * likelihood.noisy):
            if not state.fit.isfinite().all():
                state.try_cells(state.cells)
        for chain, cell in (~state.fit.isfinite()).nonzero()[:1].tolist():
            count = int((~state.fit[chain].isfinite()).sum())
            raise DataError(
                f"{count:,} trace(s) have no likelihood at the best start found. "
                f"First, {likelihood.fault({}, cell)}"
            )
        steps = (warm.roots @ state.normal(*warm.logs.shape, chains)).permute(2, 1, 0)
        if steps.numel():
            state.try_cells(
                cells * steps.exp(), torch.full_like(state.fit, 5 + 2.0 * steps.shape[1])
            )
        if self.problem.shared:
            white, priors = state.normal(*shared.shape), self.problem.priors
            steps = 1.5 * white @ warm.optimum.root.T if warm.optimum else 0.1 * white
            moved = priors.constrained(priors.unconstrained(shared) + steps)[0]
            state.try_chains(moved, torch.full_like(state.fit[:, 0], 30.0 + likelihood.units))
        return state

    def _blocks(self, state: State, warm: WarmStart | None) -> list[Block]:
        problem, noisy = self.problem, state.likelihood.noisy
        blocks: list[Block] = []
        if noisy:
            blocks.append(
                particle_count.Particles(state, self.exact, bool(self.settings.particles))
            )
        if problem.varying:
            prior = 0.5 * state.moments.whiten[0].inverse().expand(self.data.cells, -1, -1)
            walk = CellWalk(
                state, warm.roots if warm else prior, 1 if noisy else 1 + len(problem.varying) // 2
            )
            blocks += [walk] if noisy else [walk, Swaps(state)]
            for population in problem.populations:
                names = range(population.part.start, population.part.stop)
                carried: list[Block] = [
                    CarriedCells(state, j, population, problem.priors) for j in names
                ]
                blocks += [ConditionalPopulation(population), InTurn(carried)]
                blocks += [] if noisy else [Shifts(state, population, walk)]
        rates = needed_names(problem.model, problem.model.formulas) & {*problem.shared}
        if warm and self.rough and rates and problem.varying:
            blocks.append(CoupledSteps(state, problem, self.rough, warm))
        if problem.shared:
            guess = (warm.optimum.point, warm.optimum.root) if warm and warm.optimum else None
            blocks.append(SharedSteps(state, problem.priors, guess))
        return blocks

    def _report(self, likelihood: TraceLikelihood, values: Values) -> Report:
        doubts = []
        if self._burn_in(values) > 2 * self.burn_in:
            doubts.append("The cells were not yet stationary. Fit again, from these values.")
        if likelihood is self.exact or not self.rough:
            note = f"exact, with {self.exact.particles:,} particles a cell, {self.reason}"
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

    def _checked(self, posterior: Posterior) -> Posterior:
        doubts = (*posterior.report.doubts, *trace_misfits(posterior, self.data))
        return replace(posterior, report=replace(posterior.report, doubts=doubts))
