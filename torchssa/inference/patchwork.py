"""Fresh proposals from a mixture of local Gaussians, for a posterior with curved ridges."""

import torch
from torch import Tensor

from torchssa.inference.coordinates import Coordinates
from torchssa.inference.state import Block, State

_PATCHES, _SHARE, _REPEATS = 100, 0.08, 2


class Patchwork(Block):
    """`draws` of the coordinates, [draws, coordinates], show roughly where the posterior lies."""

    def __init__(self, coordinates: Coordinates, draws: Tensor) -> None:
        scores = draws @ torch.linalg.cholesky(_covariance(draws)).inverse().T
        spaced = torch.linspace(0, len(draws) - 1, _PATCHES).long()
        near = torch.cdist(scores[spaced], scores).topk(int(_SHARE * len(draws)), largest=False)
        patches = draws[near.indices]
        self._coordinates, self._centres = coordinates, patches.mean(1).lerp(draws[spaced], 0.5)
        self._roots = 1.15 * torch.linalg.cholesky(_covariance(patches) + 1e-3 * _covariance(draws))
        self._whiten = self._roots.inverse()

    def _log_density(self, points: Tensor) -> Tensor:
        scores = (points - self._centres[:, None]) @ self._whiten.mT
        volumes = self._whiten.diagonal(dim1=1, dim2=2).log().sum(1, keepdim=True)
        return (volumes - scores.square().sum(2) / 2).logsumexp(0)

    def step(self, state: State, gain: float) -> None:
        for _ in range(_REPEATS):
            now, patch = (
                self._coordinates.unconstrained(state.shared),
                (state.uniform(state.chains) * _PATCHES).long(),
            )
            new = self._centres[patch] + (self._roots[patch] @ state.normal(*now.shape, 1))[..., 0]
            both = torch.cat([new, now])
            values, priors = self._coordinates.constrained(both)
            ratio = torch.sub(*(priors - self._log_density(both)).chunk(2))
            state.try_chains(values[: len(new)], ratio)


def _covariance(draws: Tensor) -> Tensor:
    centred = draws - draws.mean(-2, keepdim=True)
    return centred.mT @ centred / draws.shape[-2]
