"""What is to be fitted: the unknowns with their priors, and the blocks that each sampler needs."""

from collections.abc import Collection, Iterable

import torch

from torchssa.inference import batmh
from torchssa.inference.cell_blocks import CountSteps, RateSteps, WithinBins
from torchssa.inference.population_blocks import CarriedCells, ConditionalPopulation, Population
from torchssa.inference.priors import WIDE, Priors, prior_of
from torchssa.inference.shared_blocks import ConditionalRates, SharedSteps
from torchssa.inference.state import Block, State
from torchssa.likelihoods.population import moment_names, moments
from torchssa.likelihoods.values import needed_names
from torchssa.model.errors import DataError, ModelError, unknown
from torchssa.model.model import Model
from torchssa.model.priors import Prior

OPENING_SWEEPS = 50


class Problem:
    """A varying name among the unknowns brings in the whole population that it belongs to."""

    def __init__(self, model: Model, unknowns: str | Iterable[str], device: torch.device) -> None:
        names = list(dict.fromkeys([unknowns] if isinstance(unknowns, str) else unknowns))
        self.model, self.device, self.varying = model, device, list(model.varying)
        for name in names:
            if name in model.species and name not in self.varying:
                raise ModelError(
                    f"{name!r} is a species that does not vary. Put it under 'variability'."
                )
            if name not in model.initial:
                raise ModelError(unknown("parameter", name, [*model.parameters, *self.varying]))
        if not names:
            raise ModelError("`unknown` is empty. Name the parameters or varying species to fit.")
        self.shared = [name for name in names if name not in self.varying]
        self.priors = self._priors(self.shared)

        centres = moments(model, self.varying, {}, device)[0].tolist()
        self.populations: list[Population] = []
        #: The name of each estimated moment -> its index in the mean, or in the covariance.
        self.moments: dict[str, tuple[int, ...]] = {}
        for group in (p.names for p in model.variability if not set(names).isdisjoint(p.names)):
            at = [self.varying.index(name) for name in group]
            means = [
                model.priors.get(f"mu[{name}]", Prior("Normal", (centres[j], WIDE)))
                for name, j in zip(group, at, strict=True)
            ]
            self.populations.append(Population(slice(at[0], at[-1] + 1), means, device))
            for key, inside in moment_names(group).items():
                self.moments[key] = tuple(map(self.varying.index, inside))

    @property
    def estimated(self) -> list[str]:
        """The shared unknowns, and the varying names whose population is unknown."""
        return [
            *self.shared,
            *(self.varying[at[0]] for at in self.moments.values() if len(at) == 1),
        ]

    def check_used(self, used: Collection[str]) -> None:
        for name in (name for name in self.estimated if name not in used):
            raise ModelError(
                f"{name!r} has no effect on the likelihood of these data, so it cannot be fitted."
            )

    def check_cells(self, cells: int) -> None:
        for population in self.populations:
            if cells < population.size + 2:
                raise DataError(
                    f"fitting a population of {population.size} name(s) takes at least "
                    f"{population.size + 2} cells, and there are {cells}."
                )

    def refuse_counts(self, conditions: Collection[str]) -> None:
        """An unknown cannot set an initial count outright: a count has no slope."""
        model = self.model
        for name in model.species.keys() - {*self.varying}:
            if not (start := model.initial[name]).distribution:
                for found in needed_names(model, start.args, conditions) & {*self.shared}:
                    raise ModelError(
                        f"{found!r} sets the initial count of {name!r} outright, so it cannot be "
                        f'fitted. Make that count random, as in {name} = "Poisson({found})".'
                    )

    def by_name(self, rows: torch.Tensor) -> dict[str, torch.Tensor]:
        """The unknowns' draws, from the rows that the sampler keeps."""
        shared, size = len(self.shared), len(self.varying)
        columns = {name: index for index, name in enumerate(self.shared)}
        for name, at in self.moments.items():
            columns[name] = shared + (at[0] if len(at) == 1 else size * (1 + at[0]) + at[1])
        return {
            name: rows[..., index].clone(memory_format=torch.contiguous_format)
            for name, index in columns.items()
        }

    def _priors(self, names: Iterable[str]) -> Priors:
        return Priors([prior_of(self.model, name) for name in names], self.device)

    def adaptive_blocks(self, state: State) -> list[Block]:
        cells, rates = state.likelihood.cells, state.likelihood.rates
        blocks: list[Block] = [CountSteps(state, direction) for direction in cells.directions]
        blocks += [RateSteps(state, j) for j, whole in enumerate(cells.whole) if not whole]
        # Cells find their feet first. Rates drawn to suit far-off cells would hold them there.
        for block in blocks * OPENING_SWEEPS:
            block.step(state, gain=1.0)
        if any(cells.whole):
            blocks.append(WithinBins(state, list(cells.whole)))
        blocks += [ConditionalRates(state, j, self._priors(group)) for j, group in enumerate(rates)]
        if self.shared and rates != [self.shared]:
            blocks.append(SharedSteps(state, self.priors))
        open_counts = cells.directions.any(0).tolist()
        for population in self.populations:
            blocks.append(ConditionalPopulation(population))
            for j in range(population.part.start, population.part.stop):
                if open_counts[j] or not cells.whole[j]:
                    blocks.append(CarriedCells(state, j, population, self.priors))
        return blocks

    def batmh_blocks(self, state: State) -> list[Block]:
        cells = state.likelihood.cells
        blocks: list[Block] = [batmh.Cells(state)]
        if sum(cells.whole) > len(cells.directions):
            blocks.append(WithinBins(state, list(cells.whole)))
        if self.shared:
            blocks.append(batmh.Rates(state, self.priors))
        return blocks + [
            batmh.MeanAndCovariance(state, population) for population in self.populations
        ]
