"""The latent-force mean and kernels, as gpytorch modules.

An input row is (time, gene, ...). Genes count from 0, and `ACTIVITY` stands for the regulator
itself. Any further columns, such as a replicate's number, label independent series. Before
`start`, every gene rests at its baseline.
"""

from typing import Any

import gpytorch
import torch
from linear_operator.operators import LowRankRootLinearOperator, MatmulLinearOperator
from torch import Tensor

from torchssa.gp.basis import LEAST_TERMS, Waves
from torchssa.gp.integrals import response_with_activity, response_with_response
from torchssa.gp.positive import PositiveValue
from torchssa.model.errors import ModelError

ACTIVITY = -1


def _of_genes(values: Tensor, x: Tensor, for_activity: float) -> Tensor:
    """Each row's own entry of `values` [..., genes]."""
    if x.shape[-1] < 2:
        raise ModelError("a latent-force input needs two columns: the time, and the gene's number.")
    genes, count = x[..., 1], values.shape[-1]
    if (wrong := (genes != genes.round()) | (genes < ACTIVITY) | (genes >= count)).any():
        raise ModelError(
            f"an input's second column is {float(genes[wrong][0]):g}. It must number a gene from 0 "
            f"to {count - 1}, or be {ACTIVITY} for the activity."
        )
    batch = torch.broadcast_shapes(values.shape[:-1], genes.shape[:-1])
    padded = torch.nn.functional.pad(values, (1, 0), value=for_activity).to(x.dtype)
    return padded.expand(*batch, -1).gather(-1, (genes.long() + 1).expand(*batch, -1))


class LatentForceMean(gpytorch.means.Mean):  # type: ignore[misc]
    """Each gene's `baseline`, its basal rate over its decay rate; and 0 for the activity."""

    def __init__(self, genes: int, batch_shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.register_parameter("baseline", torch.nn.Parameter(torch.zeros(*batch_shape, genes)))

    def forward(self, x: Tensor) -> Tensor:
        return _of_genes(self.baseline, x, 0)


class _Kinetics(gpytorch.kernels.Kernel):  # type: ignore[misc]
    """`decay` and `sensitivity` [..., genes], and the activity's `length` [..., 1]."""

    decay, length = PositiveValue(), PositiveValue()

    def __init__(self, genes: int, start: float = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.start, shape = start, (*self.batch_shape, genes)
        PositiveValue.register(self, shape, decay=1.0)
        PositiveValue.register(self, (*self.batch_shape, 1), length=1.0)
        self.register_parameter("sensitivity", torch.nn.Parameter(torch.ones(shape)))

    def _rows(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each row's time since the start, decay and sensitivity, and whether it is a gene's."""
        decay, sensitivity = (_of_genes(part, x, 1) for part in (self.decay, self.sensitivity))
        time, is_gene = x[..., 0] - self.start, x[..., 1] != ACTIVITY
        return time.masked_fill(is_gene & (time < 0), 0), decay, sensitivity, is_gene


class LatentForceKernel(_Kinetics):
    """The exact covariance of dx/dt = B + S f - D x, if f has kernel exp(-(t - s)² / length²)."""

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        # In single precision the closed forms would lose most of their digits.
        one, two, length = self._rows(x1.double()), self._rows(x2.double()), self.length.double()
        labels = x1[..., 2:], x2[..., 2:]
        if not diag:
            one = tuple(part[..., None] for part in one)  # type: ignore[assignment]
            two = tuple(part[..., None, :] for part in two)  # type: ignore[assignment]
            length, labels = length[..., None], (x1[..., None, 2:], x2[..., None, :, 2:])
        (t, decay_t, gain_t, gene_t), (s, decay_s, gain_s, gene_s) = one, two
        since_t, since_s = t * gene_t, s * gene_s
        unit = response_with_response(decay_t, since_t, decay_s, since_s, length)
        if not (gene_t.all() and gene_s.all()):
            unit = (
                unit
                + response_with_activity(decay_t, since_t, s, length) * ~gene_s
                + response_with_activity(decay_s, since_s, t, length) * ~gene_t
                + torch.exp(-(((t - s) / length) ** 2)) * ~(gene_t | gene_s)
            )
        return (gain_t * gain_s * unit * torch.eq(*labels).all(-1)).to(x1.dtype)


class BasisKernel(_Kinetics):
    """The same with rank `terms` in each series, for times from `start` to `start + span`.

    If `pinned`, the activity is 0 at the start.
    """

    def __init__(
        self, genes: int, span: float, terms: int = LEAST_TERMS, pinned: bool = True, **options: Any
    ) -> None:
        super().__init__(genes, **options)
        self.span, self.terms, self.pinned = span, terms, pinned

    def features(self, *inputs: Tensor) -> list[Tensor]:
        """For each input, [..., rows, series * terms], over the series that any of them has."""
        labels = [x[..., 2:] if x.shape[-1] > 2 else 0 * x[..., :1] for x in inputs]
        series = torch.cat([label.flatten(0, -2) for label in labels]).detach().unique(dim=0)
        return [
            (
                (label[..., None, :] == series).all(-1)[..., None] * self._own(x)[..., None, :]
            ).flatten(-2)
            for x, label in zip(inputs, labels, strict=True)
        ]

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Any:
        one, two = self.features(x1, x2)
        if diag:
            return (one * two).sum(-1)
        if x1.shape == x2.shape and torch.equal(x1, x2):
            return LowRankRootLinearOperator(one)
        return MatmulLinearOperator(one, two.mT)

    def _own(self, x: Tensor) -> Tensor:
        time, decay, sensitivity, is_gene = self._rows(x)
        if ((time < -1e-6 * self.span) | (time > (1 + 1e-6) * self.span)).any():
            raise ModelError(
                f"this BasisKernel holds from time {self.start:g} to {self.start + self.span:g}. "
                "Give it a longer span, or use LatentForceKernel."
            )
        waves = Waves(time / self.span, self.terms)
        amplitudes = waves.amplitudes(self.length.to(x.dtype) / self.span)
        response = waves.response(
            decay * self.span, self.span * sensitivity[..., None] * amplitudes
        )
        rows = torch.where(is_gene[..., None], response, amplitudes * waves.sine)
        return waves.pinned(rows, amplitudes) if self.pinned else rows
