"""The counts that were not measured, over each cell's trace."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from torchssa.data.measurements import Traces
from torchssa.likelihoods.measured import Measured
from torchssa.likelihoods.protocol import SEEDS, fresh_seeds
from torchssa.likelihoods.traces.linear_noise import LinearNoiseFilter
from torchssa.likelihoods.traces.particle import ParticleFilter
from torchssa.model.errors import DataError, unknown
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import TIME, symbol

if TYPE_CHECKING:
    from torchssa.inference.posterior import Posterior

_DRAWS, _PATHS, _LEAST_PARTICLES = 16, 16, 500
#: Before the name of an observation's value without its noise.
FITTED = "fitted:"


def hidden_table(posterior: "Posterior", cells: Sequence[str] | None, level: float) -> pd.DataFrame:
    data, model, cpu = posterior.observed, posterior.model, torch.device("cpu")
    if not isinstance(data, Traces):
        raise DataError("only a fit of traces has hidden counts over time.")
    places = {name: place for place, name in enumerate(data.cell_names)}
    names = data.cell_names if cells is None else [str(cell) for cell in np.atleast_1d(cells)]
    for name in set(names) - places.keys():
        raise DataError(unknown("cell", name, places))
    chosen = torch.tensor(sorted({places[name] for name in names}))
    data = data.take(torch.isin(data.cell, chosen))
    shared = [name for name in posterior.draws if name in model.parameters]
    with warnings.catch_warnings(action="ignore"):
        arguments = (
            model,
            Measured(model, data),
            shared,
            list(posterior.cells),
            cpu,
            posterior.report.burn_in,
        )
    particles = max(posterior.report.particles or 0, _LEAST_PARTICLES)
    likelihood = (
        LinearNoiseFilter(*arguments)
        if posterior.method == "lna"
        else ParticleFilter(*arguments, particles=particles)
    )

    generator, found = torch.Generator().manual_seed(posterior.seed), []
    draws = posterior.predictive_draws
    chains, count = next(iter(draws.values())).shape
    sampled = next(iter(posterior.cells.values()), next(iter(draws.values()))).shape[1]
    kept = posterior.report.kept or np.arange(sampled) % count
    for turn, place in enumerate(np.linspace(0, len(kept) - 1, _DRAWS).astype(int)):
        values = {name: draws[name][turn % chains, kept[place]].view(1, 1).cpu() for name in shared}
        values |= {
            name: own[turn % chains, place].cpu()[None, chosen]
            for name, own in posterior.cells.items()
        }
        values[SEEDS] = fresh_seeds((1, data.cells), generator)
        if not turn:
            likelihood.review(values)
        counts = likelihood.hidden(values, _PATHS, generator)
        known = likelihood.resolved(values) | {TIME: likelihood.times}
        known |= dict(zip(map(symbol, model.species), counts.unbind(1), strict=True))
        for law in likelihood.laws.values():
            first, last = evaluate([law.args[0], law.args[-1]], known, cpu)
            centre = {"LogNormal": first.exp(), "Binomial": first * last}.get(
                law.distribution or "", first
            )
            counts = torch.cat([counts, centre.expand_as(counts[:, 0])[:, None]], 1)
        found.append(counts.float())

    step = torch.arange(len(data)) - torch.searchsorted(data.cell, data.cell)
    paths = torch.cat(found)[:, :, step, data.cell].numpy()
    bands = np.quantile(paths, [0.5, (1 - level) / 2, (1 + level) / 2], 0)
    rows = data.to_pandas()[["cell", "time"]]
    each = zip(
        [*model.species, *(FITTED + name for name in likelihood.laws)],
        bands.swapaxes(0, 1),
        strict=True,
    )
    return pd.concat(
        [
            rows.assign(name=name, median=band[0], lower=band[1], upper=band[2])
            for name, band in each
        ],
        ignore_index=True,
    )
