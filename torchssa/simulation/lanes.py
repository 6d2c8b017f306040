"""The CPU's driver: a block of cells through a fixed number of lanes. It knows no network."""

from collections.abc import Callable, Mapping
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from torchssa.simulation import layout as at
from torchssa.simulation.arithmetic import Memory
from torchssa.simulation.loop import advance, attend, draw, exponentiate, seed_stream, trace


@intrinsic
def _hook(_: Any, *args: Any) -> Any:
    """Call the model's compiled `hook`, whose address is the first argument."""

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        address, *values = (builder.extract_value(packed[0], j) for j in range(len(args)))
        kind = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        return builder.call(builder.inttoptr(address, kind.as_pointer()), values)

    return types.int64(types.StarArgTuple([types.unliteral(arg) for arg in args])), generate


@intrinsic
def _lowest_bit(_: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.Constant(ir.IntType(1), True))

    return types.int64(mask), generate


hook: Any = _hook
lowest_bit: Any = _lowest_bit


def driver(n: int, traced: bool) -> Callable[..., int]:
    """The function to compile for `n` lanes. If `traced`, it logs steps in place of outputs."""
    tally = at.LOGGED if traced else at.COUNT

    def run(
        work: Memory,
        block: Memory,
        starts: Memory,
        reals: Memory,
        ints: Memory,
        out: Memory,
        events: Memory,
    ) -> int:
        """Make up to `block[SWEEPS]` sweeps. A failing lane is left in `block[FAILED]`."""
        model, rows = ints[at.HOOK], ints[at.ROWS]
        recordable = 0 if traced else ints[at.RECORDABLE]
        issued, active = block[at.ISSUED], block[at.ACTIVE]
        for sweep in range(block[at.SWEEPS]):
            while active < n and issued < ints[at.CELLS]:
                home = work[at.HOME * n + active]
                for row in range(rows):
                    work[row * n + active] = starts[issued * rows + row]
                work[at.HOME * n + active] = home
                seed_stream(work, active, n, ints, issued)
                hook(model, at.SETTLE, work, 1 << active, reals, ints)
                block[at.CELL_OF + active] = issued
                active += 1
                issued += 1
            if active == 0:
                break

            count = min(active, block[at.FOCUS], n)
            if traced:
                for i in range(count):
                    trace(work, i, n, ints[at.RECORDABLE], ints, out)
            for i in range(count):
                draw(work, i, n)
            for i in range(count):
                exponentiate(work, i, n)
            halted = hook(model, at.SWEEP, work, count, reals, ints)
            finished = settling = probing = 0
            if sweep % 256 == 255 and ints[at.LENIENT]:
                for i in range(count):
                    halted |= (work[at.COUNT * n + i] > ints[at.MAX_EVENTS]) << i
            while halted:
                i = lowest_bit(halted)
                halted &= halted - 1
                cell = block[at.CELL_OF + i]
                action = attend(work, i, n, recordable, cell, reals, ints, out)
                if action == at.DONE or (action == at.FAIL and ints[at.LENIENT]):
                    events[cell] = int(work[tally * n + i]) if action == at.DONE else -1
                    finished |= 1 << i
                elif action == at.FAIL:
                    block[at.FAILED] = i
                    return 0
                settling |= (action == at.SETTLE) << i
                probing |= (action == at.PROBE) << i
            # Like work is done together, so that no mispredicted branch stands between the lanes.
            if settling:
                hook(model, at.SETTLE, work, settling, reals, ints)
            if probing:
                hook(model, at.PROBE, work, probing, reals, ints)

            # Keep the live lanes together, so that stragglers do not pay for idle ones.
            i = count
            while finished:
                i -= 1
                if finished & (1 << i):
                    finished ^= 1 << i
                    active -= 1
                    block[at.CELL_OF + i] = block[at.CELL_OF + active]
                    home = work[at.HOME * n + i]
                    for row in range(rows):
                        work[row * n + i] = work[row * n + active]
                    work[at.HOME * n + active] = home
        block[at.ISSUED] = issued
        block[at.ACTIVE] = active
        return 0

    return run


def entry(n: int, kernel: Mapping[str, Any]) -> Callable[..., int]:
    """A model's `hook`: all that the driver needs of its generated module, behind one address."""
    weigh, fire, settle, probe = (kernel[name] for name in ("weigh", "fire", "settle", "probe"))
    thinned = kernel["THINNED"]

    def run(action: int, work: Memory, lanes: int, reals: Memory, ints: Memory) -> int:
        """`lanes` is a count for a sweep, which returns the mask of halted lanes, else a mask."""
        halted = 0
        if action == at.SWEEP:
            weigh(work, lanes, reals, ints)
            for i in range(lanes):
                halted |= advance(work, i, n, thinned) << i
            for i in range(lanes):
                fire(work, i, reals, ints)
        else:
            while lanes:
                if action == at.SETTLE:
                    settle(work, lowest_bit(lanes), reals, ints)
                else:
                    probe(work, lowest_bit(lanes), reals, ints)
                lanes &= lanes - 1
        return halted

    return run
