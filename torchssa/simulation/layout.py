"""Where the event loop keeps things. Importing this does not load Numba.

A cell's whole state is one column of float64 rows: row `r` of lane `i` among `n` lanes is
`work[r * n + i]`. Constant offsets into one flat array are what let LLVM prove that rows do not
overlap, and so vectorise; on CUDA they become registers.
"""

#: CPU lanes of the generated selector: one bit each in a 64-bit mask.
LANES = 64
#: Those of the table selector. One cell's step is a long chain of loads, and lanes overlap them.
TABLE_LANES = 8

# Rows of `work`. The model's variables follow from `VARIABLES`, then its constants, and last
# the scratch rows that a step writes before it reads them.
NOW = 0  # the time of the last thing that happened
LATER = 1  # the time of the next candidate reaction
END = 2  # the window's end: a breakpoint, or where the bounds for thinning expire
OUTPUT = 3  # the next output time
RECORDED = 4  # the outputs recorded so far
STATUS = 5  # what the last step found
COUNT = 6  # the reactions fired
WAIT = 7  # this step's draw for its waiting time
PICK = 8  # and for its reaction; after `advance`, a place in the total, or infinite if none fires
STREAM = 9  # two rows: the bits of the random state
UNDO = 11  # two rows: the random state before this step's draws
TOTAL = 13  # the sum of the propensities, or of their upper bounds
CHOSEN = 14  # the last reaction, where a selector needs it
WIDTH = 15  # the length to try for a thinning window; infinite without thinning
GAP = 16  # the summed width of the propensities' bounds on this window
DOUBT = 17  # 1 if the candidate lies above its lower bound or, while EXACT, its propensity
EXACT = 18  # 1 while the signals' values at LATER stand ready to judge a candidate
VISITS = 19  # the windows opened, to catch a model that stalls
ACTION = 20  # CUDA: what is due when the kernel resumes
HOME = 20  # CPU: which of the table selector's trees is this lane's
LOGGED = 21  # when paths are traced: the row of the log to write next
VARIABLES = 22  # the first is `dynamics.FAULT`

# Values of STATUS.
MOVED = 0.0
BLOCKED = 1.0  # an output time or the window's end comes first
DOUBTFUL = 2.0  # the candidate fell between a propensity's bounds
UNSETTLED = 3.0  # an event or a waiting removal is due
UNSOUND = 4.0  # a propensity is negative or not finite, or its bounds are too loose
OVERDRAWN = 5.0  # the last reaction took a count below zero

# What `attend` asks of a launcher.
NOTHING, SETTLE, PROBE, DONE, FAIL, BEGIN, SWEEP = range(7)

# The header of `ints`. From `COLUMNS` on, each variable has its output column, or -1.
# If `LENIENT`, a cell that fails is given -1 events, and the rest go on.
SEED, FIRST_CELL, CELLS, LENIENT, MAX_EVENTS = range(5)
CELL_STRIDE, TIME_STRIDE, COLUMN_STRIDE, AS_FLOATS = range(5, 9)
ROWS, RECORDABLE, CURVES, TABLES, HOOK, COLUMNS = range(9, 15)

# The state of a CPU block between calls. From `CELL_OF` on, each lane has its cell.
ISSUED, ACTIVE, FOCUS, SWEEPS, FAILED, CELL_OF = range(6)

# What a CUDA launch reports: the cells left unfinished, the first that failed, and the outputs
# that the unfinished have recorded.
UNFINISHED, FIRST_FAILED, OUTPUTS_SO_FAR = range(3)

#: The length of one piece of a curve in `reals`: its knot and four coefficients.
PIECE = 5

# The table selector's header, at `ints[TABLES]`.
REACTIONS, DEPTH, LAST_NODE = range(3)
FLOORS, CEILINGS = range(3, 5)  # rows, counted from a count's own
SEARCH_ROW, TREE_ROW, TREE_SIZE = range(5, 8)
WEIGHTS, GAPS = range(8, 10)  # places, counted from a tree's start
LEAVES, CHANGES, CHORES, READERS, NODES, TABLE_HEADER = range(10, 16)  # places in `ints`
#: The slots of a node of its tree, and the changes of counts that it applies without a branch.
FAN, BUNDLE = 8, 4
#: Values of CHOSEN that have the table selector recompute every law, those that settling
#: affects, or none.
EVERYTHING, SETTLED, CAUGHT_UP = -3.0, -2.0, -1.0
