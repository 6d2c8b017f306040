"""Sums over the rows of each cell, of which the path likelihood is made."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch

from torchssa.likelihoods import quadrature
from torchssa.likelihoods.record import Record
from torchssa.model.algebra import mentions
from torchssa.model.evaluation import Evaluator
from torchssa.model.expression import COMPARISONS, INFINITY, TIME, Expr, symbols, walk, where

Tensors = Mapping[Expr, torch.Tensor]

#: The most elements that one evaluation holds at a time: on the CPU, what its cache holds.
_CHUNK = {"cpu": 2**17, "cuda": 2**22}
_ABRUPT = (*COMPARISONS, "floor", "ceil", "abs", "min", "max")


class Sum:
    """For each cell, the sum over its rows of `weight * expr`. `inputs` are its free symbols."""

    def __init__(
        self, expr: Expr, cell: np.ndarray, weight: np.ndarray, data: Mapping[Expr, np.ndarray],
        cells: int, device: torch.device,
    ) -> None:  # fmt: skip
        self.inputs = [found for found in symbols(expr) if found not in data and found is not TIME]
        self.size, self._cells = len(cell), cells
        self._cell = torch.as_tensor(cell, device=device)
        self._weight, *columns = (
            torch.as_tensor(np.asarray(v, dtype=float), device=device)
            for v in (weight, *data.values())
        )
        self._data = dict(zip(data, columns, strict=True))
        self._expr, self._value = expr, Evaluator([expr], device)

    @cached_property
    def abrupt(self) -> bool:
        """Whether it can jump or turn as its inputs change, other than to infinity."""
        expr = self._expr
        law = expr.args[1] if expr.op == "where" and expr.args[2] is INFINITY else expr
        return any(e.op in _ABRUPT and mentions(e, self.inputs) for e in walk([law]))

    def __call__(self, values: Tensors) -> torch.Tensor:
        """[batch, cells], for values that are [batch, 1] or [batch, cells]."""
        batch = max((len(values[name]) for name in self.inputs), default=1)
        total = self._weight.new_zeros(batch, self._cells)
        step = max(1, _CHUNK.get(total.device.type, 2**20) // batch)
        for first in range(0, len(self._cell), step):
            rows = slice(first, first + step)
            cell = self._cell[rows]
            known = {name: column[rows] for name, column in self._data.items()}
            for name in self.inputs:
                own = values[name]
                known[name] = own if own.shape[1] == 1 else own.index_select(1, cell)
            total.index_add_(1, cell, self._summands(known, rows).expand(batch, len(cell)))
        return total

    def _summands(self, known: dict[Expr, torch.Tensor], rows: slice) -> torch.Tensor:
        return self._value(known)[0] * self._weight[rows]


class Integral(Sum):
    """The same for the integral of `expr` over time, from `start` to `end` in each row."""

    def __init__(
        self, expr: Expr, moving: list[Expr], stepwise: bool, cell: np.ndarray, start: np.ndarray,
        end: np.ndarray, data: Mapping[Expr, np.ndarray], cells: int, device: torch.device,
    ) -> None:  # fmt: skip
        super().__init__(expr, cell, end, data, cells, device)
        self._start, self._end = torch.as_tensor(start, device=device), self._weight
        self._cuts = Evaluator(moving, device)
        nodes = zip(quadrature.NODES.tolist(), quadrature.WEIGHTS.tolist(), strict=True)
        self._nodes = [(0.5, 1.0)] if stepwise else list(nodes)
        self.size *= len(self._nodes) * (1 + len(moving))

    def _summands(self, known: dict[Expr, torch.Tensor], rows: slice) -> torch.Tensor:
        start, end = self._start[rows], self._end[rows]
        cuts = [time.nan_to_num().clamp(start, end) for time in self._cuts(known)]
        if len(cuts) > 1:
            cuts = list(torch.stack(torch.broadcast_tensors(*cuts)).sort(0).values)
        total = torch.zeros_like(start)
        for low, high in zip([start, *cuts], [*cuts, end], strict=True):
            width = high - low
            # An empty piece is read well inside the interval, where the law has a gradient.
            base = torch.where(width > 0, low, (start + end) / 2) if cuts else low
            for node, weight in self._nodes:
                total = total + self._value(known | {TIME: base + node * width})[0] * (
                    weight * width
                )
        return total


def columns_of(record: Record, expr: Expr, rows: np.ndarray | slice) -> dict[Expr, np.ndarray]:
    """The data that `expr` mentions, in these rows. Time is that of the jump that ends a row."""
    data = {}
    for found in symbols(expr):
        if found is TIME:
            data[found] = record.end[rows]
        elif found in record.by_row:
            data[found] = record.by_row[found][rows]
        elif found in record.by_cell:
            data[found] = record.by_cell[found][record.cell[rows]]
    return data


def distinct_sum(
    record: Record, expr: Expr, rows: np.ndarray | slice, weight: np.ndarray, device: torch.device
) -> Sum:
    """A sum in which rows that agree in all that `expr` reads are one, of their total weight."""
    cell, data = record.cell[rows], columns_of(record, expr, rows)
    if len(data) < len(symbols(expr)) and len(cell):
        key, span = cell, len(record.labels)
        for column in data.values():
            least, size = column.min(), np.ptp(column) + 1
            if size < 2**20 and (column == np.floor(column)).all():
                codes = (column - least).astype(np.int64)
            else:
                levels, codes = np.unique(column, return_inverse=True)
                size = len(levels)
            if span * int(size) > 2**62:
                key, span = np.unique(key, return_inverse=True)[1], len(cell)
            key, span = key * int(size) + codes, span * int(size)
        _, kept, inverse = np.unique(key, return_index=True, return_inverse=True)
        weight = np.bincount(inverse, weight)
        kept, weight = kept[weight > 0], weight[weight > 0]
        cell, data = cell[kept], {name: column[kept] for name, column in data.items()}
    return Sum(expr, cell, weight, data, len(record.labels), device)


class Exposure:
    """The integral of a law over each cell's path. It is infinite where the law is negative."""

    def __init__(self, record: Record, law: Expr, free: set[Expr], device: torch.device) -> None:
        self._record, self._law, self._device = record, law, device
        self._guarded = where(law >= 0, law, INFINITY)
        self.inputs = [found for found in symbols(law) if found in free]
        self.timed = TIME in symbols(law)
        if not self.timed:
            rows = np.flatnonzero(record.end > record.start)
            self.sum = distinct_sum(
                record, self._guarded, rows, (record.end - record.start)[rows], device
            )
            return
        # Rows in which nothing that the law reads has changed make one interval.
        changed = np.zeros(len(record.cell), bool)
        changed[record.offsets[:-1]] = True
        for column in (record.by_row[found] for found in symbols(law) if found in record.by_row):
            changed[1:] |= column[1:] != column[:-1]
        self._rows = np.flatnonzero(changed)
        self._ends = record.end[np.append(self._rows[1:], len(changed)) - 1]
        self._moving, fixed = quadrature.cuts(law, record.t_end)
        self._stepwise = quadrature.is_stepwise(law)
        self._edges = np.unique(np.nan_to_num([0, record.t_end, *fixed]).clip(0, record.t_end))
        self._build()

    def _build(self) -> None:
        record = self._record
        interval, start, end = quadrature.segments(
            record.start[self._rows], self._ends, self._edges
        )
        rows = self._rows[interval]
        data = columns_of(record, self._law, rows)
        del data[TIME]
        self.sum = Integral(
            self._guarded, self._moving, self._stepwise, record.cell[rows], start, end, data,
            len(record.labels), self._device,
        )  # fmt: skip

    def review(self, values: Tensors, sampling: bool) -> bool:
        """Refine the panels for a spread of states and of `values`. True if they changed."""
        if not self.timed or self._stepwise:
            return False
        record, picks = self._record, np.linspace(0, 1, 16)
        states = [
            v for name, v in columns_of(record, self._law, self._rows).items() if name is not TIME
        ]
        extremes = [int(pick(column)) for column in states for pick in (np.argmin, np.argmax)]
        rows = self._rows[[*(picks * (len(self._rows) - 1)).astype(int), *extremes]]
        samples = columns_of(record, self._law, rows)
        del samples[TIME]
        for name in self.inputs:
            own = values[name].detach().cpu().numpy()
            chain = np.arange(len(rows)) % len(own)
            samples[name] = np.broadcast_to(own, (len(own), len(record.labels)))[
                chain, record.cell[rows]
            ]
        shaped = {name: column.astype(float)[:, None, None] for name, column in samples.items()}
        tolerance = quadrature.SAMPLING if sampling and self.inputs else quadrature.EXACT
        edges = quadrature.refine(self._law, self._moving, self._edges, shaped, tolerance)
        if len(edges) == len(self._edges):
            return False
        self._edges = edges
        self._build()
        return True
