"""Do 90% intervals cover the truth at that rate, and are its ranks among the draws flat?

python experiments/calibration.py [cohorts]
"""

import multiprocessing
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib import pyplot
from scipy import stats

import torchssa as ts

# Cells differ in a hidden total, which their short paths leave uncertain, and in a rate.
BOTH = ts.Model(
    name="both",
    reactions=["A <-> B : k_off, k_on", "A -> A + P : k_make", "P -> : k_decay"],
    parameters={"k_off": 1, "k_on": 0.5, "k_decay": 0.3},
    variability=[
        {"names": ["B", "k_make"], "median": [15, 0.8], "log_cov": [[0.3, 0.1], [0.1, 0.2]]}
    ],
)
#: name -> the model, the end time, the hidden species and the unknown rates
STUDIES = {
    "hog1": (
        ts.load_model("hog1"),
        2000,
        ["HOG1P_RSC", "HOG1P_PTP2"],
        ["c3", "c6", "c8", "c11", "c12"],
    ),
    "both": (BOTH, 4, ["B"], ["k_off", "k_decay"]),
}


def truth_of(model, rates):
    (population,) = model.variability
    (a, b), mean, covariance = population.names, np.log(population.median), population.log_cov
    return {name: model.parameters[name] for name in rates} | {
        f"mu[{a}]": mean[0],
        f"mu[{b}]": mean[1],
        f"Sigma[{a},{a}]": covariance[0, 0],
        f"Sigma[{a},{b}]": covariance[0, 1],
        f"Sigma[{b},{b}]": covariance[1, 1],
    }


def ranks_of(study, seed, **options):
    """The share of each unknown's draws that lie below the truth, for one cohort of 50 cells."""
    model, end, hidden, rates = STUDIES[study]
    paths = ts.simulate_paths(model, end, 50, seed=seed, threads=1).hide(hidden)
    with warnings.catch_warnings(action="ignore" if options else "default"):
        posterior = ts.fit(
            model, paths, [*rates, *model.variability[0].names], seed=seed, **options
        )
    return {
        n: (posterior[n] < value).double().mean().item()
        for n, value in truth_of(model, rates).items()
    }


def exact_coverage(cohorts):
    """Coverage of c12's exact Gamma posterior at the true totals, which needs no sampler."""
    model, end, _, _ = STUDIES["hog1"]
    inside = []
    for seed in range(cohorts):
        paths = ts.simulate_paths(model, end, 50, seed=seed, threads=1)
        ends = paths.times.roll(-1).index_fill(0, paths.offsets[1:] - 1, end)
        exposure = paths["HOG1P_PTP2"].double() @ (ends - paths.times)
        fired = (paths["HOG1"].diff() == 1) & (paths.cell.diff() == 0)
        inside.append(0.05 < stats.gamma.cdf(0.03 * exposure, fired.sum()) < 0.95)
    return np.array(inside)


def main(cohorts=100):
    figure, grid = pyplot.subplots(
        len(STUDIES), 10, figsize=(17, 4.4), sharey=True, layout="constrained"
    )
    context = multiprocessing.get_context("spawn")
    for study, panels in zip(STUDIES, grid, strict=True):
        with ProcessPoolExecutor(
            mp_context=context, initializer=torch.set_num_threads, initargs=[1]
        ) as pool:
            ranks = pd.DataFrame(pool.map(ranks_of, repeat(study), range(cohorts)))
        table = {
            "coverage": ((ranks > 0.05) & (ranks < 0.95)).mean(),
            "flatness p": ranks.apply(lambda column: stats.kstest(column, "uniform").pvalue),
        }
        print(f"{study}, {cohorts} cohorts\n{pd.DataFrame(table).round(3)}\n", flush=True)
        for axes, name in zip(panels, ranks, strict=False):
            axes.axhspan(*stats.binom.interval(0.95, cohorts, 0.1), color="0.88")
            axes.hist(ranks[name], np.linspace(0, 1, 11), color="#1f6fb2")
            axes.set_title(name, size=9)
            axes.set_xticks([0, 1])
        for axes in panels[len(ranks.columns) :]:
            axes.set_axis_off()
        panels[0].set_ylabel(f"{study}: cohorts")
    exact = exact_coverage(20 * cohorts)
    print(f"c12, exactly: {exact[:cohorts].mean():.3f} here, {exact.mean():.3f} over {len(exact)}")
    figure.supxlabel(
        "share of draws below the truth; a flat histogram keeps 95% of its bars in the grey band"
    )
    figure.savefig(Path(__file__).parents[1] / "docs/figures/calibration.png", dpi=80)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
