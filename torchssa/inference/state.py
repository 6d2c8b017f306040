"""The state of all chains, and the accept-or-reject steps that blocks are made of."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from torchssa.likelihoods.protocol import SEEDS, Likelihood, Values, fresh_seeds


class Moments(NamedTuple):
    """`whiten` inverts the covariance's root: not a number unless that is positive definite."""

    mean: torch.Tensor  # [chains, names]
    covariance: torch.Tensor  # [chains, names, names]
    whiten: torch.Tensor
    log_volume: torch.Tensor  # the logarithms of its diagonal, [chains, names]

    def log_density(self, cells: torch.Tensor) -> torch.Tensor:
        """Each cell's log-normal density, [chains, cells], less `log_volume` and a constant."""
        logs = cells.log()
        if not cells.shape[1]:
            return logs.sum(1)
        centred = (logs - self.mean[..., None])[:, :, None].unbind(1)
        # A batched matrix product is several times slower at these sizes.
        columns = self.whiten[..., None].unbind(2)
        normals = columns[0] * centred[0]
        for column, own in zip(columns[1:], centred[1:], strict=True):
            normals.addcmul_(column, own)
        return logs.addcmul_(normals, normals, value=0.5).sum(1).neg_()


class Block:
    def step(self, state: "State", gain: float) -> None:
        """Update every chain. `gain` is how far proposals may adapt: zero after warm-up."""
        raise NotImplementedError

    def retune(self) -> None:
        """A window of warm-up has ended."""


