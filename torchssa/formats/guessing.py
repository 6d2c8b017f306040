"""Telling snapshots from traces, for the command line."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchssa.data.measurements import Measurements
from torchssa.formats.measurements import read_snapshots, read_traces
from torchssa.model.errors import DataError


def read_measurements(path: Path, kind: str | None, options: Mapping[str, Any]) -> Measurements:
    """Without a `kind`, a long table holds traces if it reads as cells seen more than once, and a
    wide one holds snapshots if its headers are times."""
    if kind == "traces" or "cell" in options:
        if kind == "snapshots":
            raise DataError("snapshots have no cell column: each row is a cell of its own.")
        return read_traces(path, **options)
    if kind == "snapshots":
        return read_snapshots(path, **options)
    found, errors = {}, []
    for name, reader in (("snapshots", read_snapshots), ("traces", read_traces)):
        try:
            found[name] = reader(path, **options)
        except DataError as error:
            errors.append(str(error))
    if not found:
        as_traces = f" As traces: {errors[1]}" * (errors[0] != errors[1])
        raise DataError(errors[0] + as_traces)
    traces = found.get("traces")
    if traces and (
        "snapshots" not in found or ("wide" not in options and traces.cells < len(traces))
    ):
        return traces
    return found["snapshots"]
