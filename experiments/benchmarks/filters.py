"""The particle filter beside a scalar Numba one and the smfsb package, and both filters' scaling.

python experiments/benchmarks/filters.py [device]
"""

import multiprocessing
import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numba
import numpy as np
import torch
from timing import fastest, header, machine, row

import torchssa as ts

sys.path.append(str(Path(__file__).parents[1]))
import trace_models

DEVICE = sys.argv[1] if sys.argv[1:] else "cpu"


@numba.njit(fastmath=True)
def scalar_filter(times, readings, particles, rng):
    prey, predators = rng.poisson(50, particles) * 1.0, rng.poisson(100, particles) * 1.0
    total, weights = 0.0, np.empty(particles)
    for step in range(len(times)):
        for i in range(particles):
            x, y, t = prey[i], predators[i], times[max(step - 1, 0)]
            while True:
                birth = x
                eaten = birth + 0.005 * x * y
                rate = eaten + 0.6 * y
                if rate == 0 or (t := t + rng.standard_exponential() / rate) > times[step]:
                    break
                pick = rng.random() * rate
                if pick < birth:
                    x += 1
                elif pick < eaten:
                    x, y = x - 1, y + 1
                else:
                    y -= 1
            prey[i], predators[i] = x, y
            weights[i] = np.exp(
                -((x - readings[step, 0]) ** 2 + (y - readings[step, 1]) ** 2) / 200
            )
        edges = weights.cumsum()
        total += np.log(edges[-1] / particles / (200 * np.pi))
        parents = np.searchsorted(
            edges, (np.arange(particles) + rng.random()) * edges[-1] / particles
        )
        prey, predators = prey[parents], predators[parents]
    return total


def package_filter(times, readings, particles, rng):
    import smfsb

    def density(x, t, y, _):
        return -((x - y) ** 2).sum() / 200 - np.log(200 * np.pi)

    step = smfsb.models.lv().step_gillespie()
    estimate = smfsb.pf_marginal_ll(
        particles,
        lambda rng, t0, _: rng.poisson([50, 100]),
        0,
        lambda rng, x, t0, span, _: step(rng, x, t0, span),
        density,
        np.column_stack([times, readings]),
    )
    return estimate(rng, None)


def scaling(method, cells):
    """In a process of its own, so that the peak memory is this pass's."""
    model, real = trace_models.egfp()
    cohort = ts.simulate(model, real.times.unique()[:: 1 if method == "lna" else 10], cells, seed=1)
    data, own = ts.read_traces(cohort.observe(seed=2)), dict(cohort.extrinsic)
    options = {"initial": {"m": own.pop("m")}, "method": method, "particles": 20, "device": DEVICE}
    ((seconds, _),) = fastest(
        lambda: ts.log_likelihood(model, data, own | {"sigma": 0.1}, **options), repeats=2
    )
    return f"{seconds:.2f}", f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f}"


def main():
    warnings.simplefilter("ignore")
    machine()
    if DEVICE != "cpu":
        print(torch.cuda.get_device_name(), "\n")
    model, data = trace_models.lotka_volterra()
    series = data.times.numpy(), np.column_stack([data["prey"], data["predator"]])
    rng = np.random.default_rng(0)
    header("LVnoise10", "particles", "its ms", "torchssa, ms", "ratio", "their log likelihoods")
    peers = [
        ("scalar Numba", scalar_filter, n)
        for n in (200, 2_000, 20_000 if DEVICE == "cpu" else 200_000)
    ]
    for name, peer, particles in peers + [("smfsb", package_filter, 200)] * (DEVICE == "cpu"):
        runs = (
            lambda peer=peer, n=particles: peer(*series, n, rng),
            lambda n=particles: ts.log_likelihood(model, data, particles=n, seed=1, device=DEVICE),
        )
        (theirs, one), (ours, two) = fastest(
            *runs, repeats=1 if name == "smfsb" else 5 if particles < 1e4 else 2
        )
        row(
            name,
            f"{particles:,}",
            f"{1e3 * theirs:.0f}",
            f"{1e3 * ours:.0f}",
            f"{theirs / ours:.1f}",
            f"{one:.1f}, {two:.1f}",
        )

    print()
    header("eGFP cells", "method", "s", "peak memory, MB")
    for method in ("lna", "particle") if DEVICE == "cpu" else ():
        for cells in (1_079, 10_790):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                row(f"{cells:,}", method, *pool.submit(scaling, method, cells).result())


if __name__ == "__main__":
    main()
