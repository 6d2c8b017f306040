"""Fits of time-lapse traces: three public data sets, and simulated ones with known answers.

python experiments/traces.py lotka_volterra|gal1|egfp|egfp_wider|egfp_simulated|hog1|calibration
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import trace_models
from trace_models import EGFP_NAMES

import torchssa as ts
from torchssa.inference.diagnostics import summarise

FIGURES = Path(__file__).parents[1] / "docs" / "figures"


def timed(model, data, unknown, **options):
    began = time.perf_counter()
    fit = ts.fit(model, data, unknown, seed=1, **options)
    print(fit, f"{time.perf_counter() - began:.0f} s", sep="\n")
    return fit


def lotka_volterra():
    for table in ("LVnoise10", "LVpreyNoise10"):
        model, data = trace_models.lotka_volterra(table=table)
        found = [ts.log_likelihood(model, data, particles=2000, seed=s).item() for s in range(20)]
        print(f"{table}: log likelihood {np.mean(found):.2f}, sd {np.std(found, ddof=1):.2f}")
    model, data = trace_models.lotka_volterra()
    timed(model, data, ["th1", "th2", "th3"])


def gal1():
    model, data = trace_models.gal1()
    fit = timed(model, data, ["c1", "c5", "c6", "sigma"], method="lna", draws=600)
    fit.plot("cells").savefig(FIGURES / "gal1_cells.png", dpi=75)


def medians(fit):
    """The two decay rates as an unordered pair, and the product that the mean depends on."""
    rates = torch.stack([fit["mu[delta]"], fit["mu[gamma]"]]).exp()
    product = (fit["mu[k]"] + fit["mu[m]"] + fit["mu[scale]"]).exp()
    found = {"faster": rates.amax(0), "slower": rates.amin(0), "k * m0 * scale": product}
    found |= {name: fit[f"mu[{name}]"].exp() for name in ("t0", "offset", "m")}
    print(summarise(found).round(4))


def egfp_simulated():
    model, real = trace_models.egfp()
    cohort = ts.simulate(model, real.times.unique(), real.cells, seed=1)
    own = {
        name: values.double().where(values > 0, 0.5).log().mean().exp()
        for name, values in cohort.extrinsic.items()
    }
    print(
        {name: round(float(value), 4) for name, value in own.items()},
        "are the cohort's own medians",
    )
    start = {"delta": 0.2, "gamma": 0.05, "k": 1, "m": 50, "scale": 2, "t0": 1, "sigma": 0.02}
    options = {"method": "lna", "start": start, "draws": 1200, "warmup": 600}
    medians(timed(model, ts.read_traces(cohort.observe(seed=2)), [*EGFP_NAMES, "sigma"], **options))


def egfp(noise="sigma", extra=(), every=1):
    model, data = trace_models.egfp(noise=noise)
    data = data.take(data.cell % every == 0)
    fit = timed(model, data, [*EGFP_NAMES, "sigma", *extra], draws=300, warmup=300)
    medians(fit)
    if not extra:
        fit.plot("predictive").savefig(FIGURES / "egfp.png", dpi=75)


def egfp_wider():
    """With additive noise too, `floor`, in units of fluorescence. A third of the cells."""
    egfp("sqrt(sigma**2 + (floor / (scale * p + offset))**2)", ["floor"], every=3)


def hog1(cells=200):
    model = ts.load_model("hog1").replace(observations={"STL1": "Normal(STL1, 10 + 0.1 * STL1)"})
    cohort = ts.simulate(model, np.linspace(100, 2000, 20), int(cells), seed=1)
    options = {"chains": 2, "warmup": 120, "draws": 220, "particles": 32}
    timed(model, ts.read_traces(cohort.observe(seed=2)), ["c9", "RSC"], **options)
    print("truth: c9 1e-5, mu 4.38 and 3.00, Sigma 1.2, 0.6 and 0.4")


def calibration(method="particle", cohorts=30):
    """Low counts for the exact filter, and thirty times higher ones for linear noise."""
    rate = 4 if method == "particle" else 120
    model = ts.Model(
        reactions=["-> M : k", "M -> : g"],
        parameters={"g": 0.7},
        variability=[{"names": ["k"], "median": [rate], "log_cov": [[0.25]]}],
        observations={"y": f"Normal(M, {rate**0.5})"},
    )
    truth, found = pd.Series({"g": 0.7, "mu[k]": np.log(rate), "Sigma[k,k]": 0.25}), []
    options = {"method": method, "particles": 24, "chains": 12, "warmup": 40, "draws": 60}
    for seed in range(int(cohorts)):
        cohort = ts.simulate(model, [1, 2, 4, 6], 15, seed=seed)
        fit = ts.fit(model, ts.read_traces(cohort.observe(seed)), ["g", "k"], seed=seed, **options)
        summary, (low, high) = (
            fit.summary(),
            np.quantile(fit.cells["k"].flatten(0, 1), [0.05, 0.95], 0),
        )
        own = cohort.extrinsic["k"].numpy()
        covered = (summary["q05"] <= truth) & (truth <= summary["q95"])
        found.append(
            {
                **covered,
                "each cell's k": np.mean((low <= own) & (own <= high)),
                "least ESS": summary["ess"].min(),
            }
        )
    print(pd.DataFrame(found).astype(float).agg(["mean", "sem"]).round(3))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    globals()[sys.argv[1]](*sys.argv[2:])
