"""How a pass of the linear-noise filter is described to its kernel."""

import numpy as np

LANES, MOST_STEPS = 32, 5_000

# The table of integers. A lane is a cell of a chain; `VALUES` is [names, lanes of all chains].
(
    FIRST, LAST, ALL, CELLS, STEPS, COLUMNS, NAMES,
    VALUES, TIMES, READINGS, OUT, WORK, HOOK, HOOK_REALS, HOOK_INTS,
    FIELDS,
) = range(16)  # fmt: skip

# Rows of the work. The readings follow, then the names, then the filter's own variables.
TARGET, KEEP, TAKE, AHEAD, CLOCK, END, TOTAL, READING = range(8)

# Actions. The update for each column follows.
BEGIN, AIM, PLAN, STAGE, ARRIVE, UPDATE = range(6)

#: Williamson's third-order method, which needs one spare number for each variable.
STAGES = np.array([[0, 1 / 3, 0], [-5 / 9, 15 / 16, 1 / 3], [-153 / 128, 8 / 15, 3 / 4]])