class State:
    """Nothing here waits for the device.

    Attributes:
        shared: [chains, shared names].
        cells: [chains, cell names, cells]. A count is held as the real number that rounds to it.
        moments: The population of the logarithms of `cells`.
        fit: Each cell's log likelihood, [chains, cells].
        seeds: For a noisy likelihood, those that gave `fit`. A cell's step renews its own. A step
            of a whole chain keeps those of several cells, so that their noise largely cancels.
    """

    moments: Moments

    def __init__(
        self,
        likelihood: Likelihood,
        names: Sequence[str],
        shared: torch.Tensor,
        cells: torch.Tensor,
        mean: torch.Tensor,
        covariance: torch.Tensor,
        generator: torch.Generator,
    ) -> None:
        self.likelihood, self.names, self.generator = likelihood, list(names), generator
        self.shared, self.cells, self.chains = shared, cells, len(shared)
        self._identity = torch.eye(mean.shape[1], dtype=mean.dtype, device=mean.device)
        self.seeds = self._fresh_seeds()
        self.set_population(self.population(mean, covariance))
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
        found = dict(zip(names, [*shared[..., None].unbind(1), *cells.unbind(1)], strict=True))
        return found if self.seeds is None else found | {SEEDS: self.seeds}

    def log_likelihood(
        self,
        shared: torch.Tensor | None = None,
        cells: torch.Tensor | None = None,
        seeds: torch.Tensor | None = None,
    ) -> torch.Tensor:
        values = self.values(shared, cells)
        found = self.likelihood.log_density(values if seeds is None else {**values, SEEDS: seeds})
        return found.expand(self.chains, -1)

    def _fresh_seeds(self) -> torch.Tensor | None:
        shape = self.chains, self.likelihood.units
        return fresh_seeds(shape, self.generator) if self.likelihood.noisy else None

    def _take_seeds(self, accepted: torch.Tensor, seeds: torch.Tensor | None) -> None:
        if seeds is not None and self.seeds is not None:
            self.seeds = torch.where(accepted, seeds, self.seeds)

    def review(self) -> None:
        self.likelihood.review(self.values())
        self.fit = self.log_likelihood()

    def population(self, mean: torch.Tensor, covariance: torch.Tensor) -> Moments:
        root, failed = torch.linalg.cholesky_ex(covariance)
        whiten = torch.linalg.solve_triangular(root, self._identity, upper=False)
        whiten.masked_fill_(failed.bool().view(-1, 1, 1), torch.nan)
        return Moments(mean, covariance, whiten, whiten.diagonal(dim1=1, dim2=2).log())

    def set_population(self, new: Moments, accepted: torch.Tensor | None = None) -> None:
        """Take `new` in every chain, or in those that are `accepted`."""
        if accepted is not None:
            flat, deep = accepted.view(-1, 1), accepted.view(-1, 1, 1)
            masks = flat, deep, deep, flat
            new = Moments(*map(torch.where, masks, new, self.moments))
        self.moments = new
        self._prior: torch.Tensor | None = None

    def cell_prior(self) -> torch.Tensor:
        if self._prior is None:
            self._prior = self.moments.log_density(self.cells)
        return self._prior

    def try_cells(
        self, cells: torch.Tensor, correction: torch.Tensor | None = None, same_fit: bool = False
    ) -> torch.Tensor:
        """Accept or reject a proposal for each cell by itself. Returns which were accepted."""
        before, after = self.cell_prior(), self.moments.log_density(cells)
        ratio = after - before if correction is None else after - before + correction
        if not same_fit:
            fit = self.log_likelihood(cells=cells, seeds=(seeds := self._fresh_seeds()))
            ratio = ratio.add_(fit).sub_(self.fit)
        accepted = self.accepts(ratio)
        self.cells = torch.where(accepted[:, None], cells, self.cells)
        self._prior = torch.where(accepted, after, before)
        if not same_fit:
            self.fit = torch.where(accepted, fit, self.fit)
            self._take_seeds(accepted, seeds)
        return accepted

    def try_rate(self, index: int, steps: torch.Tensor) -> torch.Tensor:
        """`try_cells` for these steps, [chains, cells], in the logarithm of one varying rate."""
        cells = self.cells.clone()
        cells[:, index] *= steps.exp()
        return self.try_cells(cells, correction=steps)

    def try_chains(
        self, shared: torch.Tensor, ratio: torch.Tensor, cells: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Accept or reject for each whole chain. `ratio` holds all but the likelihood's part."""
        seeds = self._fresh_seeds() if self.likelihood.units == 1 else None
        fit = self.log_likelihood(shared, cells, seeds)
        accepted = self.accepts((fit - self.fit).sum(1) + ratio)
        self._take_seeds(accepted[:, None], seeds)
        self.shared = torch.where(accepted[:, None], shared, self.shared)
        self.fit = torch.where(accepted[:, None], fit, self.fit)
        if cells is not None:
            self.cells, self._prior = torch.where(accepted[:, None, None], cells, self.cells), None
        return accepted

    def try_population(self, new: Moments, ratio: torch.Tensor) -> torch.Tensor:
        """Accept or reject new moments for the cells as they are. `ratio` is the prior's."""
        before, after = self.cell_prior(), new.log_density(self.cells)
        volume = (new.log_volume - self.moments.log_volume).sum(1) * self.likelihood.units
        accepted = self.accepts((after - before).sum(1) + volume + ratio)
        self.set_population(new, accepted)
        self._prior = torch.where(accepted[:, None], after, before)
        return accepted

    def accepts(self, log_ratio: torch.Tensor) -> torch.Tensor:
        """The Metropolis test. A ratio that is not a number is a rejection."""
        return self.uniform(*log_ratio.shape).log_() < log_ratio

    def uniform(self, *shape: int) -> torch.Tensor:
        return self.shared.new_empty(shape).uniform_(generator=self.generator)

    def normal(self, *shape: int) -> torch.Tensor:
        return self.shared.new_empty(shape).normal_(generator=self.generator)

    def gamma(self, shape: torch.Tensor) -> torch.Tensor:
        # What torch.distributions.Gamma calls, but with a generator of our own.
        return torch._standard_gamma(shape.contiguous(), generator=self.generator)
