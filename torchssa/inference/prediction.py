"""Simulating from a posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchssa.data.cohort import Cohort
from torchssa.likelihoods.population import all_moment_names, moments
from torchssa.model.model import Model
from torchssa.simulation import arguments
from torchssa.simulation.plan import DEFAULT_CELLS
from torchssa.simulation.simulate import simulate


def cell_settings(
    model: Model,
    draws: Mapping[str, torch.Tensor],
    cells: int,
    options: dict[str, Any],
    homogenise: bool = False,
) -> dict[str, Any]:
    """`options`, with each cell's values added under a draw of its own. The user's values win.

    Draws are picked at random, unless they are a vector of one for each cell. Those may hold
    varying names too.
    """
    seed = arguments.seed(options.get("seed"))
    rng = np.random.default_rng([seed, 1])
    flat = {name: values.flatten().cpu().numpy() for name, values in draws.items()}
    first = next(iter(draws.values()))
    picks = np.arange(cells) if first.ndim == 1 else rng.integers(first.numel(), size=cells)
    values = {name: own[picks] for name, own in flat.items() if name in model.parameters}

    names = list(model.varying)
    fixed = moments(model, names, {}, torch.device("cpu"))
    mean, covariance = (np.repeat(tensor.numpy()[None], cells, 0) for tensor in fixed)
    for key, inside in all_moment_names(model).items():
        at = [names.index(name) for name in inside]
        if key in flat and len(at) == 1:
            mean[:, at[0]] = flat[key][picks]
        elif key in flat:
            covariance[:, at[0], at[1]] = covariance[:, at[1], at[0]] = flat[key][picks]
    if homogenise:
        own = np.exp(mean + covariance.diagonal(axis1=1, axis2=2) / 2)
        own = np.broadcast_to(np.exp(np.log(own).mean(0)), own.shape)
    else:
        own = np.exp(
            mean + (np.linalg.cholesky(covariance) @ rng.standard_normal((*mean.shape, 1)))[..., 0]
        )
    drawn = {n: flat[n][picks] if n in flat else v for n, v in zip(names, own.T, strict=True)}
    values |= {n: np.rint(v) if n in model.species else v for n, v in drawn.items()}

    settings: dict[str, Any] = options | {"seed": seed}
    stationary, counts = arguments.stationary(options.get("initial"))
    for keyword, known, given in (
        ("parameters", model.parameters, options.get("parameters") or {}),
        ("initial", model.species, counts),
    ):
        settings[keyword] = {n: v for n, v in values.items() if n in known} | dict(given)
    if stationary:
        settings["initial"] = arguments.Stationary(settings["initial"])
    return settings


def predict(
    model: Model,
    draws: Mapping[str, torch.Tensor],
    times: Any,
    cells: int | None,
    homogenise: bool,
    options: dict[str, Any],
) -> Cohort:
    given = arguments.given_values(
        model, options.get("parameters"), arguments.stationary(options.get("initial"))[1]
    )
    cells = arguments.cohort_size(cells, given, DEFAULT_CELLS)
    return simulate(model, times, cells, **cell_settings(model, draws, cells, options, homogenise))


def split_variance(
    model: Model, draws: Mapping[str, torch.Tensor], times: Any, cells: int, options: dict[str, Any]
) -> pd.DataFrame:
    """Twins share their extrinsic values, so their covariance is the extrinsic variance.

    It is taken at the posterior mean, so that uncertainty is not counted as variability.
    """
    means = {name: values.mean() for name, values in draws.items()}
    settings = cell_settings(model, means, arguments.whole(cells, "cells", 2), options)
    record, everything = options.get("record"), [*model.species, *model.derived]
    record = [*everything, *model.observations] if record is None else record
    wanted = [record] if isinstance(record, str) else list(record)
    if observed := [name for name in model.observations if name in wanted]:
        # An observation may read anything.
        others = [name for name in wanted if name not in observed]
        settings["record"] = list(dict.fromkeys([*everything, *others]))
    first = simulate(model, times, cells, **settings)
    second = simulate(model, times, cells, **settings | {"seed": settings["seed"] ^ 1})
    # Each name in both twins, and in the first again with other noise.
    sets = {name: [first[name], second[name], first[name]] for name in first if name in wanted}
    if observed:
        seen = [
            twin.observe(settings["seed"] + turn)
            for turn, twin in enumerate((first, second, first))
        ]
        for name in observed:
            sets[f"measured:{name}"] = [
                torch.tensor(table[name].to_numpy()).view(cells, -1) for table in seen
            ]
    tables = {}
    for name, own in sets.items():
        a, b, again = (values.double().cpu() for values in own)
        total, within, noise = (a.var(0) + b.var(0)) / 2, (a - b).var(0) / 2, (a - again).var(0) / 2
        columns = {
            "mean": (a + b).mean(0) / 2,
            "total": total,
            "intrinsic": within - noise,
            "extrinsic": total - within,
        }
        columns |= {"measurement": noise} if model.observations else {}
        tables[name] = pd.DataFrame(
            {k: v.numpy() for k, v in columns.items()}, first.times.cpu().numpy()
        )
    return pd.concat(tables, names=["species", "time"])
