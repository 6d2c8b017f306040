"""Compiled: adaptive implicit steps of dp/dt = A(t) p, and the adjoint of exactly those steps."""

from typing import Any

from torchssa.likelihoods.master import layout as at
from torchssa.likelihoods.master.bands import factor, solve, solve_transposed
from torchssa.likelihoods.master.clock import hides_a_pulse, next_turn, set_drives
from torchssa.simulation.arithmetic import INF
from torchssa.simulation.quads import compiled, ints_at, quads_at, reals_at, splat

_QUAD, _MOST_TRIES = 8 * at.LANES, 1_000_000


def entry(job: Any) -> int:
    """Returns 1 if the tape is full."""
    return _backward(job) if job[at.BACKWARD] else _forward(job)


@compiled
def _vector(job: Any, field: int, index: int) -> Any:
    return quads_at(job[field] + index * job[at.STATES] * _QUAD)


@compiled
def _control(job: Any, lane: int) -> Any:
    return reals_at(job[at.CONTROL] + 8 * lane * at.CONTROLS)


@compiled
def _band(job: Any, stage: int) -> Any:
    """The factors for a stage, and whether they are its own. Steady signals share the first's."""
    drives, size = reals_at(job[at.DRIVES]), job[at.SIGNALS] * at.LANES
    own = stage == 0
    for place in range(size, at.STAGES * size):
        own |= drives[place] != drives[place - size]
    rows, width = job[at.STATES] + job[at.BELOW], job[at.BELOW] + job[at.ABOVE] + 1
    slot = stage if own and job[at.BACKWARD] else 0
    return quads_at(job[at.BANDS] + slot * rows * width * _QUAD), own


@compiled
def _stages(job: Any, start: Any) -> None:
    active = job[at.ACTIVE]
    states, constants = job[at.STATES], quads_at(job[at.CONSTANTS])
    drives, signal_of = quads_at(job[at.DRIVES]), ints_at(job[at.SIGNAL_OF])
    rates = quads_at(job[at.RATES])
    for stage in range(at.STAGES):
        band, own = _band(job, stage)
        if own:
            for channel in range(job[at.CHANNELS]):
                drive = drives[stage * job[at.SIGNALS] + signal_of[channel]]
                rates[channel] = constants[channel] * drive * at.GAMMA
            factor(job, band, rates)
        value, slope = _vector(job, at.STAGE_VALUES, stage), _vector(job, at.SLOPES, stage)
        slopes = quads_at(job[at.SLOPES])
        for i in range(active):
            known = start[i] + at.TINY
            for earlier in range(stage):
                known = known + slopes[earlier * states + i] * at.COUPLING[4 * stage + earlier]
            value[i] = slope[i] = known
        solve(job, band, value)
        for i in range(active):
            slope[i] = (value[i] - slope[i]) * (1 / at.GAMMA)


@compiled
def _arrive(job: Any, lane: int) -> None:
    """Write the output that is due at the lane's time, and find where it must next stop."""
    step, times, states = _control(job, lane), reals_at(job[at.STOP_TIMES]), job[at.STATES]
    index = int(step[at.NEXT])
    if times[index] <= step[at.NOW]:
        output = ints_at(job[at.STOP_OUTPUTS])[index]
        if output >= 0:
            results, vector = reals_at(job[at.RESULTS]), reals_at(job[at.VECTOR])
            for i in range(job[at.ACTIVE]):
                results[(lane * job[at.OUTPUTS] + output) * states + i] = vector[
                    i * at.LANES + lane
                ]
        step[at.NEXT] = index = index + 1
    if step[at.NOW] < step[at.END]:
        step[at.STOP], step[at.SWITCH] = next_turn(job, lane, step[at.NOW], times[index])


