"""The `variability` section: values that are drawn once for each cell."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchssa.model import checks
from torchssa.model.errors import ModelError

KEYS = ("names", "median", "log_cov", "distribution")


@dataclass(frozen=True, eq=False)
class LogNormalPopulation:
    names: tuple[str, ...]
    median: np.ndarray  # [names]
    log_cov: np.ndarray  # [names, names]

    @property
    def factor(self) -> np.ndarray:
        """A lower-triangular root of `log_cov`, which may be singular."""
        rest, root = self.log_cov.copy(), np.zeros_like(self.log_cov)
        for j in range(len(rest)):
            if rest[j, j] > 1e-12 * self.log_cov[j, j]:
                root[j:, j] = rest[j:, j] / np.sqrt(rest[j, j])
                rest -= np.outer(root[:, j], root[:, j])
        return root


@dataclass(frozen=True, eq=False)
class TorchPopulation:
    """Any torch distribution. A model read back from a result file has only its description."""

    names: tuple[str, ...]
    distribution: torch.distributions.Distribution | str


Population = LogNormalPopulation | TorchPopulation


def varying_names(entry: Any) -> tuple[str, ...]:
    names = checks.required(checks.table(entry, KEYS), "names")
    if not checks.listing(names):
        raise ModelError("'names' is empty.")
    return tuple(checks.name(name) for name in names)


def parse_population(entry: Any, values: Mapping[str, Any]) -> Population:
    """One entry. A median that is not given is the value in `species` or `parameters`."""
    names = varying_names(entry)
    if "distribution" in entry:
        return _torch_population(entry, names)
    if "median" in entry:
        median = checks.vector(entry["median"], "median")
    else:
        median = np.array([checks.finite(values.get(n), f"the median of {n!r}") for n in names])
    given = checks.required(entry, "log_cov")
    rows = [
        checks.vector(row, "log_cov") for row in (given if isinstance(given, list) else [given])
    ]
    size = len(names)
    if len(median) != size or [len(row) for row in rows] != [size] * size:
        raise ModelError(
            f"{size} name(s) need a 'median' of {size} value(s) and a {size} x {size} 'log_cov'."
        )
    for name, value in zip(names, median.tolist(), strict=True):
        checks.positive(value, f"the median of {name!r}")
    log_cov = np.array(rows)
    tolerance = 1e-10 * np.abs(log_cov).max()
    if np.abs(log_cov - log_cov.T).max() > tolerance:
        raise ModelError("'log_cov' must be symmetric.")
    if np.linalg.eigvalsh(log_cov)[0] < -tolerance:
        raise ModelError(
            "'log_cov' is not positive semi-definite: a variance is negative, "
            "or the covariances are too large for the variances."
        )
    return LogNormalPopulation(names, median, log_cov)


def _torch_population(entry: dict[str, Any], names: tuple[str, ...]) -> TorchPopulation:
    distribution = entry["distribution"]
    if len(entry) > 2:
        raise ModelError("give either 'distribution', or 'median' and 'log_cov'.")
    if isinstance(distribution, dict) and "not_saved" in distribution:
        return TorchPopulation(names, str(distribution["not_saved"]))
    if not isinstance(distribution, torch.distributions.Distribution):
        raise ModelError(
            f"'distribution' must be a torch distribution, not {distribution!r:.60}. "
            "In a model file, give 'median' and 'log_cov'."
        )
    size = (distribution.batch_shape + distribution.event_shape).numel()
    if size != len(names):
        raise ModelError(f"the distribution draws {size} value(s) for {len(names)} name(s).")
    return TorchPopulation(names, distribution)
