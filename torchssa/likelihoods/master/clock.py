"""Compiled: where a lane's signals turn or jump, and their values at the stages of a step."""

from typing import Any

from torchssa.likelihoods.master import layout as at
from torchssa.simulation.arithmetic import INF, before
from torchssa.simulation.lanes import hook
from torchssa.simulation.quads import compiled, ints_at, reals_at

_MOST_WINDOWS = 400


@compiled
def _evaluate(job: Any, lane: int, action: int, start: float, end: float) -> Any:
    """The lane's bounds or values, signals first."""
    values, first = reals_at(job[at.VALUES]), lane * job[at.ROWS]
    values[first + at.FROM], values[first + at.TO] = start, end
    hook(
        job[at.HOOK],
        action,
        values,
        first,
        reals_at(job[at.HOOK_REALS]),
        ints_at(job[at.HOOK_INTS]),
    )
    return reals_at(job[at.VALUES] + 8 * (first + at.BOUNDS))


@compiled
def _changed(job: Any, lane: int, start: float, end: float) -> int:
    """The first switch that differs at these two times, or -1."""
    first, spare = job[at.SIGNALS] - 1, reals_at(job[at.SPARE])
    found = _evaluate(job, lane, at.AT_POINT, start, start)
    for switch in range(job[at.SWITCHES]):
        spare[switch] = found[first + switch]
    _evaluate(job, lane, at.AT_POINT, end, end)
    for switch in range(job[at.SWITCHES]):
        if abs(spare[switch] - found[first + switch]) > 0:
            return switch
    return -1


@compiled
def next_turn(job: Any, lane: int, start: float, limit: float) -> tuple[float, int]:
    """The first time before `limit` at which a switch changes, and which; or `limit` and -1.

    Interval bounds clear whole windows, so a brief pulse is not stepped over.
    """
    first, count = job[at.SIGNALS] - 1, job[at.SIGNALS] - 1 + job[at.SWITCHES]
    now, width, least = start + 1e-13 * limit, limit - start, 1e-10 * limit
    while count > first and now < before(limit):
        end = min(now + width, before(limit))
        found, clear = _evaluate(job, lane, at.ON_WINDOW, now, end), True
        for row in range(first, count):
            clear &= found[row] == found[count + row]
        if clear:
            now, width, least = end, 2 * width, 1e-10 * limit
        elif end - now > least:
            width = (end - now) / 2
        elif _changed(job, lane, now, end) < 0:
            # The bounds cannot tell here. Go on by values alone, ever more boldly.
            now, least = end, min(2 * least, limit / 4096)
            width = least
        else:
            for _ in range(60):
                middle = (now + end) / 2
                if _changed(job, lane, now, middle) < 0:
                    now = middle
                else:
                    end = middle
            return end, _changed(job, lane, now, end)
    return limit, -1


@compiled
def set_drives(job: Any, lane: int, step: Any) -> None:
    """The step's size times each signal at each stage, [stages, signals, lanes]."""
    drives, signals = reals_at(job[at.DRIVES]), job[at.SIGNALS]
    for stage in range(at.STAGES):
        place = stage * signals * at.LANES + lane
        drives[place] = step[at.STEP]
        if signals > 1:
            time = min(step[at.NOW] + at.NODES[stage] * step[at.STEP], step[at.LAST])
            found = _evaluate(job, lane, at.AT_POINT, time, time)
            for signal in range(1, signals):
                drive = step[at.STEP] * found[signal - 1] if step[at.STEP] else 0.0
                drives[place + signal * at.LANES] = drive


@compiled
def hides_a_pulse(job: Any, lane: int, step: Any) -> bool:
    """Whether a signal swings, between the stages, far past what they saw of it."""
    signals, drives, size = job[at.SIGNALS], reals_at(job[at.DRIVES]), step[at.STEP]
    if signals == 1 or size < 1e-9 * step[at.END]:
        return False
    now, allowed = step[at.NOW] + 1e-7 * size, reals_at(job[at.SPARE])
    found = _evaluate(job, lane, at.AT_POINT, now, now)
    constants, signal_of = reals_at(job[at.CONSTANTS]), ints_at(job[at.SIGNAL_OF])
    for signal in range(1, signals):
        low, high, strongest = found[signal - 1], found[signal - 1], 0.0
        for stage in range(at.STAGES):
            seen = drives[(stage * signals + signal) * at.LANES + lane] / size
            low, high = min(low, seen), max(high, seen)
        for channel in range(job[at.CHANNELS]):
            if signal_of[channel] == signal:
                strongest = max(strongest, abs(constants[channel * at.LANES + lane]))
        slack = high - low + 0.02 * abs(high) + 0.01 * step[at.TOLERANCE] / (size * strongest)
        allowed[2 * signal], allowed[2 * signal + 1] = low - slack, high + slack

    # Bounds may be loose, so a window that they do not clear is narrowed and sampled.
    width = size
    for _ in range(_MOST_WINDOWS):
        end = min(now + width, step[at.LAST])
        _evaluate(job, lane, at.ON_WINDOW, now, end)
        if not _strays(job, found, signals - 1 + job[at.SWITCHES]):
            if end == step[at.LAST]:
                return False
            now, width = end, 1.5 * width
        else:
            width = (end - now) / 2
            if _strays(job, _evaluate(job, lane, at.AT_POINT, now + width, now + width), 0):
                return True
    return True


@compiled
def _strays(job: Any, found: Any, to_upper: int) -> bool:
    allowed, strays = reals_at(job[at.SPARE]), False
    for signal in range(1, job[at.SIGNALS]):
        strays |= -INF < found[signal - 1] < allowed[2 * signal]
        strays |= INF > found[signal - 1 + to_upper] > allowed[2 * signal + 1]
    return strays
