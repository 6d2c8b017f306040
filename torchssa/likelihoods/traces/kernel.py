"""Compiled: the linear-noise filter's loop, with cells as vector lanes."""

from typing import Any

from torchssa.likelihoods.traces import layout as at
from torchssa.simulation.arithmetic import INF
from torchssa.simulation.lanes import hook
from torchssa.simulation.quads import compiled, ints_at, reals_at


def entry(job: Any) -> int:
    n, work, columns = at.LANES, reals_at(job[at.WORK]), job[at.COLUMNS]
    values, out, cells = reals_at(job[at.VALUES]), reals_at(job[at.OUT]), job[at.CELLS]
    times, readings = reals_at(job[at.TIMES]), reals_at(job[at.READINGS])
    first = job[at.FIRST]
    while first < job[at.LAST]:
        # A group stays within one chain, so that its cells lie side by side.
        cell = first % cells
        last = min(n, job[at.LAST] - first, cells - cell if cells >= n else n) - 1
        for name in range(job[at.NAMES]):
            for i in range(n):
                work[(at.READING + columns + name) * n + i] = values[
                    name * job[at.ALL] + first + min(i, last)
                ]
        _act(job, at.BEGIN)
        for step in range(job[at.STEPS]):
            for i in range(n):
                own = cell + min(i, last)
                own = own % cells if cells < n else own
                work[at.TARGET * n + i] = times[step * cells + own]
                for column in range(columns):
                    work[(at.READING + column) * n + i] = readings[
                        (step * columns + column) * cells + own
                    ]
            _predict(job, work)
            for column in range(columns):
                _act(job, at.UPDATE + column)
        for i in range(last + 1):
            out[first + i] = work[at.TOTAL * n + i]
        first += last + 1
    return 0


@compiled
def _act(job: Any, action: int) -> None:
    hook(
        job[at.HOOK],
        action,
        reals_at(job[at.WORK]),
        0,
        reals_at(job[at.HOOK_REALS]),
        ints_at(job[at.HOOK_INTS]),
    )


@compiled
def _predict(job: Any, work: Any) -> None:
    """A lane that has failed, or would take too many steps, stays at its target with no chance."""
    n = at.LANES
    _act(job, at.AIM)
    for taken in range(at.MOST_STEPS + 1):
        going = False
        for i in range(n):
            behind = work[at.CLOCK * n + i] < work[at.TARGET * n + i]
            if behind and (taken == at.MOST_STEPS or not work[at.TOTAL * n + i] > -INF):
                work[at.CLOCK * n + i], work[at.TOTAL * n + i] = work[at.TARGET * n + i], -INF
            else:
                going |= behind
        if not going:
            return
        _act(job, at.PLAN)
        for stage in range(3):
            for row in range(3):
                for i in range(n):
                    work[(at.KEEP + row) * n + i] = at.STAGES[stage, row]
            _act(job, at.STAGE)
        _act(job, at.ARRIVE)
