"""Table IV and Figures 3 and 5 to 7 of Koeppl et al. 2012, on newly simulated cells.

python experiments/koeppl2012.py

Figure 3(a) smooths public measurements of nuclear Hog1, found through TORCHSSA_DATA.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from calibration import STUDIES, truth_of
from matplotlib import pyplot

import torchssa as ts
from torchssa.data.summaries import histogram

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("TORCHSSA_DATA", ROOT / "../shared/data"))
MODEL, END, HIDDEN, RATES = STUDIES["hog1"]
#: Tables III and IV of the paper.
START = dict.fromkeys(RATES, 0.01) | {"RSC": 1000, "PTP2": 500}
START |= {"Sigma[RSC,RSC]": 1, "Sigma[PTP2,PTP2]": 1, "Sigma[RSC,PTP2]": 0}
PUBLISHED = [0.1027, 0.0003, 1.4817, 0.0103, 0.0300, 4.2351, 2.9813, 1.3927, 0.7256, 0.4676]


def save(figure, name):
    figure.savefig(ROOT / f"docs/figures/{name}.png", dpi=80)


def figure3(paths):
    figure, (signal, cells) = pyplot.subplots(1, 2, figsize=(11, 3.6), layout="constrained")
    times = np.linspace(0, END, 1001)

    def draw(entry, **style):
        model = ts.Model(species={"X": 0}, inputs={"u": entry}, derived={"value": "u"})
        signal.plot(times, ts.simulate(model, times, 1)["value"][0], **style)

    draw({"formula": MODEL.sections["inputs"]["hog1"]["formula"]}, label="the stand-in used here")
    if (file := DATA / "hog1_nuclear/hog1_nuclear.csv").exists():
        rows = pd.read_csv(file).query("nacl_M == 0.2")
        points = {"times": 60 * rows["time_min"], "values": 60 * rows["mean"] / rows["mean"].max()}
        signal.plot(*points.values(), "k.", label="measured at 0.2 M (Munsky et al. 2018)")
        draw(points | {"interpolate": "rbf"}, label="smoothed")
    else:
        print(f"No measurements in {file}: Figure 3(a) shows only the stand-in.")
    signal.set(xlabel="time, s", ylabel="nuclear Hog1", xlim=(0, END), title="(a)")
    signal.legend(frameon=False)
    cells.plot(times, paths.at(times)["STL1"][:5].T, drawstyle="steps-post")
    cells.set(xlabel="time, s", ylabel="STL1", title="(b) five cells")
    save(figure, "figure3")


def marginals(posterior, table, name):
    figure = posterior.plot(names=list(table.index))
    for axes, (_, row) in zip(figure.axes, table.iterrows(), strict=True):
        axes.axvline(row["true"], color="k", label="true")
        axes.axvline(row["paper"], color="tab:red", linestyle=":", label="the paper's estimate")
        if np.isfinite(row["these cells"]):
            axes.axvline(row["these cells"], color="k", linestyle="--", label="these cells' moment")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle("")
    save(figure, name)


def figure7(posterior):
    figure, axes = pyplot.subplots(figsize=(6.5, 3.8), layout="constrained")
    options = {"cells": 50_000, "seed": 1, "record": "STL1"}
    for label, cohort in (
        ("reference", ts.simulate(MODEL, [END], **options)),
        ("calibrated", posterior.predict([END], **options)),
        ("calibrated, homogenised", posterior.predict([END], homogenise=True, **options)),
    ):
        counts = cohort["STL1"][:, 0].numpy()
        heights, edges = histogram(counts, logarithmic=True)
        axes.stairs(heights, 1 + edges, label=f"{label}: mean {counts.mean():.0f}", linewidth=1.5)
    axes.set(xscale="log", xlabel="1 + STL1 at 2000 s", ylabel="share of cells in a decade")
    axes.legend(frameon=False)
    save(figure, "figure7")


def main():
    paths = ts.simulate_paths(MODEL, END, 50, seed=1)
    posterior = ts.fit(MODEL, paths.hide(HIDDEN), [*RATES, "RSC", "PTP2"], start=START, seed=1)
    logs = np.log([paths.extrinsic["RSC"], paths.extrinsic["PTP2"]])
    moments = [*[np.nan] * 5, *logs.mean(1), *np.cov(logs, ddof=0)[np.triu_indices(2)]]
    table = pd.DataFrame({"true": truth_of(MODEL, RATES)})
    table = table.assign(paper=PUBLISHED, **{"these cells": moments}).join(posterior.summary())
    print(table.to_string(float_format="{:.4g}".format))
    print(posterior.variance([END], seed=1, record="STL1").round())
    figure3(paths)
    marginals(posterior, table[:5], "figure5")
    marginals(posterior, table[5:], "figure6")
    figure7(posterior)


if __name__ == "__main__":
    main()
