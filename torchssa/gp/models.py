"""The latent-force models as gpytorch modules. Inputs are rows (time, gene, replicate)."""

from typing import Any

import gpytorch
import torch
from gpytorch.distributions import MultivariateNormal
from linear_operator.operators import RootLinearOperator
from torch import Tensor

from torchssa.gp.kernels import BasisKernel, LatentForceKernel, LatentForceMean
from torchssa.gp.laplace import Regression
from torchssa.gp.noise import AsinhLikelihood
from torchssa.gp.positive import logarithmic
from torchssa.gp.warps import Warp


class LatentForceGP(gpytorch.models.GP):  # type: ignore[misc]
    """The default model: kinetics on the true scale, and the warp in the likelihood.

    A call gives the prior in training mode, and otherwise the posterior's Laplace approximation.
    """

    def __init__(
        self, inputs: Tensor, readings: Tensor, kernel: BasisKernel, variances: Tensor | None = None
    ) -> None:
        super().__init__()
        self.covar_module, self.likelihood = kernel, AsinhLikelihood(kernel.batch_shape)
        self.mean_module = LatentForceMean(kernel.sensitivity.shape[-1], kernel.batch_shape)
        for name, value in (("inputs", inputs), ("readings", readings), ("variances", variances)):
            self.register_buffer(name, value)

    def forward(self, x: Tensor) -> MultivariateNormal:
        if self.training:
            return MultivariateNormal(self.mean_module(x), self.covar_module(x))
        seen, features = self.covar_module.features(self.inputs, x)
        regression = self._regression(seen)
        weights, _, inverse_root = regression.gaussian(regression.laplace()[1])
        mean = self.mean_module(x) + (features @ weights[..., None])[..., 0]
        return MultivariateNormal(mean, RootLinearOperator(features @ inverse_root.mT))

    def log_marginal(self) -> Tensor:
        """log p(readings), differentiable in every hyperparameter."""
        return -self._regression(*self.covar_module.features(self.inputs)).laplace()[0]

    def _regression(self, features: Tensor) -> Regression:
        mean, warp = self.mean_module(self.inputs), self.likelihood.warp(self.variances)
        return Regression(features, mean, self.readings, torch.ones_like(mean), warp)


class WarpedGP(gpytorch.models.ExactGP):  # type: ignore[misc]
    """The paper's model: an exact latent-force GP on warped readings. It predicts warped values."""

    def __init__(
        self, inputs: Tensor, readings: Tensor, kernel: LatentForceKernel, warp: Warp
    ) -> None:
        # The default constraint would keep the noise variance above 1e-4.
        noise = gpytorch.likelihoods.GaussianLikelihood(
            noise_constraint=logarithmic(), batch_shape=kernel.batch_shape
        )
        super().__init__(inputs, warp(readings).detach(), noise)
        self.covar_module, self.warp = kernel, warp
        self.mean_module = LatentForceMean(kernel.sensitivity.shape[-1], kernel.batch_shape)
        self.register_buffer("readings", readings)

    def forward(self, x: Tensor) -> MultivariateNormal:
        return MultivariateNormal(self.mean_module(x), self.covar_module(x))

    def __call__(self, *inputs: Tensor) -> Any:
        self.train_targets = self.warp(self.readings).detach()
        with _exactly():
            return super().__call__(*inputs)

    def log_marginal(self) -> Tensor:
        """log p(readings): the warped readings' density times the warp's slopes."""
        with _exactly():
            warped = self.likelihood(self.forward(*self.train_inputs))
            jacobian = self.warp.log_slope(self.readings).sum(-1)
            return warped.log_prob(self.warp(self.readings)) + jacobian


def _exactly() -> Any:
    """Past 800 points, gpytorch would otherwise turn to random, iterative solves."""
    return gpytorch.settings.fast_computations(False, False, False)
