"""`method="torch"`: the batched direct method in plain tensor operations, on any device.

Every pass takes each unfinished cell to its next reaction or breakpoint.
"""

from collections.abc import Iterable

import torch

from torchssa.model.algebra import mentions
from torchssa.model.errors import SimulationError
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import FALSE, TIME, Expr, symbol
from torchssa.model.timing import CLOCK, hold_steps
from torchssa.simulation import faults, streams
from torchssa.simulation.dynamics import FAULT, Dynamics
from torchssa.simulation.job import Block, Job


def unsupported(dynamics: Dynamics) -> str | None:
    """The first feature of the model that this method does not cover, by name."""
    model, species = dynamics.model, set(dynamics.species)
    for reaction, propensity in zip(model.reactions, dynamics.propensities, strict=True):
        if mentions(propensity, {TIME}):
            inputs = [n for n, value in model.inputs.items() if mentions(propensity, {value})]
            through = f" through the input {inputs[0]!r}" if inputs else ""
            return f"reaction {reaction.name!r}, whose rate changes smoothly with time{through}"
    for event in model.events:
        if mentions(hold_steps([event.trigger], species)[0], species | {TIME}):
            return f"event {event.name!r}, which is not at a set time"
    if dynamics.thinned:
        names = ", ".join(repr(transport.name) for transport in model.transports)
        return f"an input that moves molecules at times that differ between cells ({names})"
    return None


class TensorEngine:
    def __init__(self, job: Job) -> None:
        if feature := unsupported(job.dynamics):
            raise SimulationError(
                f"method='torch' does not cover {feature}. Use the default method; on a GPU that "
                "needs the 'cuda' extra."
            )
        self.job, dynamics = job, job.dynamics
        reactions = dynamics.model.reactions
        self.bytes_per_cell = 8 * (6 * len(reactions) + 4 * len(dynamics.variables) + 32)
        self.block_cells = 1 << (14 if job.device.type == "cpu" else 21)
        self._row = {variable: index for index, variable in enumerate(dynamics.variables)}
        # The last column is "no reaction".
        changes = torch.zeros(len(self._row), len(reactions) + 1, dtype=torch.float64)
        for index, reaction in enumerate(reactions):
            for name, count in reaction.change.items():
                changes[self._row[symbol(name)], index] = count
        self._changes = changes.to(job.device)
        self._times = torch.tensor(job.times, device=job.device)

    @torch.inference_mode()
    def run(self, block: Block) -> None:
        job, dynamics = self.job, self.job.dynamics
        cells = _Cells(job, block)
        none = len(dynamics.propensities)
        chosen = torch.full_like(cells.index, none)
        draws = 0
        while len(cells.index) and not job.stop.is_set():
            self._settle(cells, chosen)
            propensities = cells.stack(dynamics.propensities)
            edges = propensities.cumsum(0)
            total = edges[-1] if none else torch.zeros_like(cells.now)
            wrong = ~(propensities >= 0).all(0) | ~(total < torch.inf)
            self._check(cells, wrong | (cells.events > job.max_events), chosen)

            wait, pick = (streams.uniform(cells.stream, draws + j) for j in (1, 2))
            draws += 2
            later = cells.now - wait.log() / total.abs()
            (end,) = cells.stack([dynamics.next_breakpoint])
            at_breakpoint = later >= end
            cells.now = torch.minimum(later, end)
            self._record(cells, block)
            chosen = (edges <= pick * total).sum(0).masked_fill(at_breakpoint, none)
            running = cells.recorded < len(job.times)
            if not running.all():
                block.events[cells.index[~running]] = cells.events[~running]
                cells.keep(running)
                chosen, at_breakpoint = chosen[running], at_breakpoint[running]
                block.done = len(block.out) - len(cells.index)
            cells.state += self._changes[:, chosen]
            cells.events += ~at_breakpoint
            self._check(cells, (cells.state[: len(dynamics.species)] < 0).any(0), chosen)

    def _settle(self, cells: "_Cells", chosen: torch.Tensor) -> None:
        dynamics = self.job.dynamics
        if not dynamics.settle:
            return
        rows = [self._row[variable] for variable in dynamics.settle]
        while True:
            cells.state[rows] = cells.stack(dynamics.settle.values())
            self._check(cells, cells.state[self._row[FAULT]] > 0, chosen)
            if dynamics.unsettled is FALSE or not cells.stack([dynamics.unsettled]).any():
                return

    def _record(self, cells: "_Cells", block: Block) -> None:
        """Write each cell's state at the output times that it has just passed."""
        reached = torch.searchsorted(self._times, cells.now)
        passed = reached - cells.recorded
        who = torch.repeat_interleave(passed)
        row = torch.arange(len(who), device=who.device) + (reached - passed.cumsum(0))[who]
        columns = [self._row[variable] for variable in self.job.columns]
        block.out[cells.index[who], row] = cells.state[:, who][columns].T.to(block.out.dtype)
        cells.recorded = reached

    def _check(self, cells: "_Cells", wrong: torch.Tensor, chosen: torch.Tensor) -> None:
        if wrong.any():
            at = int(wrong.nonzero()[0])
            state = dict(zip(self._row, cells.state[:, at].cpu().numpy(), strict=True))
            cell, time = cells.first + int(cells.index[at]), float(cells.now[at])
            faults.fail(self.job, cell, time, state, int(cells.events[at]), int(chosen[at]))


class _Cells:
    """The unfinished cells of a block. Every tensor's last axis runs over them."""

    def __init__(self, job: Job, block: Block) -> None:
        self._variables, self._device = job.dynamics.variables, job.device
        self.first = block.cells.start
        self.index = torch.arange(len(block.out), device=job.device)
        self.stream = streams.streams(job.key, self.index + self.first)
        self.now = torch.zeros_like(self.index, dtype=torch.float64)
        self.events, self.recorded = torch.zeros_like(self.index), torch.zeros_like(self.index)
        self._fixed = job.values_of(block.cells, job.device)
        starts = [job.dynamics.hidden.get(variable, variable) for variable in self._variables]
        self.state = self._stack(starts, self._fixed)

    def stack(self, exprs: Iterable[Expr]) -> torch.Tensor:
        """The present values of `exprs`, as [exprs, cells]."""
        state = dict(zip(self._variables, self.state, strict=True))
        return self._stack(exprs, self._fixed | state | {CLOCK: self.now})

    def _stack(self, exprs: Iterable[Expr], values: dict[Expr, torch.Tensor]) -> torch.Tensor:
        found = [value.expand_as(self.now) for value in evaluate(exprs, values, self._device)]
        return torch.stack(found) if found else self.now.new_zeros(0, len(self.now))

    def keep(self, which: torch.Tensor) -> None:
        for name in ("index", "stream", "now", "events", "recorded", "state"):
            setattr(self, name, getattr(self, name)[..., which])
        self._fixed = {name: v[which] if v.ndim else v for name, v in self._fixed.items()}
