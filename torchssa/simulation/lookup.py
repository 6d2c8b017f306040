"""Reading a tabulated curve inside a kernel. `start` is where the curve lies in `reals`."""

from torchssa.simulation.arithmetic import Memory, inline
from torchssa.simulation.layout import CURVES, PIECE


@inline
def seek(reals: Memory, ints: Memory, start: float, piece: float, time: float) -> float:
    """The piece that holds `time`, going forward from one that is not past it."""
    first, found = ints[CURVES] + int(start) + 1, int(piece)
    while reals[first + (found + 1) * PIECE] <= time:
        found += 1
    return float(found)


@inline
def step_value(reals: Memory, ints: Memory, start: float, piece: float) -> float:
    return reals[ints[CURVES] + int(start) + 2 + int(piece) * PIECE]


@inline
def curve_value(reals: Memory, ints: Memory, start: float, time: float) -> float:
    at = ints[CURVES] + int(start) + 1
    left = int(reals[at - 1])
    while left > 1:
        half = left >> 1
        at += half * PIECE * (reals[at + half * PIECE] <= time)
        left -= half
    x = time - reals[at]
    return reals[at + 1] + x * (reals[at + 2] + x * (reals[at + 3] + x * reals[at + 4]))
