"""A hidden regulator's activity from its targets' expression, by latent-force GPs."""

from torchssa.data.expression import Expression
from torchssa.formats.expression import read_expression
from torchssa.gp.fitting import METHODS, fit
from torchssa.gp.kernels import ACTIVITY, BasisKernel, LatentForceKernel, LatentForceMean
from torchssa.gp.models import LatentForceGP, WarpedGP
from torchssa.gp.noise import AsinhLikelihood, durbin_noise
from torchssa.gp.result import RegulatorFit
from torchssa.gp.warps import AsinhWarp, LogWarp, TanhWarp, Warp

__all__ = [
    "ACTIVITY",
    "METHODS",
    "AsinhLikelihood",
    "AsinhWarp",
    "BasisKernel",
    "Expression",
    "LatentForceGP",
    "LatentForceKernel",
    "LatentForceMean",
    "LogWarp",
    "RegulatorFit",
    "TanhWarp",
    "Warp",
    "WarpedGP",
    "durbin_noise",
    "fit",
    "read_expression",
]
