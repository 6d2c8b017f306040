"""Synthetic measurements of a cohort, drawn through its model's observations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from torchssa.model.errors import DataError, ModelError, within
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import TIME, Expr, substitute, symbol, symbols
from torchssa.model.initial import DISTRIBUTIONS, Initial
from torchssa.model.observations import argument_fault

if TYPE_CHECKING:
    from torchssa.data.cohort import Cohort


class Sample:
    """The cells and times at which a cohort is measured, a row for each.

    Attributes:
        cell, time: [rows].
    """

    def __init__(self, cohort: Cohort, snapshots: bool) -> None:
        self._cohort, self._model = cohort, cohort.model
        cells, times = cohort.cells, len(cohort.times)
        if snapshots:
            self.cell, self._column = np.arange(cells), np.arange(cells) % times
        else:
            self.cell, self._column = np.divmod(np.arange(cells * times), times)
        self.time = cohort.times.cpu().numpy()[self._column]

    def measurements(self, seed: int | None) -> dict[str, np.ndarray]:
        """Each observation or, if the model has none, each recorded species."""
        if seed is not None and (not isinstance(seed, int | np.integer) or seed < 0):
            raise DataError(f"seed must be a whole number from 0, not {seed!r}.")
        rng, columns = np.random.default_rng(seed), {}
        for name, law in self._model.observations.items():
            with within(f"observation {name!r}"):
                columns[name] = self._draw(law, rng)
        if columns:
            return columns
        species = [name for name in self._cohort if name in self._model.species]
        if not species:
            raise DataError("no species was recorded. Add one to record=[...].")
        return {name: self._recorded(name) for name in species}

    def conditions(self) -> dict[str, np.ndarray]:
        """The parameters that were given, as an experimenter would know them."""
        given = [name for name in self._cohort.run.given if name in self._model.parameters]
        return {name: self._at_start(name) for name in given}

    def _draw(self, law: Initial, rng: np.random.Generator) -> np.ndarray:
        model, family = self._model, str(law.distribution)
        # A derived quantity may have been recorded without the species that it is made of.
        derived = {
            formula: symbol(name)
            for name, formula in model.derived.items()
            if name in self._cohort.species and symbols(formula)
        }
        args = [substitute(arg, derived) for arg in law.args]
        values = {found: self._value(found).astype(np.float64) for found in symbols(*args)}
        arrays = [np.broadcast_to(arg, len(self.cell)) for arg in evaluate(args, values)]
        if fault := argument_fault(family, arrays):
            row, problem = fault
            raise ModelError(f"cell {self.cell[row]} at t = {self.time[row]:g}: {problem}")
        try:
            return DISTRIBUTIONS[family][1](rng, *arrays)
        except ValueError as error:
            raise ModelError(f"it cannot be drawn from {family}: {error}.") from None

    def _value(self, found: Expr) -> np.ndarray:
        if found is TIME:
            return self.time
        name = found.value
        if name not in self._model.parameters:
            return self._recorded(name)
        if any(name in event.assignments for event in self._model.events):
            raise DataError(
                f"an event changes the parameter {name!r}, so it must be recorded. "
                "Use it through a 'derived' quantity, and record that."
            )
        return self._at_start(name)

    def _recorded(self, name: str) -> np.ndarray:
        return np.asarray(self._cohort[name].cpu().numpy()[self.cell, self._column])

    def _at_start(self, name: str) -> np.ndarray:
        """A value at time 0: [rows], or a scalar if all cells share it."""
        if name in self._cohort.extrinsic:
            return np.asarray(self._cohort.extrinsic[name].cpu().numpy()[self.cell])
        formula = self._model.initial[name].args
        values: dict[Expr, Any] = {
            found: self._at_start(found.value).astype(np.float64) for found in symbols(*formula)
        }
        return np.asarray(evaluate(formula, values)[0])