@compiled
def _plan(job: Any, lane: int) -> bool:
    """Choose the lane's next step, which is empty once it has finished or failed."""
    step = _control(job, lane)
    while True:
        left = step[at.STOP] - step[at.NOW]
        going = step[at.NOW] < step[at.END] and not step[at.FAULT]
        size = left if left < 1.1 * step[at.TRIAL] else min(step[at.TRIAL], left / 2)
        # The last stage stays a little short of a stop, on this side of any switch.
        step[at.STEP], step[at.LAST] = size * going, step[at.NOW] + size * (1 - 1e-7)
        set_drives(job, lane, step)
        if not (going and hides_a_pulse(job, lane, step)):
            break
        step[at.TRIAL] = size / 2
    drives, constants = reals_at(job[at.DRIVES]), reals_at(job[at.CONSTANTS])
    for channel in range(job[at.CHANNELS] * going):
        for stage in range(at.STAGES):
            signal = stage * job[at.SIGNALS] + ints_at(job[at.SIGNAL_OF])[channel]
            if (
                not 0
                <= constants[channel * at.LANES + lane] * drives[signal * at.LANES + lane]
                < INF
            ):
                step[at.FAULT], step[at.SWITCH] = at.NEGATIVE, channel
    return going and not step[at.FAULT]


@compiled
def _judge(job: Any, lane: int, errors: Any, log: Any) -> bool:
    """Accept or refuse the lane's step, and log it."""
    step, error = _control(job, lane), 0.0
    for i in range(job[at.ACTIVE]):
        error += abs(errors[i * at.LANES + lane])
    size, arrives = step[at.STEP], step[at.STEP] == step[at.STOP] - step[at.NOW]
    taken = size > 0 and error <= step[at.TOLERANCE] and not step[at.FAULT]
    if size > 0:
        change = 0.85 * (step[at.TOLERANCE] / error) ** 0.25 if error == error else 0.1
        wanted = size * min(6.0, max(0.1, change))
        step[at.TRIAL] = max(wanted, step[at.TRIAL]) if taken and change > 1 else wanted
        if step[at.NOW] + step[at.TRIAL] == step[at.NOW]:
            step[at.FAULT] = at.STUCK
    log[at.NOW], log[at.STEP], log[at.LAST] = step[at.NOW], size * taken, step[at.LAST]
    log[at.SIZE] = job[at.ACTIVE]
    log[at.SWITCH] = step[at.SWITCH] if taken and arrives else -1
    due = taken and arrives and step[at.SWITCH] < 0
    log[at.OUTPUT] = ints_at(job[at.STOP_OUTPUTS])[int(step[at.NEXT])] if due else -1
    return taken


@compiled
def _outgrown(job: Any) -> bool:
    active, near = job[at.ACTIVE], False
    new = reals_at(job[at.STAGE_VALUES] + (at.STAGES - 1) * job[at.STATES] * _QUAD)
    for place in range(max(0, active - job[at.BELOW]) * at.LANES, active * at.LANES):
        near |= abs(new[place]) > _control(job, place % at.LANES)[at.NEGLIGIBLE]
    return near and active < job[at.STATES]


@compiled
def _take(job: Any, lane: int) -> None:
    step, vector = _control(job, lane), reals_at(job[at.VECTOR])
    new = reals_at(job[at.STAGE_VALUES] + (at.STAGES - 1) * job[at.STATES] * _QUAD)
    for i in range(job[at.ACTIVE]):
        vector[i * at.LANES + lane] = new[i * at.LANES + lane]
    # Roughly what left through each species' bound: enough to tell which bound to raise.
    moves, rates, losses = (
        ints_at(job[at.MOVE_TABLE]),
        reals_at(job[at.RATES]),
        reals_at(job[at.LOSSES]),
    )
    for move in range(job[at.MOVES] - job[at.EXITS], job[at.MOVES]):
        rate = rates[moves[3 * move + 2] * at.LANES + lane] * reals_at(job[at.WEIGHTS])[move]
        flow = rate / at.GAMMA * vector[moves[3 * move] * at.LANES + lane]
        losses[lane * job[at.SPECIES] - 1 - moves[3 * move + 1]] += abs(flow)
    if step[at.STEP] == step[at.STOP] - step[at.NOW]:
        step[at.NOW] = step[at.STOP]
        _arrive(job, lane)
    else:
        step[at.NOW] += step[at.STEP]


