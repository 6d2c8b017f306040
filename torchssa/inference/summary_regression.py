"""How the summaries' means depend on the unknowns, by regression over simulated cells.

Every simulated cell gets its own values of the unknowns, so one cohort maps a whole region.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchssa.inference.coordinates import Coordinates
from torchssa.inference.prediction import cell_settings
from torchssa.likelihoods.measured import Measured
from torchssa.likelihoods.smoothed import simulated_rows
from torchssa.likelihoods.summaries import groups_of
from torchssa.model.model import Model

#: The most cells, and the most of their readings, to hold at once.
_CELLS_AT_ONCE, _READINGS_AT_ONCE = 50_000, 2_000_000

#: From a number of cells, to their coordinates [cells, coordinates] and terms [cells, terms].
Design = Callable[[int], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Regression:
    """One group of cells."""

    seen: np.ndarray  # [measured cells, summaries]
    coefficients: np.ndarray  # [terms, summaries]
    scatter: np.ndarray  # the covariance of one cell's summaries
    inverse: np.ndarray  # of the terms' summed products


class Regressor:
    """Coordinates are in units of their scale."""

    def __init__(
        self, model: Model, measured: Measured, coordinates: Coordinates, options: Mapping[str, Any]
    ) -> None:
        self._model, self._measured, self._options = model, measured, options
        self.coordinates, self.groups = coordinates, groups_of(measured)
        self.rng = np.random.default_rng([options["seed"], 2])
        self.largest_group = max(len(group.seen) for group in self.groups)

    def __call__(self, design: Design, cells: int) -> Iterator[Regression]:
        own = self.coordinates
        for condition in range(self._measured.count):
            groups = [group for group in self.groups if group.condition == condition]
            if not groups:
                continue
            times = np.unique(np.concatenate([group.times for group in groups]))
            parts = -(-cells // min(_CELLS_AT_ONCE, max(_READINGS_AT_ONCE // len(times), 1_000)))
            terms_squared: Any = 0
            products: list[Any] = [0] * len(groups)
            squares: list[Any] = [0] * len(groups)
            for _ in range(parts):
                points, terms = design(cells // parts)
                values = own.constrained(torch.from_numpy(points) * own.scale)[0]
                rows = self._rows(condition, times, dict(zip(own.names, values.T, strict=True)))
                terms_squared += terms.T @ terms
                for j, group in enumerate(groups):
                    simulated = group.summaries(rows[times.searchsorted(group.times)])
                    products[j] += terms.T @ simulated
                    squares[j] += simulated.T @ simulated
            inverse = np.linalg.pinv(terms_squared, 1e-10, hermitian=True)
            for group, product, square in zip(groups, products, squares, strict=True):
                coefficients = inverse @ product
                scatter = (square - product.T @ coefficients) / (cells // parts * parts)
                yield Regression(group.seen, coefficients, scatter, inverse)

    def of_cells(self, inputs: torch.Tensor) -> list[np.ndarray]:
        """Each group's summaries of cells with these shared coordinates and own logarithms."""
        own, shared = self.coordinates, inputs.shape[1] - len(self.coordinates.cell_names)
        values = own.of_cells(inputs[:, :shared] * own.scale[:shared], inputs[:, shared:])
        return [g.summaries(self._rows(g.condition, g.times, values)) for g in self.groups]

    def _rows(
        self, condition: int, times: np.ndarray, values: Mapping[str, torch.Tensor]
    ) -> np.ndarray:
        cells = len(next(iter(values.values())))
        options = {**self._options, "seed": int(self.rng.integers(2**62))}
        settings = cell_settings(self._model, values, cells, options)
        return simulated_rows(self._model, self._measured, condition, times, cells, settings)
