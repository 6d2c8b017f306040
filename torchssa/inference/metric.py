"""Square roots of covariances that cost time linear in the number of coordinates."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Metric:
    """Small blocks on the diagonal, after a dense map of a few directions. One for each problem.

    `blocks` is [problems, blocks, size, size], `directions` [problems, blocks * size, k] with
    orthonormal columns, and `stretch` [problems, k, k]. Vectors are [problems, n, coordinates];
    coordinates past the blocks' are left as they are.
    """

    blocks: Tensor
    directions: Tensor
    stretch: Tensor

    def __getitem__(self, problems: Tensor) -> "Metric":
        return Metric(self.blocks[problems], self.directions[problems], self.stretch[problems])

    def spread(self, white: Tensor) -> Tensor:
        """Standard normal vectors to vectors with this covariance."""
        head, tail = white.tensor_split([self.directions.shape[1]], -1)
        return torch.cat([_by_block(self.blocks, self._along(head, self.stretch.mT)), tail], -1)

    def whiten_gradient(self, gradient: Tensor) -> Tensor:
        """The transpose of `spread`."""
        head, tail = gradient.tensor_split([self.directions.shape[1]], -1)
        return torch.cat([self._along(_by_block(self.blocks.mT, head), self.stretch), tail], -1)

    def covariance_times(self, vectors: Tensor) -> Tensor:
        """For one vector of each problem, [problems, coordinates]."""
        return self.spread(self.whiten_gradient(vectors[:, None]))[:, 0]

    def refitted(self, points: Tensor, gradients: Tensor) -> "Metric":
        """The stretch that suits these draws and their gradients; exact for a Gaussian."""
        size = self.directions.shape[1]
        along = _by_block(self.blocks.inverse(), points[..., :size]) @ self.directions
        slopes = _by_block(self.blocks.mT, gradients[..., :size]) @ self.directions
        # The present metric counts as one more draw, which keeps both matrices regular.
        present = self.stretch @ self.stretch.mT
        spread, stiffness = _scatter(along) + present, _scatter(slopes) + present.inverse()
        root = _power(stiffness, 0.5)
        covariance = root.inverse() @ _power(root @ spread @ root, 0.5) @ root.inverse()
        return replace(self, stretch=_power(covariance, 0.5))

    def _along(self, vectors: Tensor, matrix: Tensor) -> Tensor:
        inside = vectors @ self.directions
        return vectors + (inside @ matrix - inside) @ self.directions.mT


def _by_block(blocks: Tensor, vectors: Tensor) -> Tensor:
    return (blocks[:, None] * vectors.unflatten(-1, (blocks.shape[1], 1, -1))).sum(-1).flatten(-2)


def _scatter(rows: Tensor) -> Tensor:
    centred = rows - rows.mean(1, keepdim=True)
    return centred.mT @ centred


def _power(matrix: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    values = values.clamp(min=1e-14 * values[..., -1:])
    return vectors * values[..., None, :] ** exponent @ vectors.mT
