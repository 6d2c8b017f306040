"""The priors of the shared unknowns, as Pyro distributions."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import pyro.distributions
import torch

from torchssa.model.errors import ModelError
from torchssa.model.model import Model
from torchssa.model.priors import Prior

#: The standard deviation of a logarithm that has no prior: 95% lies within a factor of 18,000.
WIDE = 5.0


def prior_of(model: Model, name: str) -> Prior:
    if name in model.priors:
        return model.priors[name]
    value = model.parameters[name]
    if isinstance(value, str) or value <= 0:
        raise ModelError(
            f"{name!r} is {value} in the model, so a prior on its logarithm has no centre. "
            "Give it a positive value, or a prior under 'priors'."
        )
    return Prior("LogNormal", (math.log(value), WIDE))


class Priors:
    """Independent priors on the columns of [chains, names]. Those of one family are one batch."""

    def __init__(self, priors: Sequence[Prior], device: torch.device) -> None:
        families = defaultdict(list)
        for column, prior in enumerate(priors):
            families[prior.family].append(column)
        self._batches = []
        for family, columns in families.items():
            args = torch.tensor(
                [priors[j].args for j in columns], dtype=torch.float64, device=device
            )
            distribution = getattr(pyro.distributions, family)(*args.T, validate_args=False)
            transform = torch.distributions.biject_to(distribution.support)
            self._batches.append((torch.tensor(columns, device=device), distribution, transform))

        def gamma(prior: Prior) -> tuple[float, ...]:
            # Any other prior is left to the acceptance step; a little shape keeps the draw proper.
            return {"Gamma": prior.args, "Exponential": (1.0, *prior.args)}.get(
                prior.family, (0.3, 0.0)
            )

        #: The Gamma shape and rate that stand in for each prior in a conditional draw.
        self.shape, self.rate = (
            torch.tensor([gamma(p) for p in priors], dtype=torch.float64, device=device)
            .reshape(-1, 2)
            .T
        )

    def _by_family(
        self, values: torch.Tensor, function: Callable[..., torch.Tensor]
    ) -> torch.Tensor:
        """`function(columns' values, distribution, transform)` for each family, side by side."""
        if len(self._batches) == 1:
            return function(values, *self._batches[0][1:])
        found = torch.empty_like(values)
        for columns, *family in self._batches:
            found.index_copy_(1, columns, function(values.index_select(1, columns), *family))
        return found

    def log_prob(self, values: torch.Tensor) -> torch.Tensor:
        """[chains, names], up to constants; minus infinity outside the support."""
        return self._by_family(values, _log_prob)

    def unconstrained(self, values: torch.Tensor) -> torch.Tensor:
        return self._by_family(values, lambda own, _, transform: transform.inv(own))

    def constrained(self, free: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The values, and the log prior density of `free`, [chains]."""
        values = self._by_family(free, lambda own, _, transform: transform(own))
        slopes = self._by_family(free, lambda own, _, t: t.log_abs_det_jacobian(own, t(own)))
        return values, (self.log_prob(values) + slopes).sum(1)


def _log_prob(values: torch.Tensor, distribution: Any, _: object) -> torch.Tensor:
    if isinstance(distribution, pyro.distributions.LogNormal):
        # The default prior, in a quarter of the time that its general transforms take.
        logs, normal = values.log(), distribution.base_dist
        scores = (logs - normal.loc).div_(normal.scale)
        return logs.addcmul_(scores, scores, value=0.5).neg_().nan_to_num_(*[-torch.inf] * 3)
    return torch.where(
        distribution.support.check(values), distribution.log_prob(values), -torch.inf
    )
