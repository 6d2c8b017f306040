"""The paper's warps z = h(y), under which readings are taken to be Gaussian."""

import math
from typing import ClassVar

import gpytorch
import torch
from torch import Tensor


class Warp(gpytorch.Module):  # type: ignore[misc]
    """The identity, and the base of the others. A warp acts on readings divided by `scale`.

    Its parameters are `raw` [..., k]. `LIMITS` gives each one's bounds and start in a fit.
    """

    LIMITS: ClassVar[tuple[tuple[float, float, float], ...]] = ()

    def __init__(self, scale: float = 1.0, batch_shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.scale = scale
        starts = torch.tensor([start for *_, start in self.LIMITS])
        self.register_parameter("raw", torch.nn.Parameter(starts.repeat(*batch_shape, 1)))

    @staticmethod
    def of(y: Tensor, *raw: Tensor) -> tuple[Tensor, Tensor]:
        """h(y) and log h'(y)."""
        return y, torch.zeros_like(y)

    @staticmethod
    def undo(z: Tensor, *raw: Tensor) -> Tensor:
        return z

    def forward(self, y: Tensor) -> Tensor:
        return self.of(y / self.scale, *self._raw())[0]

    def log_slope(self, y: Tensor) -> Tensor:
        """What to add to the log density of h(y) to get that of y."""
        return self.of(y / self.scale, *self._raw())[1] - math.log(self.scale)

    def inverse(self, z: Tensor) -> Tensor:
        return self.scale * self.undo(z, *self._raw())

    def _raw(self) -> tuple[Tensor, ...]:
        return self.raw[..., None].unbind(-2)


class LogWarp(Warp):
    @staticmethod
    def of(y: Tensor, *raw: Tensor) -> tuple[Tensor, Tensor]:
        return y.log(), -y.log()

    @staticmethod
    def undo(z: Tensor, *raw: Tensor) -> Tensor:
        return z.exp()


class AsinhWarp(Warp):
    """asinh(alpha + beta y), with `raw` = (alpha, log beta). The paper's gamma changes nothing."""

    LIMITS = ((-3.0, 3.0, 0.0), (-4.6, 4.6, 0.0))

    @staticmethod
    def of(y: Tensor, *raw: Tensor) -> tuple[Tensor, Tensor]:
        inner = raw[0] + raw[1].exp() * y
        return inner.asinh(), raw[1] - inner.square().log1p() / 2

    @staticmethod
    def undo(z: Tensor, *raw: Tensor) -> Tensor:
        return (z.sinh() - raw[0]) / raw[1].exp()


class TanhWarp(Warp):
    """y + the sum of two terms a tanh(b (y + c)), with `raw` = (log a, log b, c) of each."""

    LIMITS = tuple(
        limits
        for centre in (0.0, -1.0)
        for limits in ((-4.6, 2.3, -1.0), (-2.3, 2.3, 0.0), (-4.0, 4.0, centre))
    )

    @staticmethod
    def of(y: Tensor, *raw: Tensor) -> tuple[Tensor, Tensor]:
        z, slope = y, torch.ones_like(y)
        for log_a, log_b, c in (raw[:3], raw[3:]):
            bend = torch.tanh(log_b.exp() * (y + c))
            z, slope = z + log_a.exp() * bend, slope + (log_a + log_b).exp() * (1 - bend**2)
        return z, slope.log()

    @staticmethod
    def undo(z: Tensor, *raw: Tensor) -> Tensor:
        """By bisection. A last Newton step carries the gradient."""
        y, reach = z.detach(), (raw[0].exp() + raw[3].exp()).detach()
        with torch.no_grad():
            for halving in range(1, 50):
                y = y + reach / 2**halving * torch.sign(z - TanhWarp.of(y, *raw)[0])
        warped, log_slope = TanhWarp.of(y, *raw)
        return y + (z - warped) / log_slope.exp()
