"""Expression of genes over time, in one or more replicate series."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from torchssa.model.errors import DataError, unknown


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """Readings of `genes` in samples, each of which has a replicate and a time.

    `values` and `variances` are [genes, samples], with NaN where there is none.
    """

    genes: tuple[str, ...]
    replicates: tuple[str, ...]
    times: torch.Tensor
    values: torch.Tensor
    variances: torch.Tensor | None = None

    def __post_init__(self) -> None:
        for name in ("genes", "replicates"):
            object.__setattr__(self, name, tuple(map(str, getattr(self, name))))
        shapes = dict.fromkeys(["values", "variances"], (len(self.genes), len(self.replicates)))
        for name, shape in (shapes | {"times": (len(self.replicates),)}).items():
            if (given := getattr(self, name)) is not None:
                tensor = torch.as_tensor(given, dtype=torch.float64).detach().cpu().contiguous()
                if tensor.shape != shape:
                    raise DataError(f"{name} has shape {list(tensor.shape)}, not {list(shape)}.")
                object.__setattr__(self, name, tensor)
        if len(set(self.genes)) < len(self.genes):
            raise DataError("each gene must have a name of its own.")
        if self.values.isinf().any() or not self.times.isfinite().all():
            raise DataError("times and values must be finite; NaN marks a missing value.")
        if self.variances is not None and (self.variances.isinf() | (self.variances < 0)).any():
            raise DataError("variances must be finite and not negative.")

    @property
    def series(self) -> tuple[str, ...]:
        """The replicates' labels, each once."""
        return tuple(dict.fromkeys(self.replicates))

    @property
    def series_index(self) -> torch.Tensor:
        """Each sample's place in `series`."""
        places = {label: place for place, label in enumerate(self.series)}
        return torch.tensor([places[label] for label in self.replicates])

    def select(self, genes: Sequence[str]) -> "Expression":
        """The same samples of only these genes."""
        places = {gene: place for place, gene in enumerate(self.genes)}
        for gene in genes:
            if gene not in places:
                raise DataError(unknown("gene", gene, self.genes))
        rows = [places[gene] for gene in genes]
        variances = None if self.variances is None else self.variances[rows]
        return replace(self, genes=tuple(genes), values=self.values[rows], variances=variances)

    def without_variances(self) -> "Expression":
        return replace(self, variances=None)

    def __repr__(self) -> str:
        return (
            f"Expression({len(self.genes):,} genes, {len(self.times)} samples, "
            f"{len(self.series)} replicates)"
        )
