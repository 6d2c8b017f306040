"""The models of the time-lapse data sets, and their data."""

import os
from pathlib import Path

import pandas as pd

import torchssa as ts

DATA = Path(os.environ.get("TORCHSSA_DATA", "../shared/data"))
EGFP_NAMES = ["delta", "gamma", "k", "m", "scale", "t0", "offset"]


def lotka_volterra(folder=DATA, table="LVnoise10"):
    model = ts.Model(
        name="lotka_volterra",
        reactions=[
            "prey -> 2 prey : th1",
            "prey + predator -> 2 predator : th2",
            "predator -> : th3",
        ],
        species={"prey": "Poisson(50)", "predator": "Poisson(100)"},
        parameters={"th1": 1, "th2": 0.005, "th3": 0.6},
        observations={name: f"Normal({name}, 10)" for name in ("prey", "predator")},
    )
    return model, ts.read_traces(folder / f"lotka_volterra_smfsb/{table}.csv")


def egfp(folder=DATA, noise="sigma"):
    """With the population of Arruda et al. 2024. Time is in hours."""
    folder = folder / "egfp_transfection"
    published = pd.read_csv(folder / "published_population.csv").query("model == 'sde'")["median"]
    covariance = pd.read_csv(folder / "published_sde_log_covariance.csv", index_col=0).to_numpy()
    model = ts.Model(
        name="egfp",
        reactions=["m -> : delta * on", "m -> m + p : k * on", "p -> : gamma"],
        parameters={"sigma": published.iloc[7], "floor": 0.1},
        inputs={"on": {"formula": "where(t > t0, 1, 0)"}},
        variability=[{"names": EGFP_NAMES, "median": list(published[:7]), "log_cov": covariance}],
        observations={"gfp": f"LogNormal(log(scale * p + offset), {noise})"},
    )
    return model, ts.read_traces(folder / "egfp_traces.csv", wide="gfp", time_scale=1 / 3600)


def gal1(folder=DATA):
    """The two-state model of Zechner et al. 2014. Time is in seconds."""
    gev = pd.read_csv(folder / "gal1_venus_dpp/gev_input.csv")
    model = ts.Model(
        name="gal1",
        reactions=[
            "Off <-> On : c1 * gev, c2",
            "On -> On + mRNA : c3",
            "mRNA -> : c4",
            "mRNA -> mRNA + P : c5",
            "P -> : c6",
        ],
        species={"Off": 1},
        parameters={"c1": 0.006, "c2": 0.005, "c3": 1, "c4": 0.02, "c6": 0.0004, "sigma": 0.15},
        inputs={"gev": {"times": gev["start_s"], "values": gev["level"], "interpolate": "step"}},
        variability=[{"names": ["c5"], "median": [0.004], "log_cov": [[0.1]]}],
        observations={"venus": "LogNormal(log(P + 1), sigma)"},
    )
    return model, ts.read_traces(folder / "gal1_venus_dpp/venus_traces.csv")
