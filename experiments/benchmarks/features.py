"""Every feature's time and memory, at a small size and at ten times that. Linux only.

python experiments/benchmarks/features.py [WORDS ...]

With WORDS, only the rows whose name holds one of them run. Each row has a process of its own, and
a first run that is not counted, so no figure includes compilation. A command's figures are those of
its whole process, imports included.
"""

import contextlib
import ctypes
import gc
import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

from feature_cases import CASES
from timing import header, machine, row

GROWTH, MOST_RATIO, MOST_SECONDS, MOST_MB = 10, 13, 30, 1_000
#: Below these, a ratio is mostly noise.
LEAST_SECONDS, LEAST_MB = 0.02, 10

_COMMAND = """import atexit, sys, torchssa.cli
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
torchssa.cli.main()"""


def megabytes(field, status=None):
    status = status or Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) / 1e3


def once(action):
    """Seconds, and the most memory added."""
    gc.collect()
    # Memory that was freed but kept would hide what the action needs.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, began = megabytes("VmRSS"), time.perf_counter()
    if callable(action):
        action()
        return time.perf_counter() - began, megabytes("VmHWM") - before
    ended = subprocess.run(
        [sys.executable, "-c", _COMMAND, *action], capture_output=True, text=True
    )
    if ended.returncode:
        raise RuntimeError(ended.stderr)
    return time.perf_counter() - began, megabytes("VmHWM", ended.stderr)


def best(action):
    """Of up to three runs, as far as they fit into a second."""
    runs = [once(action)]
    while len(runs) < 3 and runs[0][0] * (len(runs) + 1) < 1:
        runs.append(once(action))
    return tuple(map(min, zip(*runs, strict=True)))


def measure(name):
    _, small, prepare = CASES[name]
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        once(action := prepare(small))
        return best(action), best(prepare(GROWTH * small))


def remarks(small, large):
    tests = {
        "time grows fast": large[0] > MOST_RATIO * max(small[0], LEAST_SECONDS),
        "memory grows fast": large[1] > MOST_RATIO * max(small[1], LEAST_MB),
        "slow": large[0] > MOST_SECONDS,
        "much memory": large[1] > MOST_MB,
    }
    return ", ".join(f"**{remark}**" for remark, holds in tests.items() if holds)


def main(words):
    names = [name for name in CASES if not words or any(word in name for word in words)]
    if not names:
        sys.exit(f"No row is called that. The rows are: {'; '.join(CASES)}.")
    machine()
    header("feature", "small size", "s", "s at 10x", "ratio", "MB", "MB at 10x", "stands out")
    failed = False
    for name in names:
        unit, size, _ = CASES[name]
        # A forked process starts with torch imported.
        with multiprocessing.get_context("fork").Pool(1) as pool:
            try:
                small, large = pool.apply(measure, [name])
            except Exception as error:
                failed = True
                row(name, f"{size:,} {unit}", *[""] * 5, f"**failed**: {error!r:.200}")
                continue
        seconds = f"{small[0]:.3f}", f"{large[0]:.3f}", f"{large[0] / small[0]:.1f}"
        memory = f"{small[1]:,.0f}", f"{large[1]:,.0f}"
        row(name, f"{size:,} {unit}", *seconds, *memory, remarks(small, large))
    sys.exit(failed)


if __name__ == "__main__":
    main(sys.argv[1:])
