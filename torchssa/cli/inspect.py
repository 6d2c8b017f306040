"""`torchssa inspect`."""

from typing import Annotated

import typer

import torchssa as ts
from torchssa.cli.options import Boundary, Combinatorial, Source, SystemSize, names


def inspect(
    source: Source,
    system_size: SystemSize = None,
    boundary: Boundary = None,
    combinatorial: Combinatorial = False,
    kernel: Annotated[bool, typer.Option("--kernel", help="Show its generated source.")] = False,
) -> None:
    """Check a model, and show what it was read as."""
    from torchssa.model.description import describe
    from torchssa.simulation.methods import kernel_source

    model = ts.load_model(
        source, system_size=system_size, boundary=names(boundary), combinatorial=combinatorial
    )
    print(kernel_source(model) if kernel else describe(model))
