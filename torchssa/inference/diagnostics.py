"""Summaries of draws, and whether their chains have converged."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from arviz_stats.base import array_stats

MAX_R_HAT, LEAST_ESS = 1.01, 400
#: Longer runs are thinned to this many draws, over all chains, for R-hat and the effective size.
MOST_DRAWS = 200_000


def summarise(draws: Mapping[str, torch.Tensor]) -> pd.DataFrame:
    rows = {}
    for name, tensor in draws.items():
        values = tensor.cpu().numpy()
        spaced = values[:, :: -(-values.size // MOST_DRAWS)]
        # A single chain is judged by its two halves.
        halves = (
            spaced[:, : spaced.shape[1] // 2 * 2].reshape(2, -1) if len(spaced) == 1 else spaced
        )
        with np.errstate(all="ignore"):
            checks = float(array_stats.ess(spaced)), float(array_stats.rhat(halves))
        rows[name] = values.mean(), values.std(ddof=1), *np.quantile(values, [0.05, 0.95]), *checks
    columns = ["mean", "sd", "q05", "q95", "ess", "r_hat"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("name")


def effective_sizes(draws: np.ndarray) -> np.ndarray:
    """Of draws [..., chains, draws]; NaN for a quantity that is fixed."""
    with np.errstate(all="ignore"):
        return np.where(np.ptp(draws, (-1, -2)) > 0, array_stats.ess(draws), np.nan)


def complaint(summary: pd.DataFrame, sampler: str) -> str | None:
    """What to tell a user whose fit has not converged, or None if it has."""
    failing = summary[~((summary["r_hat"] < MAX_R_HAT) & (summary["ess"] >= LEAST_ESS))]
    if failing.empty:
        return None
    worst = failing.sort_values("r_hat", ascending=False, na_position="first").head(5)
    named = "; ".join(
        f"{name} has R-hat {row.r_hat:.3f} and ESS {row.ess:.0f}" for name, row in worst.iterrows()
    )
    if sampler == "batmh":
        remedy = (
            "The paper's fixed proposals mix slowly: use the default sampler, or far more draws."
        )
    else:
        remedy = (
            "Raise warmup= and draws=. If the chains still disagree, the data do not determine "
            "these unknowns: fix some of them, or give them priors."
        )
    return (
        f"The fit has not converged, so its estimates cannot be trusted: {named} "
        f"(R-hat below {MAX_R_HAT} and ESS of {LEAST_ESS} are needed). {remedy}"
    )
