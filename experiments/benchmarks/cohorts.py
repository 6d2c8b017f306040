"""Events per second through `ts.simulate`, beside the peers: one thread each, 101 output times."""

import functools
import statistics
import sys
import time
from importlib.metadata import version

import numpy as np
import torch
from networks import NETWORKS
from peers import PEERS
from timing import events_of, fastest, header, machine, row

import torchssa as ts

#: Events in one timed call, of at least 2,000 cells.
EVENTS, TORCH_EVENTS = 2e7, 1e7


def sized(run):
    """The number of cells that keeps a peer busy for about half a second."""
    run(4)
    began = time.perf_counter()
    run(20)
    return max(100, int(10 / (time.perf_counter() - began)))


def check_agreement(peer, last, cohort):
    """A peer's speed counts only if it simulated the same process."""
    ours = np.stack([cohort[name][:, -1] for name in cohort.model.species], axis=1)
    # The mean of a rare species over a few cells is far from normal, so those are summed.
    rare = ours.mean(0) * len(last) < 20
    ours, last = (np.column_stack([own[:, ~rare], own[:, rare].sum(1)]) for own in (ours, last))
    error = ours.std(0) * np.sqrt(1 / len(last) + 1 / len(ours))
    if (far := np.abs(last.mean(0) - ours.mean(0)) > 5 * error + 1e-3).any():
        means = last.mean(0)[far], ours.mean(0)[far]
        raise SystemExit(f"{peer} disagrees on {cohort.model.name}: {means}")


def measure(model, end):
    times = np.linspace(0, end, 101)
    cohort = ts.simulate(model, times[[0, -1]], 20_000, seed=1)
    events_a_cell = cohort.events.double().mean().item()
    runs = {name: peer(model, times) for name, peer in PEERS.items()}
    tensor_cells = max(2_000, int(TORCH_EVENTS / events_a_cell))
    (tensors,) = fastest(events_of(model, times, tensor_cells, method="torch"), repeats=1)
    ours, *peers = fastest(
        events_of(model, times, max(2_000, int(EVENTS / events_a_cell)), threads=1),
        *(functools.partial(run, sized(run)) for run in runs.values()),
        repeats=3,
    )
    for name, (_, last) in zip(runs, peers, strict=True):
        check_agreement(name, last, cohort)
    rates = [events / seconds for seconds, events in (ours, tensors)]
    rates += [len(last) * events_a_cell / seconds for seconds, last in peers]
    ratio = rates[0] / max(rates[2:])
    speeds = (f"{rate / 1e6:.1f}" for rate in rates)
    row(model.name, len(model.reactions), f"{events_a_cell:,.0f}", *speeds, f"{ratio:.1f}")
    return ratio


def main():
    torch.set_num_threads(1)
    machine()
    print(
        ", ".join(f"{name} {version(name)}" for name in PEERS if " " not in name),
        "\n\nMillion events a second:\n",
    )
    header("network", "reactions", "events a cell", "torchssa", "torch", *PEERS, "x fastest peer")
    ratios = [measure(*NETWORKS[name]) for name in sys.argv[1:] or NETWORKS]
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}, least {min(ratios):.1f}")


if __name__ == "__main__":
    main()
