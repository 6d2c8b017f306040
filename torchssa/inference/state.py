"""The state of all chains, and the accept-or-reject steps that blocks are made of."""

from collections.abc import Sequence
from typing import Protocol

import torch

from torchssa.likelihoods.protocol import Likelihood, Values


class Block(Protocol):
    def step(self, state: "State", gain: float) -> None:
        """Update every chain. `gain` is how far proposals may adapt: zero after warm-up."""

    def retune(self) -> None:
        """A window of warm-up has ended."""


class State:
    """Nothing here waits for the device.

    Attributes:
        shared: [chains, shared names].
        cells: [chains, cell names, cells]. A count is held as the real number that rounds to it.
        mean, covariance: The population of the logarithms of `cells`, [chains, names(, names)].
        fit: Each cell's log likelihood, [chains, cells].
    """

    def __init__(
        self, likelihood: Likelihood, names: Sequence[str], shared: torch.Tensor, cells: torch.Tensor,
        mean: torch.Tensor, covariance: torch.Tensor, generator: torch.Generator,
    ) -> None:  # fmt: skip
        self.likelihood, self.names, self._generator = likelihood, list(names), generator
        self.shared, self.cells, self.chains = shared, cells, len(shared)
        self._identity = torch.eye(mean.shape[1], dtype=mean.dtype, device=mean.device)
        self.set_population(mean, covariance)
        self.review()

    def values(
        self, shared: torch.Tensor | None = None, cells: torch.Tensor | None = None
    ) -> Values:
        """The present values by name, or these in their place."""
        shared, cells = (
            self.shared if shared is None else shared,
            self.cells if cells is None else cells,
        )
        names = [*self.names, *self.likelihood.cells.names]
        return dict(zip(names, [*shared[..., None].unbind(1), *cells.unbind(1)], strict=True))

    def log_likelihood(
        self, shared: torch.Tensor | None = None, cells: torch.Tensor | None = None
    ) -> torch.Tensor:
        return self.likelihood.log_density(self.values(shared, cells)).expand(self.chains, -1)

    def review(self) -> None:
        self.likelihood.review(self.values())
        self.fit = self.log_likelihood()

    def _whitening(self, covariance: torch.Tensor) -> torch.Tensor:
        root = torch.linalg.cholesky_ex(covariance)[0]
        return torch.linalg.solve_triangular(root, self._identity, upper=False)

    def set_population(self, mean: torch.Tensor, covariance: torch.Tensor) -> None:
        self.mean, self.covariance, self._whiten = mean, covariance, self._whitening(covariance)
        self._prior: torch.Tensor | None = None

    def population_fit(self, mean: torch.Tensor, covariance: torch.Tensor) -> torch.Tensor:
        """The log density of all cells under the present population and under this one, [2, chains]."""
        whiten = torch.stack([self._whiten, self._whitening(covariance)])
        normals = whiten @ (self.cells.log() - torch.stack([self.mean, mean])[..., None])
        volume = whiten.diagonal(dim1=2, dim2=3).log().sum(2)
        return volume * self.likelihood.units - 0.5 * normals.square_().sum((2, 3))

    def _cell_prior(self, cells: torch.Tensor) -> torch.Tensor:
        """The log-normal density of each cell, less the terms that are the same for all."""
        logs = cells.log()
        normals = torch.bmm(self._whiten, logs - self.mean[..., None])
        return logs.addcmul_(normals, normals, value=0.5).sum(1).neg_()

    def try_cells(
        self, cells: torch.Tensor, correction: torch.Tensor | None = None, same_fit: bool = False
    ) -> torch.Tensor:
        """Accept or reject a proposal for each cell by itself. Returns which were accepted."""
        before = self._cell_prior(self.cells) if self._prior is None else self._prior
        after = self._cell_prior(cells)
        ratio = after - before if correction is None else after - before + correction
        if not same_fit:
            fit = self.log_likelihood(cells=cells)
            ratio = ratio.add_(fit).sub_(self.fit)
        accepted = self.accepts(ratio)
        self.cells = torch.where(accepted[:, None], cells, self.cells)
        self._prior = torch.where(accepted, after, before)
        if not same_fit:
            self.fit = torch.where(accepted, fit, self.fit)
        return accepted

    def try_chains(
        self, shared: torch.Tensor, ratio: torch.Tensor, cells: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Accept or reject for each whole chain. `ratio` holds all but the likelihood's part."""
        fit = self.log_likelihood(shared, cells)
        accepted = self.accepts((fit - self.fit).sum(1) + ratio)
        self.shared = torch.where(accepted[:, None], shared, self.shared)
        self.fit = torch.where(accepted[:, None], fit, self.fit)
        if cells is not None:
            self.cells, self._prior = torch.where(accepted[:, None, None], cells, self.cells), None
        return accepted

    def accepts(self, log_ratio: torch.Tensor) -> torch.Tensor:
        """The Metropolis test. A ratio that is not a number is a rejection."""
        return self.uniform(*log_ratio.shape).log_() < log_ratio

    def uniform(self, *shape: int) -> torch.Tensor:
        return self.shared.new_empty(shape).uniform_(generator=self._generator)

    def normal(self, *shape: int) -> torch.Tensor:
        return self.shared.new_empty(shape).normal_(generator=self._generator)

    def gamma(self, shape: torch.Tensor) -> torch.Tensor:
        # What torch.distributions.Gamma calls, but with a generator of our own.
        return torch._standard_gamma(shape.contiguous(), generator=self._generator)
