"""The likelihood of snapshots, from the master equation. A unit is a time and a condition."""

import functools
from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from torchssa.likelihoods.master.equation import MOST_WORK, MasterEquation, Solution
from torchssa.likelihoods.measured import Measured, distinct_rows, rows_of
from torchssa.likelihoods.protocol import Integrated, Values
from torchssa.likelihoods.readout import Readout
from torchssa.likelihoods.values import needed_names
from torchssa.model.errors import DataError, ModelError
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import TIME, symbol, symbols
from torchssa.model.model import Model

MOST_UNITS, TOLERANCE = 10_000, 1e-6
#: Below this, a probability is the solver's padding and stands for zero.
_ZERO = 1e-250
#: Far from the optimum, probabilities under this are not worth resolving.
_ROUGH_FLOOR = 1e-9
#: What the units' log densities may be off by in all: at the default tolerance, and in a fit.
_MOST_ERROR, _FIT_ERROR = 0.05, 0.2


class SnapshotLikelihood(Integrated):
    def __init__(
        self,
        model: Model,
        measured: Measured,
        given: Collection[str],
        stationary: bool,
        tolerance: float = TOLERANCE,
        most_work: float = MOST_WORK,
    ) -> None:
        self._measured, self._tolerance, self._floor = measured, tolerance, _ZERO
        row_times = measured.data.times.numpy()
        self._times, time = np.unique(row_times, return_inverse=True)
        super().__init__(check_units(measured.count, len(self._times)), torch.device("cpu"))
        self._unit, ends = measured.condition * len(self._times) + time, np.zeros(measured.count)
        np.maximum.at(ends, measured.condition, row_times)
        self._conditions = {n: torch.tensor(own)[None] for n, own in measured.conditions.items()}
        formulas = [arg for law in measured.laws.values() for arg in law.args]
        self.equation = MasterEquation(
            model, formulas, self._times, ends, [*given, *self._conditions],
            stationary=stationary, most_work=most_work,
        )  # fmt: skip
        self.used = self.equation.used
        alike = TIME not in symbols(*formulas) and self._conditions.keys().isdisjoint(
            needed_names(model, formulas, self._conditions)
        )
        kinds = np.column_stack([np.isnan(measured.values), self._unit * (not alike)])
        self._rows = rows_of(distinct_rows(kinds)[1])
        self._fineness = 0
        self._readouts, self._finer = self._read(0), self._read(1)

    def log_density(self, values: Values) -> Tensor:
        (solution,) = self.equation.solve({**values, **self._conditions}, self.equation.level)
        return self._by_unit(solution, self._readouts)[0].nan_to_num(-torch.inf, neginf=-torch.inf)

    def review(self, values: Values, roughly: bool = False) -> bool:
        """Settled for the first chain. A rough review also floors small probabilities."""
        before = self._settings()
        self._floor = _ROUGH_FLOOR if roughly else _ZERO
        error = max(1, 3e-4 * len(self._unit)) if roughly else _FIT_ERROR
        first = {name: own[:1] for name, own in values.items()}
        self._settle(first, 1e-3 if roughly else self._tolerance, error, roughly, 1)
        return before != self._settings()

    def evaluate(self, values: Values, per_cell: bool) -> Tensor:
        """To the full tolerance, for one set of values."""
        error = self._tolerance * min(max(len(self._unit), 100), _MOST_ERROR / TOLERANCE)
        # The finer solution is the one used, and it is several times nearer the truth.
        solution = self._settle(values, self._tolerance, error, False, 4)
        if not per_cell:
            return self._by_unit(solution, self._finer)[0].sum()
        found = torch.zeros(len(self._unit), dtype=torch.float64)
        for readout, logs, _ in self._points(solution, self._finer):
            found[readout.rows] = readout.of_rows(logs[0])
        return found

    def _settings(self) -> tuple[object, ...]:
        equation = self.equation
        return (
            equation.level,
            equation.fineness,
            equation.space,
            equation.negligible,
            self._fineness,
            self._floor,
        )

    def _settle(
        self, values: Values, lost: float, error: float, roughly: bool, margin: float
    ) -> Solution:
        @functools.lru_cache(4)
        def read(solution: Solution, finer: bool) -> tuple[Tensor, float]:
            with torch.no_grad():
                return self._by_unit(solution, self._finer if finer else self._readouts)

        def gap(one: Solution, two: Solution, finer: bool = False) -> float:
            first, (second, least) = read(one, False)[0], read(two, finer)
            if not roughly and least < 1e3 * self.equation.negligible > 0:
                self.equation.negligible = 0
                return torch.inf
            # Steps that are too long can leave a small probability below zero.
            return (
                torch.inf
                if not roughly and least < -_ZERO
                else float((first - second).abs().sum()) / error
            )

        given = {**values, **self._conditions}
        if self.equation.space is None:
            self.equation.least = self._least(given)
        solution = self.equation.settle(given, lost, gap, margin, roughly)
        while (
            any(r.interpolated for r in self._readouts)
            and torch.inf > gap(solution, solution, True) > 1
        ):
            read.cache_clear()
            self._fineness += 1
            self._readouts, self._finer = self._finer, self._read(self._fineness + 1)
        total, least = read(solution, False)
        if total.isnan().any():
            raise ModelError(
                "an observation's arguments are not valid, such as an sd that is not above 0."
            )
        if least >= _ZERO:
            return solution
        points = self._points(solution, self._readouts)
        rows = np.sort(np.concatenate([r.rows_with(p[0].abs() < _ZERO) for r, _, p in points]))
        # Other values might yet produce a later row.
        rows = rows[self._measured.data.times.numpy()[rows] == 0] if roughly else rows
        if len(rows):
            raise self._measured.impossible(rows)
        return solution

    def _least(self, given: Values) -> dict[str, int]:
        """The counts that it takes to explain the largest measurements."""
        least: dict[str, int] = {}
        ladder = (1.1 ** torch.arange(130.0).double()).round()
        own = {name: value.detach()[..., None, None] for name, value in given.items()}
        known = self.equation.mixture.values(own, self.equation.mixture.grid(0)[:1] * 0)
        for law, values in zip(self._measured.laws.values(), self._measured.values.T, strict=True):
            inside = [s for s in symbols(law.args[0]) if s.value in self.equation.network.species]
            if len(inside) != 1 or np.isnan(values).all():
                continue
            top = float(np.nanmax(values))
            if law.distribution in ("Normal", "LogNormal", "Poisson"):
                at = {**known, inside[0]: ladder, TIME: ladder.new_tensor(self._times[-1])}
                centres = evaluate(law.args[:1], at, ladder.device)[0].reshape(-1, len(ladder))[0]
                centres = centres.exp() if law.distribution == "LogNormal" else centres
                # A first guess of the scale may be far off, so it is trusted only so far.
                top = min(float(ladder[(centres - top).abs().argmin()]), 2_000)
            elif law.args[0] is not symbol(inside[0].value):
                continue
            least[inside[0].value] = max(least.get(inside[0].value, 0), int(top))
        return least

    def _read(self, fineness: int) -> list[Readout]:
        readouts, laws = [], list(self._measured.laws.values())
        for rows in self._rows:
            values = self._measured.values[rows]
            if len(present := np.flatnonzero(~np.isnan(values[0]))):
                own = [laws[j] for j in present]
                readouts.append(Readout(own, rows, values[:, present], self._unit[rows], fineness))
        return readouts

    def _points(
        self, solution: Solution, readouts: list[Readout]
    ) -> list[tuple[Readout, Tensor, Tensor]]:
        """Each readout with its points' log probabilities, and their scaled probabilities."""
        assert self.equation.space
        found, mixed = [], solution.mixed()
        grid = self.equation.network.symbols, self.equation.space.states, self._times
        for readout in readouts:
            chance, factor = readout.probabilities(solution, mixed, *grid)
            found.append((readout, (chance.clamp(min=0) + self._floor).log() + factor, chance))
        return found

    def _by_unit(self, solution: Solution, readouts: list[Readout]) -> tuple[Tensor, float]:
        """[chains, units], and the least probability of any point."""
        total, least = solution.lost.new_zeros(len(solution.lost), self.units), 1.0
        for readout, logs, chance in self._points(solution, readouts):
            total = total.index_add(1, readout.unit, (logs * readout.shares).expand(len(total), -1))
            least = min(least, float(chance.detach().min()))
        return total, least


def check_units(conditions: int, times: int) -> int:
    if conditions * times > MOST_UNITS or conditions > 1_000:
        raise DataError(
            f"the snapshots have {conditions:,} conditions and {times:,} times; the limits are "
            f"1,000 conditions and {MOST_UNITS:,} pairs. Round the times or the conditions."
        )
    return conditions * times
