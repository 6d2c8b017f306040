"""Fitting the Hog1 study: time to a converged posterior, the paper's run, and how the cost scales.

python experiments/benchmarks/fitting.py [DEVICE] [ITERATIONS of batmh]
"""

import resource
import sys
import time
import warnings

import numpy as np
import torch
from timing import header, machine, row

import torchssa as ts

MODEL, DEVICE = ts.load_model("hog1"), (sys.argv[1:] or ["cpu"])[0]
ITERATIONS = int((sys.argv[2:] or [150_000])[0])
RATES = ["c3", "c6", "c8", "c11", "c12"]
DISTANT = dict.fromkeys(RATES, 0.01) | {"RSC": 1000, "PTP2": 500}


def study(cells=50, model=MODEL):
    return ts.simulate_paths(model, 2000, cells, seed=1).hide("HOG1P_RSC", "HOG1P_PTP2")


def timed_fit(paths, model=MODEL, **options):
    began = time.perf_counter()
    posterior = ts.fit(model, paths, [*RATES, "RSC", "PTP2"], seed=1, device=DEVICE, **options)
    return time.perf_counter() - began, posterior.summary()


def report(label, paths, **options):
    seconds, summary = timed_fit(paths, **options)
    row(label, f"{seconds:.1f}", f"{summary['r_hat'].max():.3f}", f"{summary['ess'].min():,.0f}")
    return seconds


def event_by_event(iterations=20):
    """Seconds for one chain's iteration, when its cell block and its rate block each pass over all
    events. It is vectorised in NumPy, and leaves out the population block."""
    paths, rng = ts.simulate_paths(MODEL, 2000, 50, seed=1), np.random.default_rng(0)
    cell, x = paths.cell.numpy(), {name: paths[name].double().numpy() for name in paths.species}
    end = np.append(paths.times[1:], 0)
    end[paths.offsets[1:] - 1] = 2000
    dwell, jumps = end - paths.times.numpy(), np.diff(np.stack(list(x.values())), append=-9)
    changes = np.array([[r.change.get(name, 0) for name in x] for r in MODEL.reactions])
    explains = (jumps == changes[..., None]).all(1)
    fired = explains.any(0)

    def log_likelihood(rates, extra):
        state = x | {
            n: x[n] + own[cell] for n, own in zip(("HOG1P_RSC", "HOG1P_PTP2"), extra, strict=True)
        }
        laws = np.stack([np.prod([state[n] for n in r.reactants], 0) for r in MODEL.reactions])
        laws *= rates[:, None]
        logs = np.log(np.where(fired, (laws * explains).sum(0), 1))
        return np.bincount(cell, logs - laws.sum(0) * dwell)

    rates = np.array([MODEL.parameters[r.constant.value] for r in MODEL.reactions])
    free = np.array([r.constant.value in RATES for r in MODEL.reactions])
    extra = np.zeros((2, 50))
    fit, began = log_likelihood(rates, extra), time.perf_counter()
    for _ in range(iterations):
        new = extra + rng.integers(-5, 6, extra.shape)
        trial = np.where((new >= 0).all(0), log_likelihood(rates, new.clip(0)), -np.inf)
        accepted = np.log(rng.random(50)) < trial - fit
        extra, fit = np.where(accepted, new, extra), np.where(accepted, trial, fit)
        new = rates * np.exp(0.03 * rng.normal(size=len(rates)) * free)
        trial = log_likelihood(new, extra)
        if np.log(rng.random()) < (trial - fit).sum():
            rates, fit = new, trial
    return (time.perf_counter() - began) / iterations


def iteration(label, paths, model=MODEL):
    short, long = (timed_fit(paths, model, warmup=50, draws=draws)[0] for draws in (50, 450))
    row(label, f"{len(paths.times) / paths.cells:,.0f}", f"{(long - short) / 400 * 1e3:.1f}")


def main():
    warnings.simplefilter("ignore")
    if DEVICE != "cpu":
        print(torch.cuda.get_device_name(DEVICE))
    machine()
    header("fit", "seconds", "largest R-hat", "least ESS")
    report("default, the first call in a process", study())
    report("default, from the paper's distant start", study(), start=DISTANT)
    report("default, 5,000 cells", study(5_000))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    length = {"warmup": ITERATIONS * 2 // 5, "draws": ITERATIONS * 3 // 5}
    label = f"batmh: {ITERATIONS:,} iterations, 64 chains"
    paper = report(label, study(), start=DISTANT, sampler="batmh", chains=64, **length)
    naive, ours = event_by_event(), paper / ITERATIONS
    print(f"\nPeak memory with 5,000 cells: {peak:.1f} GB")
    print(f"Event by event: {naive * 1e3:.1f} ms for one chain; batmh {ours * 1e3:.2f} ms for 64.")
    print(f"That is {64 * naive / ours:,.0f} times faster for each chain.\n")
    header("16 chains", "jumps a cell", "ms an iteration")
    iteration("50 cells", study())
    faster = MODEL.replace(parameters={"c3": 10, "c8": 150})
    iteration("50 cells, faster transcription", study(model=faster), faster)
    iteration("500 cells", study(500))
    iteration("5,000 cells", study(5_000))


if __name__ == "__main__":
    main()
