"""The gpytorch module that a fit's optimum describes, in the data's own units."""

from collections.abc import Mapping

import torch
from torch import Tensor

from torchssa.data.expression import Expression
from torchssa.gp.design import Units
from torchssa.gp.kernels import BasisKernel, LatentForceKernel
from torchssa.gp.models import LatentForceGP, WarpedGP
from torchssa.gp.paper import WARPS


def inputs_of(data: Expression) -> tuple[Tensor, Tensor]:
    """Rows (time, gene, replicate) and their readings, without the gaps."""
    present = ~data.values.isnan()
    gene, sample = present.nonzero().T
    return torch.stack([data.times[sample], gene, data.series_index[sample]], -1), data.values[
        present
    ]


def fitted_model(
    data: Expression, method: str, terms: int, optimum: Mapping[str, Tensor]
) -> LatentForceGP | WarpedGP:
    units, genes, (inputs, readings) = Units.of(data), len(data.genes), inputs_of(data)
    model: LatentForceGP | WarpedGP
    if method == "default":
        kernel = BasisKernel(genes, units.span, terms, start=units.start)
        known = (
            None if data.variances is None else data.variances[~data.values.isnan()].nan_to_num(0)
        )
        model = LatentForceGP(inputs, readings, kernel, known).double()
        model.likelihood.initialize(**{n: optimum[n] for n in ("additive", "multiplicative")})
        mean, sensitivity = optimum["baseline"], optimum["sensitivity"]
    else:
        warp = WARPS[method](units.level).double().initialize(raw=optimum["warp"])
        model = WarpedGP(inputs, readings, LatentForceKernel(genes, units.start), warp).double()
        model.likelihood.noise = optimum["warped_noise"] ** 2
        mean, sensitivity = optimum["warped_mean"], optimum["warped_sensitivity"]
    model.mean_module.initialize(baseline=mean)
    model.covar_module.initialize(
        decay=optimum["decay"], sensitivity=sensitivity, length=optimum["length"]
    )
    return model.eval()
