"""Networks of 20 to 4,000 reactions beside the peers, one thread each, and egfr_net's first result.

python experiments/benchmarks/large_networks.py [first_result | networks' names]
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from cohorts import check_agreement
from peers import PEERS
from timing import events_of, fastest, header, machine, row

import torchssa as ts

MODELS = Path(os.environ.get("TORCHSSA_DATA", "../shared/data")) / "models"
#: GillesPy2 and libRoadRunner take minutes to compile a larger network, and are by then far behind.
_MOST_COMPILED, _EVENTS = 400, 1.2e7


def published(name):
    return ts.load_model(MODELS / f"{name}.xml", combinatorial=True)


def ring(size):
    """Each count is read by two reactions, and is small: the best case for a dependency graph."""
    count = size // 2
    reactions = [f"S{j} <-> S{(j + 1) % count} : 1, 0.5" for j in range(count)]
    return ts.Model(reactions=reactions, species={f"S{j}": 3 for j in range(count)})


def binding(size):
    """Random pairs bind, with rates and counts spread over three orders of magnitude."""
    rng, free = np.random.default_rng(size), max(4, size // 10)
    pairs = (free * rng.random((size // 2, 2)) ** 2).astype(int)
    rates = 10 ** rng.uniform([-5, -1], [-2, 1], (len(pairs), 2))
    reactions = [
        f"A{a} + B{b} <-> C{j} : {on}, {off}"
        for j, ((a, b), (on, off)) in enumerate(zip(pairs, rates, strict=True))
    ]
    names = {f"{side}{j}" for side, own in zip("AB", pairs.T, strict=True) for j in own}
    return ts.Model(
        reactions=reactions, species={n: int(10 ** rng.uniform(0.5, 3.5)) for n in sorted(names)}
    )


def genes(size):
    """Hill laws, which are weighed again after every change of their regulators."""
    rng, count, reactions = np.random.default_rng(size), size // 4, []
    for j, (up, down) in enumerate(rng.integers(count, size=(count, 2))):
        reactions += [
            f"-> M{j} := (0.5 + 4 * P{up} / (40 + P{up})) / (1 + (P{down} / 60)**2)",
            f"M{j} -> M{j} + P{j} : 5",
            f"M{j} -> : 1",
            f"P{j} -> : 0.2",
        ]
    return ts.Model(reactions=reactions, species={f"P{j}": 40 for j in range(count)})


#: Name -> a function that gives the model, and its end time.
NETWORKS = {
    name: (functools.partial(published, name), end)
    for name, end in [("multisite2", 10), ("proctor2010_uchl1", 3600), ("egfr_net", 1)]
} | {
    f"{family.__name__}_{size}": (functools.partial(family, size), span / size)
    for family, span in [(ring, 4e4), (binding, 1e4), (genes, 2e4)]
    for size in (20, 60, 100, 200, 1_000, 4_000)
}


def measure(name):
    model, times = NETWORKS[name][0](), np.linspace(0, NETWORKS[name][1], 11)
    cells = int(_EVENTS / ts.simulate(model, times, 8, seed=1).events.double().mean()) + 8
    cohort = ts.simulate(model, times[-1:], max(cells, 300), seed=1, record=model.species)
    each = cohort.events.double().mean().item()
    skipped = ["rebop", *["GillesPy2", "libRoadRunner"] * (len(model.reactions) > _MOST_COMPILED)]
    runs = {peer: make(model, times) for peer, make in PEERS.items() if peer not in skipped}
    for peer, run in runs.items():
        began = time.perf_counter()
        run(1)
        runs[peer] = functools.partial(run, max(1, int(0.4 / (time.perf_counter() - began))))
    # A peer that needs over a second for one cell is far from the fastest, and is timed once.
    first = dict(zip(runs, fastest(*runs.values(), repeats=1), strict=True))
    quick = [peer for peer in runs if first[peer][0] < 1]
    (seconds, events), *again = fastest(
        events_of(model, times, cells, threads=1, record=model.species),
        *(runs[peer] for peer in quick),
        repeats=2,
    )
    rates = {}
    for peer, (taken, last) in (first | dict(zip(quick, again, strict=True))).items():
        check_agreement(peer, last, cohort)
        rates[peer] = len(last) * each / min(taken, first[peer][0]) / 1e6
    speeds = (f"{rates[peer]:.2f}" if peer in rates else "" for peer in PEERS if peer != "rebop")
    ours = events / seconds / 1e6
    ratio = f"{ours / max(rates.values()):.1f}"
    row(name, f"{len(model.reactions):,}", cohort.run.method, f"{ours:.1f}", *speeds, ratio)


_FIRST = """
import time, torchssa as ts
began = time.perf_counter()
ts.simulate(ts.load_model({path!r}, combinatorial=True), range(11), cells=1, seed=1)
print(time.perf_counter() - began)
"""


def first_result():
    """One cell to t = 10, in new processes that share a cache."""
    header("egfr_net", "from the file, s", "with Python's and torch's start, s")
    with tempfile.TemporaryDirectory() as cache:
        for label in ("with an empty cache", "in a later process"):
            began = time.perf_counter()
            code = _FIRST.format(path=str(MODELS / "egfr_net.xml"))
            environment = os.environ | {"TORCHSSA_CACHE": cache}
            inner = subprocess.check_output([sys.executable, "-c", code], env=environment)
            row(label, f"{float(inner):.1f}", f"{time.perf_counter() - began:.1f}")


def main():
    torch.set_num_threads(1)
    machine()
    names = sys.argv[1:] or ["first_result", *NETWORKS]
    if "first_result" in names:
        first_result()
    print("\nMillion events a second:\n")
    peers = (peer for peer in PEERS if peer != "rebop")
    header("network", "reactions", "selector", "torchssa", *peers, "x fastest peer")
    for name in names:
        if name != "first_result":
            measure(name)


if __name__ == "__main__":
    main()
