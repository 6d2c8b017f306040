"""The snapshot likelihood beside SciPy's VODE, its gradient, and a fit of 10,000 varying cells."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from scipy import sparse
from scipy.integrate import ode
from timing import fastest, header, machine, row

import torchssa as ts

sys.path.append(str(Path(__file__).parents[1]))
from hog1_smfish_model import counts_of, model_of, published

TOP, ACCURACY = 300, 0.1


def generator(pairs):
    """From (from, to, molecules gained, rate), with the promoter's state running fastest."""
    counts, matrix = np.arange(TOP + 1), sparse.lil_array((4 * TOP + 4,) * 2)
    for source, target, gained, rate in pairs:
        kept = (counts + gained >= 0) & (counts + gained <= TOP)
        before, flow = 4 * counts[kept] + source, np.broadcast_to(rate, counts.shape)[kept]
        matrix[before + 4 * gained + target - source, before] = flow
    return (matrix - sparse.diags_array(matrix.sum(0))).tocsr()


def banded(matrix):
    packed = np.zeros((9, matrix.shape[0]))
    entries = matrix.tocoo()
    packed[4 + entries.row - entries.col, entries.col] = entries.data
    return packed


def vode(values, tables, rtol, atol):
    """Its matrices are made beforehand, and it starts afresh when the input does."""
    steps = [(0, 1, "k12"), (1, 2, "k23"), (2, 1, "k32"), (2, 3, "k34"), (3, 2, "k43")]
    pairs = [(a, b, 0, values[name]) for a, b, name in steps]
    pairs += [(s, s, 1, values[f"kr{s + 1}"]) for s in range(4)]
    pairs += [(s, s, -1, values["gamma"] * np.arange(TOP + 1)) for s in range(4)]
    steady, driven = generator(pairs), generator([(1, 0, 0, 1.0)])
    steady_band, driven_band = banded(steady), banded(driven)

    def rate(t, fading):
        since = max(0.0, t - values["t_offset"])
        pulse = -np.expm1(-6.094509227679889e-3 * since) * np.exp(-fading * since)
        hog1 = (pulse / (1 + 46.51137270724188 * pulse)) ** 5.890086837674720 / 1.0727183838607e-10
        return max(0.0, values["k21a"] - values["k21b"] * hog1)

    def slope(t, p, fading):
        found, flow = steady @ p, rate(t, fading) * p[1::4]
        found[0::4] += flow
        found[1::4] -= flow
        return found

    def run():
        total = 0.0
        for salt, histograms in tables.items():
            fading = 1.679176848801883e-3 / (salt + 4.096887973322170e-2)
            solver = ode(slope, lambda t, _, fading: steady_band + rate(t, fading) * driven_band)
            solver.set_integrator(
                "vode", method="bdf", lband=4, uband=4, rtol=rtol, atol=atol, nsteps=10**6
            )
            solver.set_f_params(fading).set_jac_params(fading).set_initial_value(
                np.eye(1, 4 * TOP + 4)[0]
            )
            for t, histogram in histograms.items():
                chances = solver.integrate(t).reshape(-1, 4).sum(1)
                total += histogram @ np.log(np.maximum(chances, 1e-300))
        return total

    return run


def likelihood():
    rng, best, data = np.random.default_rng(0), published("STL1"), counts_of("STL1")[0]
    model, tables = model_of("STL1", best), {}
    for (salt, t), cells in data.to_pandas().groupby(["nacl_M", "time"]):
        tables.setdefault(salt, {})[t] = np.bincount(cells["STL1"].astype(int), minlength=TOP + 1)
    sets = [
        {n: v * np.exp(0.05 * rng.standard_normal()) for n, v in best.items()} for _ in range(12)
    ]
    truth = np.array([vode(values, tables, 1e-9, 1e-16)() for values in sets])

    # The peer gets the quickest of its settings that is accurate enough for all twelve.
    trials = {}
    for rtol in (1e-3, 3e-4, 1e-4, 3e-5, 1e-5):
        for atol in (1e-7, 1e-8, 1e-9):
            runs = [vode(values, tables, rtol, atol) for values in sets]
            began = time.perf_counter()
            if all(abs(run() - exact) < ACCURACY for run, exact in zip(runs, truth, strict=True)):
                trials[time.perf_counter() - began] = rtol, atol, runs
                break
    rtol, atol, runs = trials[min(trials)]

    def gradient(values, tolerance):
        leaves = {n: torch.tensor(v, requires_grad=True) for n, v in values.items()}
        ts.log_likelihood(model, data, leaves, tolerance=tolerance).backward()

    def ours(cells=data, tolerance=1e-6):
        cells = cells.take(slice(None))
        return lambda: [
            ts.log_likelihood(model, cells, v, tolerance=tolerance).item() for v in sets
        ]

    # And so does torchssa.
    loose = next(
        t
        for t in (1e-4, 3e-5, 1e-5, 3e-6, 1e-6)
        if np.abs(ours(tolerance=t)() - truth).max() < ACCURACY
    )
    more = ours(data.take(np.tile(np.arange(len(data)), 20)), 20 * loose)
    timings = fastest(
        lambda: [run() for run in runs],
        ours(tolerance=loose),
        lambda: [gradient(values, loose) for values in sets],
        lambda: np.divide(more(), 20),
        ours(),
        repeats=3,
    )
    names = (
        f"VODE, rtol {rtol:g}, atol {atol:g}",
        f"torchssa, tolerance {loose:g}",
        "the same with the gradient",
        "the same on 20 times the cells",
        "torchssa, default tolerance",
    )
    header("STL1 likelihood", "ms", "largest error", "VODE's time over it")
    for name, (seconds, found) in zip(names, timings, strict=True):
        error = "" if found[0] is None else f"{np.abs(found - truth).max():.3f}"
        row(name, f"{1e3 * seconds / 12:.1f}", error, f"{timings[0][0] / seconds:.1f}")


def telegraph():
    model = ts.load_model("telegraph").replace(
        variability=[{"names": ["k_tx"], "log_cov": [[0.16]]}]
    )
    print()
    header("fit of 10,000 cells", "s", "largest R-hat", "least ESS")
    for seed in range(3):
        cohort = ts.simulate(model, [0.5, 1, 2, 4, 8], 10_000, seed=seed, record="M")
        data = ts.read_snapshots(cohort.observe(snapshots=True))
        began = time.perf_counter()
        found = ts.fit(model, data, ["k_on", "k_off", "k_tx"], seed=seed).summary()
        seconds = time.perf_counter() - began
        row(
            f"seed {seed}",
            f"{seconds:.1f}",
            f"{found['r_hat'].max():.3f}",
            f"{found['ess'].min():.0f}",
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    machine()
    for part in sys.argv[1:] or ["likelihood", "telegraph"]:
        globals()[part]()
