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
    """The noise and the other rates are held at the authors' defaults."""
    model, data = trace_models.gal1()
    fit = timed(model, data, ["c1", "c5", "c6"])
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


def covers(draws, truth):
    low, high = np.quantile(draws.flatten(0, 1), [0.05, 0.95], 0)
    return np.mean((low <= truth) & (truth <= high))


def coverage(fit, truth, cohort):
    """Whether each 90% interval holds the truth, and the share of the cells' own that do."""
    found = {name: covers(fit[name], value) for name, value in truth.items()}
    for name, draws in fit.cells.items():
        found[f"each cell's {name}"] = covers(draws, cohort.extrinsic[name].numpy())
    return found | {"least ESS": fit.summary()["ess"].min()}


def report(found):
    print(len(found), "cohorts")
    print(pd.DataFrame(found).astype(float).agg(["mean", "sem"]).round(3).T, flush=True)


def ratio_coverage(fit, cohort):
    """STL1 follows RSC over PTP2 far more than either alone."""
    variance = fit["Sigma[RSC,RSC]"] - 2 * fit["Sigma[RSC,PTP2]"] + fit["Sigma[PTP2,PTP2]"]
    drawn, own = (cells["RSC"] / cells["PTP2"] for cells in (fit.cells, cohort.extrinsic))
    return {
        "variance of log(RSC / PTP2)": covers(variance, 0.4),
        "each cell's RSC / PTP2": covers(drawn, own.numpy()),
    }


def hog1(cohorts=20):
    """The default fit, from a wrong start."""
    model = ts.load_model("hog1").replace(observations={"STL1": "Normal(STL1, 10 + 0.1 * STL1)"})
    truth = {"c8": 1.5, "c9": 1e-5, "mu[RSC]": np.log(80), "mu[PTP2]": np.log(20)}
    truth |= {"Sigma[RSC,RSC]": 1.2, "Sigma[RSC,PTP2]": 0.6, "Sigma[PTP2,PTP2]": 0.4}
    start, found = {"c8": 0.8, "c9": 1e-4, "mu[RSC]": 3.7, "mu[PTP2]": 3.5}, []
    for seed in range(int(cohorts)):
        cohort = ts.simulate(model, np.linspace(100, 2000, 20), 200, seed=seed)
        fit = timed(model, ts.read_traces(cohort.observe(seed)), ["c8", "c9", "RSC"], start=start)
        found.append(coverage(fit, truth, cohort) | ratio_coverage(fit, cohort))
    report(found)


def calibration(method="particle", cohorts=60):
    """Low counts, except for linear noise. Summaries need many cells."""
    rate, cells = 120 if method == "lna" else 4, 100 if method == "simulation" else 15
    model = ts.Model(
        reactions=["-> M : k", "M -> : g"],
        parameters={"g": 0.7},
        variability=[{"names": ["k"], "median": [rate], "log_cov": [[0.25]]}],
        observations={"y": f"Normal(M, {rate**0.5})"},
        priors={"g": "LogNormal(-0.36, 0.4)", "k": f"LogNormal({np.log(rate)}, 0.4)"},
    )
    rng, found = np.random.default_rng(0), []
    options = {"chains": 8, "warmup": 80, "draws": 200} if method != "simulation" else {}
    options |= {"particles": 24} if method == "particle" else {}
    for seed in range(int(cohorts)):
        g, median = np.exp(rng.normal([-0.36, np.log(rate)], 0.4))
        population = [{"names": ["k"], "median": [median], "log_cov": [[0.25]]}]
        true = model.replace(parameters={"g": g}, variability=population)
        cohort = ts.simulate(true, [1, 2, 4, 6], cells, seed=seed)
        data = ts.read_traces(cohort.observe(seed))
        fit = ts.fit(model, data, ["g", "k"], method=method, seed=seed, **options)
        found.append(coverage(fit, {"g": g, "mu[k]": np.log(median), "Sigma[k,k]": 0.25}, cohort))
        if len(found) % 10 == 0 or len(found) == int(cohorts):
            report(found)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    globals()[sys.argv[1]](*sys.argv[2:])