@compiled
def _forward(job: Any) -> int:
    states, vector, slopes = job[at.STATES], quads_at(job[at.VECTOR]), quads_at(job[at.SLOPES])
    for lane in range(at.LANES):
        _arrive(job, lane)
    for attempt in range(_MOST_TRIES + 1):
        going = False
        for lane in range(at.LANES):
            step = _control(job, lane)
            if attempt == _MOST_TRIES and step[at.NOW] < step[at.END]:
                step[at.FAULT] = at.STUCK
            going |= _plan(job, lane)
        if not going:
            break
        if job[at.CAPACITY]:
            if job[at.STEPS] == job[at.CAPACITY]:
                return 1
            kept = _vector(job, at.TAPE, job[at.STEPS])
            for i in range(job[at.ACTIVE]):
                kept[i] = vector[i]
        _stages(job, vector)
        if _outgrown(job):
            job[at.ACTIVE] = min(states, job[at.ACTIVE] * 3 // 2 + job[at.BELOW])
            continue
        for i in range(job[at.ACTIVE]):
            error = splat(0.0)
            for stage in range(at.STAGES):
                error = error + slopes[stage * states + i] * at.ERROR[stage]
            slopes[i] = error
        moved = False
        for lane in range(at.LANES):
            log = reals_at(job[at.LOG] + 8 * (job[at.STEPS] * at.LANES + lane) * at.LOGGED)
            if _judge(job, lane, reals_at(job[at.SLOPES]), log):
                _take(job, lane)
                moved = True
        job[at.STEPS] += moved and job[at.CAPACITY] > 0
    return 0


@compiled
def _backward(job: Any) -> int:
    """`RESULTS` holds the outputs' gradients, and `VECTOR` ends as that of the start."""
    states, signals, vector = job[at.STATES], job[at.SIGNALS], quads_at(job[at.VECTOR])
    moves, weights = ints_at(job[at.MOVE_TABLE]), reals_at(job[at.WEIGHTS])
    constants, drives = quads_at(job[at.CONSTANTS]), quads_at(job[at.DRIVES])
    for_rates, for_constants = quads_at(job[at.RATES]), quads_at(job[at.FOR_CONSTANTS])
    slopes, pull = quads_at(job[at.SLOPES]), _vector(job, at.SLOPES, at.STAGES)
    for index in range(job[at.STEPS] - 1, -1, -1):
        for lane in range(at.LANES):
            log = reals_at(job[at.LOG] + 8 * (index * at.LANES + lane) * at.LOGGED)
            set_drives(job, lane, log)
            job[at.ACTIVE] = int(log[at.SIZE])
            if log[at.OUTPUT] >= 0:
                first = (lane * job[at.OUTPUTS] + int(log[at.OUTPUT])) * states
                for i in range(job[at.ACTIVE]):
                    reals_at(job[at.VECTOR])[i * at.LANES + lane] += reals_at(job[at.RESULTS])[
                        first + i
                    ]
        _stages(job, _vector(job, at.TAPE, index))
        # From here on `slopes` holds the gradient for each later stage's right-hand side.
        for stage in range(at.STAGES - 1, -1, -1):
            own, value = _vector(job, at.SLOPES, stage), _vector(job, at.STAGE_VALUES, stage)
            last = 1.0 * (stage == at.STAGES - 1)
            for i in range(job[at.ACTIVE]):
                total = splat(0.0)
                for later in range(stage + 1, at.STAGES):
                    total = total + slopes[later * states + i] * at.COUPLING[4 * later + stage]
                own[i] = total = total * (1 / at.GAMMA)
                pull[i] = total + vector[i] * last + at.TINY
            solve_transposed(job, _band(job, stage)[0], pull)
            for i in range(job[at.ACTIVE]):
                own[i] = pull[i] - own[i]
                vector[i] = vector[i] * (1 - last) + own[i]
            for channel in range(job[at.CHANNELS]):
                for_rates[channel] = splat(0.0)
            for move in range(job[at.MOVES]):
                source, target, channel = moves[3 * move], moves[3 * move + 1], moves[3 * move + 2]
                if source < job[at.ACTIVE]:
                    gain = (pull[target] if 0 <= target < job[at.ACTIVE] else splat(0.0)) - pull[
                        source
                    ]
                    for_rates[channel] = for_rates[channel] + gain * weights[move] * value[source]
            for_drives = quads_at(
                job[at.FOR_SIGNALS] + (index * at.STAGES + stage) * signals * _QUAD
            )
            for channel in range(job[at.CHANNELS]):
                signal, found = ints_at(job[at.SIGNAL_OF])[channel], for_rates[channel] * at.GAMMA
                for_constants[channel] = (
                    for_constants[channel] + found * drives[stage * signals + signal]
                )
                for_drives[signal] = for_drives[signal] + found * constants[channel]
    return 0
