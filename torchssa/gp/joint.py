"""The exact posterior of the default model's parameters and activity, as the sampler sees it.

A point is the density's coordinates and then a standard normal for each basis weight. A record has
the weights in their place. The map between the two only shapes the posterior: it need not be exact.
"""

import torch
from torch import Tensor

from torchssa.gp.default import Density
from torchssa.gp.laplace import Gaussian, posterior

Values = dict[str, Tensor]


class Joint:
    """The map is the weights' posterior, linearised near the expression `around`."""

    def __init__(self, density: Density, around: Tensor) -> None:
        self.density, self.around = density, around

    def __call__(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Their energies, and their records."""
        density = self.density
        values, scores = density.parameters(points, wide=True)
        own, white = points.tensor_split([density.size], -1)
        found, expression = self._mapped(own, values, white.unflatten(-1, (-1, density.terms)))
        misfit = density.warp(values).misfit(density.values, expression, density.present)
        energy = misfit + found.weights.square().sum(-1) / 2 + found.log_root
        prior = density.gene_priors(own, values, scores).sum(-1)
        prior = prior + own[..., -3:].square().sum(-1) / 2
        return energy.sum(-1) + prior, torch.cat([own, found.weights.flatten(-2)], -1)

    def points(self, records: Tensor) -> Tensor:
        own, weights = records.tensor_split([self.density.size], -1)
        mean, _, inverse_root = self._mapped(own, self.density.parameters(own)[0], None)[0]
        offsets = (weights.view_as(mean) - mean)[..., None]
        white = torch.linalg.solve_triangular(inverse_root.mT, offsets, upper=True)
        return torch.cat([own, white.flatten(-3)], -1)

    def _mapped(self, own: Tensor, values: Values, white: Tensor | None) -> tuple[Gaussian, Tensor]:
        """The weights, and the expression that they give."""
        regression = self.density.regression(values)
        found = regression.gaussian(self.around, white)
        return found, regression.expression(found.weights)


class FrozenJoint(Joint):
    """With many genes, the map regresses on the features of one `centre`, which are reduced once to
    a row for each wave. An evaluation then never holds a number for each reading and wave."""

    def __init__(self, density: Density, around: Tensor, centre: Tensor) -> None:
        super().__init__(density, around)
        values = density.named(centre)
        self._slope, target = density.regression(values).linearised(around)
        self._target = target + self._slope * density.by_reading(values["baseline"])
        design = self._slope[..., None] * density.responses(values).flatten(-3, -2)
        self._basis, self._root = torch.linalg.qr(design)
        self._coefficients = values["coefficients"]
        self._fitted = (self._root @ self._coefficients[..., None])[..., 0]
        # Each gene counts towards the common scale as much as it tells of the activity.
        shares = design.square().sum((2, 4)).unflatten(-1, (density.genes, -1)).sum(-1)
        self._shares = shares / shares.sum(-1, keepdim=True) / centre[..., 2:-3:3].square()

    def _mapped(self, own: Tensor, values: Values, white: Tensor | None) -> tuple[Gaussian, Tensor]:
        density = self.density
        scale = (own[..., 2:-3:3].square() * self._shares).sum(-1).sqrt()[..., None, None]
        misfit = self._target - self._slope * density.expression(values, self._coefficients / scale)
        target = self._fitted + torch.einsum("...i,...ij->...j", misfit, self._basis)
        amplitudes = density.waves.amplitudes(values["length"][..., None, None])
        features = density.waves.pinned(self._root * amplitudes, amplitudes)
        found = posterior(features, scale.expand_as(target), target, white)
        return found, density.expression(values, density.coefficients(values, found.weights))
