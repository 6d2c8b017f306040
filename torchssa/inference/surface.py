"""The likelihood of traces' summaries over a wide region, for unknowns that they say little about.

There a Gaussian misleads: a rate too slow to see has a wall above it and nothing below, and a
population's ridges are curved. A small network learns a cell's mean summaries as a function of the
shared unknowns and of that cell's own values, and is averaged over the population. It learns from
cells that are drawn from a widened posterior, which each round improves. Past the region that was
simulated, the summaries are taken to stay as they are at its edge.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchssa.inference.from_optimum import state_without_cells
from torchssa.inference.mean_function import MeanFunction
from torchssa.inference.optimum import Optimum
from torchssa.inference.sampler import Sampler
from torchssa.inference.shared_blocks import SharedSteps
from torchssa.inference.summary_regression import Regressor
from torchssa.likelihoods.protocol import Integrated, Values

#: The cells of each round for each measured one, and the most measured ones that count.
_ROUNDS, _MOST_MEASURED = (300, 500, 1_200), 600
#: How far below and above the optimum to simulate. Higher rates cost events.
_BELOW, _ABOVE, _SDS = 4.0, 2.0, 3.0
_WIDENED, _CHAINS, _NODES, _AT_ONCE = 0.3, 100, 64, 40_000


class Surface(Integrated):
    def __init__(self, regressor: Regressor, optimum: Optimum, generator: torch.Generator) -> None:
        super().__init__(1, optimum.point.device)
        self._regressor, self._coordinates = regressor, regressor.coordinates
        self._generator, self._power, self.cells_simulated = generator, 1.0, 0
        self._nodes = _normal_nodes(len(self._coordinates.cell_names))
        typical = self._inputs(optimum.point[None], self._nodes)[0]
        centre, sds = typical.mean(0), _SDS * typical.std(0, correction=0)
        self._low, self._high = centre - sds - _BELOW, centre + sds + _ABOVE
        self._whiten = []
        for group, simulated in zip(
            regressor.groups, self._cohort(optimum.point[None], 10_000)[1], strict=True
        ):
            variances, axes = torch.linalg.eigh(simulated.double().T.cov())
            whiten = axes / (variances.clamp(min=0) + 1e-4).sqrt()
            self._whiten.append((torch.from_numpy(group.seen.mean(0)).float(), whiten.float()))
        self._means: list[MeanFunction] = []

    def _inputs(self, free: Tensor, normals: Tensor) -> Tensor:
        """The shared coordinates and a cell's logarithms, [points, normals, inputs]."""
        shared, logs = self._coordinates.cell_logs(free, normals)
        shared = shared / self._coordinates.scale[: shared.shape[1]]
        return torch.cat([shared[:, None].expand(-1, logs.shape[1], -1), logs], 2)

    def _cohort(self, free: Tensor, cells: int) -> tuple[Tensor, list[Tensor]]:
        """Cells under these coordinates: their inputs, and their summaries in each condition."""
        picks = torch.randint(len(free), (cells,), generator=self._generator)
        normals = free.new_empty(cells, 1, self._nodes.shape[1]).normal_(generator=self._generator)
        inputs = self._inputs(free[picks], normals)[:, 0].clamp(self._low, self._high)
        parts = [self._regressor.of_cells(part) for part in inputs.split(_AT_ONCE)]
        return inputs, [
            torch.from_numpy(np.vstack(own)).float() for own in zip(*parts, strict=True)
        ]

    def explore(self, optimum: Optimum, show: Callable[[float], None]) -> Tensor:
        """Learn the surface. Returns draws of the coordinates from its posterior."""
        white = optimum.point.new_empty(2_000, len(optimum.point)).normal_(
            generator=self._generator
        )
        free = optimum.point + 1.5 * white @ optimum.root.T
        for round_, share in enumerate(_ROUNDS):
            cells = share * min(self._regressor.largest_group, _MOST_MEASURED)
            inputs, summaries = self._cohort(free, cells)
            self.cells_simulated += cells
            self._means = self._means or [
                MeanFunction(inputs, own.shape[1], self._generator) for own in summaries
            ]
            for mean, own, (seen, whiten) in zip(self._means, summaries, self._whiten, strict=True):
                mean.learn(inputs, (own - seen) @ whiten)
            self._power = _WIDENED if round_ + 1 < len(_ROUNDS) else 1.0
            free = self._draws(free)
            show((round_ + 1) / len(_ROUNDS))
        return free

    def log_density(self, values: Values) -> Tensor:
        own = self._coordinates
        free = own.unconstrained(torch.cat([values[name] for name in own.names], 1))
        inputs = self._inputs(free, self._nodes).clamp(self._low, self._high)
        squares = sum(
            mean.averaged(inputs).square().sum(1, keepdim=True) / (1 / len(group.seen) + mean.error)
            for mean, group in zip(self._means, self._regressor.groups, strict=True)
        )
        return torch.as_tensor(squares).double() * (-self._power / 2)

    def _draws(self, near: Tensor) -> Tensor:
        own = self._coordinates
        values = own.constrained(near)[0]
        best = (
            self.log_density(own.named(values))[:, 0].nan_to_num(-torch.inf).topk(_CHAINS).indices
        )
        state = state_without_cells(self, own, values[best], self._generator)
        rows, _ = Sampler(state, [SharedSteps(state, own)], settled=True).run(80, 20, 2, False)
        return own.unconstrained(rows.flatten(0, 1))


def _normal_nodes(size: int) -> Tensor:
    """Evenly spread points [nodes, size] with the standard normal's first three moments."""
    if not size:
        return torch.zeros(1, 0, dtype=torch.float64)
    even = torch.quasirandom.SobolEngine(size, scramble=True, seed=0).draw(
        _NODES // 2, dtype=torch.float64
    )
    nodes = torch.special.ndtri(torch.cat([even, 1 - even]))
    return nodes @ torch.linalg.cholesky(nodes.T @ nodes / _NODES).inverse().T
