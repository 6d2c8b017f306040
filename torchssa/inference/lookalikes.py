"""Each traced cell's own values, from the simulated cells whose traces are most like it.

Regression turns a trace's summaries into a guess at its values. Among simulated cells with nearly
the same guess, the errors are known, and they are the errors to expect of the real cell's.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from torchssa.data.measurements import Traces
from torchssa.inference.coordinates import Coordinates
from torchssa.inference.posterior import Posterior
from torchssa.inference.prediction import cell_settings
from torchssa.likelihoods.measured import Measured
from torchssa.likelihoods.smoothed import simulated_rows
from torchssa.likelihoods.summaries import groups_of

_CELLS, _DRAWS, _AT_ONCE, _MOST_ABOVE = 40_000, 400, 500, 1.0


def cell_draws(
    posterior: Posterior, coordinates: Coordinates, measured: Measured, options: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """Varying name -> [1, draws, cells]."""
    assert isinstance(measured.data, Traces)
    model, names = posterior.model, list(posterior.model.varying)
    draws = torch.stack([posterior[name].flatten().cpu() for name in coordinates.names], 1)
    # The far tails of an undetermined rate could take too long to simulate.
    free = coordinates.unconstrained(draws)
    best = coordinates.unconstrained(draws.new_tensor([[*posterior.optimum.values()]]))
    bulk = free[:: -(-len(free) // 10_000)].quantile(0.99, 0)
    most = bulk.where(torch.tensor(coordinates.spreads), best + _MOST_ABOVE * coordinates.scale)
    draws = coordinates.constrained(free.minimum(most))[0]
    settings = cell_settings(model, coordinates.named(draws), _CELLS, dict(options))
    own = {**settings["parameters"], **settings["initial"]}
    logs = np.log([np.maximum(own[name], 0.25 * (name in model.species)) for name in names]).T
    conditions = measured.condition[np.unique(measured.data.cell, return_index=True)[1]]
    found = np.empty((len(conditions), _DRAWS, len(names)))
    for group in groups_of(measured):
        rows = simulated_rows(model, measured, group.condition, group.times, _CELLS, settings)
        simulated, seen = (np.insert(s, 0, 1, 1) for s in (group.summaries(rows), group.seen))
        coefficients = np.linalg.lstsq(simulated.T @ simulated, simulated.T @ logs, 1e-10)[0]
        guesses, real = simulated @ coefficients, seen @ coefficients
        errors = logs - guesses
        among, wanted = (torch.from_numpy(g / errors.std(0)).float() for g in (guesses, real))
        nearest = torch.cat(
            [
                torch.cdist(part, among).topk(_DRAWS, largest=False).indices
                for part in wanted.split(_AT_ONCE)
            ]
        )
        found[conditions == group.condition] = real[:, None] + errors[nearest]
    return {
        name: (np.rint(values) if name in model.species else values)[None]
        for name, values in zip(names, np.exp(found).T, strict=True)
    }
