"""Reading a tabulated curve inside a kernel. `program.packed` lays a curve out in `reals`."""

from torchssa.simulation.arithmetic import Memory, inline
from torchssa.simulation.layout import CURVES, PIECE


@inline
def curve_value(reals: Memory, ints: Memory, start: float, time: float) -> float:
    head = ints[CURVES] + int(start)
    bucket = head + 2 + int(min(time * reals[head], reals[head + 1]))
    first, last = int(reals[bucket]), int(reals[bucket + 1])
    while last - first > PIECE:
        middle = first + (last - first) // (2 * PIECE) * PIECE
        if reals[head + middle] <= time:
            first = middle
        else:
            last = middle
    at = head + first + PIECE * (reals[head + first + PIECE] <= time)
    x = time - reals[at]
    return reals[at + 1] + x * (reals[at + 2] + x * (reals[at + 3] + x * reals[at + 4]))
