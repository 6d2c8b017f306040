"""Expression data with known answers, and how well a fit recovers them."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
from scipy.integrate import solve_ivp

import torchssa as ts

GRID, SEEN = np.linspace(0, 18, 100), [0, 20, 40, 59, 79, 99]
KINETICS = {"B": (0.01, 0.075, 0.0025), "S": (1, 0.4, 0.4), "D": (1, 0.05, 0.001)}


def respond(activity, times, B, S, D):
    """[genes, times], from the differential equation itself."""
    B, S, D = map(np.asarray, (B, S, D))
    return solve_ivp(
        lambda t, x: B + S * activity(t) - D * x,
        (times[0], times[-1]),
        B / D,
        "LSODA",
        times,
        rtol=1e-10,
        atol=1e-12,
    ).y


def bumps(t):
    offsets = np.asarray(t)[..., None] - np.array([4, 6, 8.5, 10.5])
    return np.exp(-(offsets**2) / 1.5**2) @ np.array([1.5, 1.5, 0.5, 0.5])


EXPRESSION = respond(bumps, GRID, **KINETICS)


def study_set(number):
    noise = np.random.default_rng(number).standard_normal((2, 3, 6))
    readings = EXPRESSION[:, SEEN] * np.exp(0.1 * noise[0]) + 0.1 * noise[1]
    return ts.gp.Expression(("g1", "g2", "g3"), ("1",) * 6, GRID[SEEN], readings)


def errors(fit, shift=0.0):
    """Absolute errors of the kinetics; squared errors of the curves, on the whole grid."""
    found = fit.kinetics.assign(B=fit.kinetics["B"] - shift * fit.kinetics["D"])
    B, S, D = (np.abs(found[rate].to_numpy() - truth) for rate, truth in KINETICS.items())
    genes, activity = fit.predict(GRID)["median"] - shift, fit.activity(GRID)
    return {
        "B": B.mean(),
        "D": D.mean(),
        "S": S[1:].mean(),
        "Gene": np.mean((genes - EXPRESSION.ravel()) ** 2),
        "TF": np.mean((activity["median"] - bumps(GRID)) ** 2),
        "covered": covered(activity["lower"], bumps(GRID), activity["upper"]),
    }


def covered(lower, truth, upper):
    return np.mean((np.asarray(lower) <= truth) & (truth <= np.asarray(upper)))


def drawn_set(number, genes=5, replicates=3, times=7, span=12.0, spread=2.0):
    """Parameters from the default priors at unit level, and the activity from the exact GP.

    `spread` is the sd of the logarithms of decay and baseline.
    """
    rng = np.random.default_rng([1, number])
    D = 5 / span * np.exp(spread * rng.standard_normal(genes))
    B = D * 0.5 * np.exp(spread * rng.standard_normal(genes))
    S = 15 / span * np.hypot(1, (D * span + 3) / 8) * rng.standard_normal(genes)
    length, a, b = np.array([0.2 * span, 0.05, 0.1]) * np.exp(rng.normal(0, [0.5, 1, 1]))
    fine, seen = np.linspace(0, span, 241), np.linspace(0, span, times)
    kernel = np.exp(-(np.subtract.outer(fine, fine) ** 2) / length**2)
    pinned = kernel - np.outer(kernel[0], kernel[0])
    paths = rng.multivariate_normal(
        0 * fine, pinned, replicates, method="eigh", check_valid="ignore"
    )
    # The response to a piecewise-linear activity, step by step and exactly.
    step, x = fine[1], [np.zeros((replicates, genes))]
    fade = -np.expm1(-D * step) / D
    for before, after in zip(paths.T[:-1, :, None], paths.T[1:, :, None], strict=True):
        x.append(x[-1] * (1 - D * fade) + before * fade + (after - before) * (1 - fade / step) / D)
    x = B / D + S * np.array(x)[np.rint(seen / step).astype(int)]
    x = x.transpose(2, 1, 0).reshape(genes, -1)
    readings = np.sinh(np.arcsinh(b * x / a) + b * rng.standard_normal(x.shape)) * a / b
    labels = np.repeat(np.arange(1, replicates + 1), times)
    names = [f"g{gene + 1}" for gene in range(genes)]
    data = ts.gp.Expression(names, labels, torch.tensor(np.tile(seen, replicates)), readings)
    return SimpleNamespace(data=data, B=B, S=S, D=D, times=fine[8::8], activity=paths[:, 8::8])


def coverage(fit, truth):
    """The shares of the truth inside the 95% intervals, at the scale that the fit chose."""
    (anchor,) = (fit.data.genes.index(gene) for gene in fit.anchor)
    table, band, others = fit.kinetics, fit.activity(truth.times), np.arange(len(truth.S)) != anchor
    scale = truth.S[anchor]
    return {
        "activity": covered(band["lower"], scale * truth.activity.ravel(), band["upper"]),
        "B": covered(table["B_lower"], truth.B, table["B_upper"]),
        "S": covered(table["S_lower"][others], truth.S[others] / scale, table["S_upper"][others]),
        "D": covered(table["D_lower"], truth.D, table["D_upper"]),
    }


def p53_scores(fit, folder):
    """Agreement with Barenco et al. 2006 over the four genes that are not the anchor."""
    kinetics = pd.read_csv(folder / "p53/p53_reference_kinetics.csv", index_col="gene")
    activity = pd.read_csv(folder / "p53/p53_reference_activity.csv")["activity"]
    squares = ((fit.kinetics[["D", "S"]] - kinetics[["D", "S"]]).drop("p21") ** 2).mean()
    times, readings = fit.data.times.unique(), fit.data.values.numpy()
    misfit = fit.predict(times)["median"].to_numpy().reshape(readings.shape) - readings
    return {
        **squares,
        "Gene": np.mean(misfit**2 / readings.var(1, ddof=1, keepdims=True)),
        "correlation": np.corrcoef(fit.activity(times)["median"], activity)[0, 1],
    }
