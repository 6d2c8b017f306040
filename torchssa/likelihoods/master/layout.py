"""The table of integers that describes a solve to the kernel, and the solver's constants.

Four problems on one state space advance side by side as lanes, each with its own time steps.
"""

import numpy as np

LANES, STAGES = 4, 5

# Sizes. A channel's rate is its constant times its signal, and signal 0 is always 1.
(
    BACKWARD, STATES, BELOW, ABOVE, MOVES, EXITS, CHANNELS, SIGNALS, SWITCHES, OUTPUTS, ROWS,
    SPECIES, CAPACITY, STEPS,
    # Only this many of the first states are worked on, until probability comes near their end.
    ACTIVE,
    # Addresses of what all lanes share. A move is (source, target, channel), with a target of
    # -1 - species for one that leaves the projection; those come last.
    MOVE_TABLE, WEIGHTS, SIGNAL_OF, STOP_TIMES, STOP_OUTPUTS, HOOK, HOOK_REALS, HOOK_INTS,
    # Of each lane's own: [channels, lanes], [lanes, rows], [states, lanes] and [lanes, ...].
    CONSTANTS, VALUES, VECTOR, CONTROL, RESULTS, LOSSES,
    # Of the record [steps, ...] that the way back reads, and of what that writes.
    TAPE, LOG, FOR_CONSTANTS, FOR_SIGNALS,
    # Of working memory.
    BANDS, SLOPES, STAGE_VALUES, RATES, DRIVES, SPARE,
    FIELDS,
) = range(40)  # fmt: skip

# A lane's control record. Its first six fields are also the log of a step.
(
    NOW, STEP, LAST, SWITCH, OUTPUT, SIZE, TOLERANCE, NEGLIGIBLE, END, TRIAL, STOP, NEXT, FAULT,
    CONTROLS,
) = range(14)  # fmt: skip
LOGGED = 6
NEGATIVE, STUCK = 1, 2

# A lane's values: two times, then lower and upper bounds of the signals and the switches, then
# the parameters. At a single time, the values take the lower bounds' rows.
FROM, TO, BOUNDS = range(3)
AT_POINT, ON_WINDOW = range(2)

# The L-stable SDIRK method of order 4 of Hairer and Wanner, whose last stage is the new value.
GAMMA = 1 / 4
NODES = np.array([1 / 4, 3 / 4, 11 / 20, 1 / 2, 1])
COUPLING = np.array([
    0.0, 0.0, 0.0, 0.0,
    1 / 2, 0.0, 0.0, 0.0,
    17 / 50, -1 / 25, 0.0, 0.0,
    371 / 1360, -137 / 2720, 15 / 544, 0.0,
    25 / 24, -49 / 48, 125 / 16, -85 / 12,
])  # fmt: skip
ERROR = np.array([-3 / 16, -27 / 32, 25 / 32, 0, 1 / 4])

#: Added to every probability at every stage, so that none becomes a slow subnormal number.
TINY = 1e-280
