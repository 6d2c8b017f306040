"""Tables 1 and 2 and the figures of Ji and Husmeier 2012, and the coverage of the intervals.

python experiments/ji_husmeier2012.py [sets]
"""

import multiprocessing
import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib import pyplot
from regulator_sets import coverage, drawn_set, errors, p53_scores, study_set

import torchssa as ts

DATA = Path(os.environ.get("TORCHSSA_DATA", "../shared/data"))
FIGURES = Path(__file__).parents[1] / "docs" / "figures"
PROTOCOLS = {"A": {"g1": {"S": 1}}, "B": {"g1": {"S": 1, "D": 1}}}
MEASURES = ["B", "D", "S", "Gene", "TF"]


def quietly():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")


def study(protocol, method, count):
    sets = [study_set(number) for number in range(count)]
    # GPlog refuses a set with a negative reading, so such a set is lifted until its least is 0.1.
    lowest = [float(data.values.min()) for data in sets]
    shifts = [0.1 - low if method == "GPlog" and low <= 0 else 0 for low in lowest]
    sets = [replace(data, values=data.values + up) for data, up in zip(sets, shifts, strict=True)]
    options = {} if method == "default" else {"ess": 0}
    fits = ts.gp.fit(sets, PROTOCOLS[protocol], method=method, **options)
    rows = [
        errors(fit, up) | {"warned": bool(fit.complaint)}
        for fit, up in zip(fits, shifts, strict=True)
    ]
    return pd.DataFrame(rows)


def calibration(count):
    truths = [drawn_set(number) for number in range(count)]
    fits = ts.gp.fit([truth.data for truth in truths])
    rows = [
        coverage(*pair) | {"warned": bool(pair[0].complaint)}
        for pair in zip(fits, truths, strict=True)
    ]
    return pd.DataFrame(rows)


def show_study(tables):
    print("| | " + " | ".join([*MEASURES, "activity covered", "warned"]) + " |")
    for (protocol, method), table in tables.items():
        cells = [f"{table[name].mean():.3f} ({table[name].median():.3f})" for name in MEASURES]
        cells += [f"{table[name].mean():.1%}" for name in ("covered", "warned")]
        print(f"| {protocol}: {method} | " + " | ".join(cells) + " |")
        if method == "default":
            print(
                "| its standard error | " + " | ".join(f"{e:.3f}" for e in table.sem()[:6]) + " |"
            )
    figure, panels = pyplot.subplots(1, 5, figsize=(14, 3.6), layout="constrained")
    for axes, name in zip(panels, MEASURES, strict=True):
        axes.boxplot([tables["B", method][name] for method in ts.gp.METHODS], sym=".")
        axes.set(title=f"error of {name}", yscale="log")
        axes.set_xticklabels(ts.gp.METHODS, rotation=45, ha="right")
    figure.savefig(FIGURES / "regulator_errors.png", dpi=80)


def p53():
    data = ts.gp.read_expression(DATA / "p53/p53_mas5_5genes.csv", where={"dose_gy": 5})
    anchor = {"p21": {"D": 0.8, "S": 1}}
    fits = {method: ts.gp.fit(data, anchor, method=method) for method in ts.gp.METHODS}
    ignoring = ts.gp.fit(data, anchor, variances=False)
    scores = {
        name: p53_scores(fit, DATA) for name, fit in {**fits, "no variances": ignoring}.items()
    }
    print(pd.DataFrame(scores).T.round(4), fits["default"], sep="\n")
    fits["default"].plot().savefig(FIGURES / "p53_activity.png", dpi=80)

    reference = pd.read_csv(DATA / "p53/p53_reference_kinetics.csv", index_col="gene")
    figure, panels = pyplot.subplots(1, 2, figsize=(12, 3.4), layout="constrained")
    for axes, rate in zip(panels, "DS", strict=True):
        rates = {"Barenco 2006": reference[rate]} | {n: f.kinetics[rate] for n, f in fits.items()}
        colours = ["black", *(f"C{index}" for index in range(len(fits)))]
        pd.DataFrame(rates).plot.bar(
            ax=axes, rot=0, ylabel=rate, xlabel="", legend=False, color=colours
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right", frameon=False)
    figure.savefig(FIGURES / "p53_kinetics.png", dpi=80)


def drosophila():
    for factor in ("twi", "mef2"):
        targets, own = (
            ts.gp.read_expression(DATA / f"drosophila/{factor}.csv", where={"role": role})
            for role in ("target", "tf")
        )
        fit = ts.gp.fit(targets)
        activity = fit.activity(own.times.unique())["median"]
        print(
            fit,
            f"correlation with {factor} mRNA: {np.corrcoef(activity, own.values[0])[0, 1]:.2f}",
            sep="\n",
        )


def main(count=200):
    p53()
    drosophila()
    cases = [("A", "default"), *(("B", method) for method in ts.gp.METHODS)]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), quietly) as pool:
        drawn = pool.submit(calibration, count)
        tables = {case: pool.submit(study, *case, count) for case in cases}
        show_study({case: table.result() for case, table in tables.items()})
        print(
            "coverage on data drawn from the model", drawn.result().agg(["mean", "sem"]), sep="\n"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
