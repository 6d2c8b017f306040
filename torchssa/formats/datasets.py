"""Each kind of result as the groups of a netCDF file, and back."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
import xarray as xr

from torchssa.data.cohort import EXTRINSIC, SPECIES, Cohort, Run, Shard
from torchssa.data.cohort_summary import BIN, HISTOGRAM, Summary
from torchssa.data.expression import Expression
from torchssa.data.measurements import Measurements, Snapshots, Traces
from torchssa.data.origin import Origin
from torchssa.data.paths import Paths
from torchssa.data.tally import Tally
from torchssa.model.model import Model
from torchssa.model.priors import as_text
from torchssa.version import __version__

if TYPE_CHECKING:
    from torchssa.gp.result import RegulatorFit
    from torchssa.inference.posterior import Posterior

FORMAT_VERSION = 1

_CONDITION, _COLUMN = "condition:", "column:"


def model_of(tree: xr.DataTree) -> Model:
    return Model(**json.loads(tree.attrs["model"]))


def _model_json(model: Model) -> str:
    sections = model.sections
    for name, prior in sections.get("priors", {}).items():
        sections["priors"][name] = prior if isinstance(prior, str) else as_text(prior)
    return json.dumps(sections, default=lambda other: {"not_saved": repr(other)})


def _variables(
    prefix: str, axes: tuple[str, ...], tensors: Mapping[str, torch.Tensor]
) -> dict[str, Any]:
    # A slash would start a group.
    return {
        prefix + n.replace("/", "\N{DIVISION SLASH}"): (axes, v.cpu().numpy())
        for n, v in tensors.items()
    }


def _tensors(group: Any, prefix: str) -> dict[str, torch.Tensor]:
    return {
        name.removeprefix(prefix).replace("\N{DIVISION SLASH}", "/"): torch.tensor(variable.values)
        for name, variable in group.data_vars.items()
        if name.startswith(prefix)
    }


def stamp(kind: str) -> dict[str, Any]:
    """The attributes of every result file."""
    return {"kind": kind, "format_version": FORMAT_VERSION, "torchssa_version": __version__}


def run_attributes(run: Run) -> dict[str, Any]:
    return {
        "model": _model_json(run.model),
        "seed": run.seed,
        "method": run.method,
        "device": run.device,
        "max_events": run.max_events,
        "given": json.dumps(run.given),
        "stationary": int(run.stationary),
    } | ({"shard": json.dumps(asdict(run.shard))} if run.shard else {})


def run_of(tree: xr.DataTree) -> Run:
    about = tree.attrs
    return Run(
        model_of(tree),
        int(about["seed"]),
        about["method"],
        about["device"],
        int(about["max_events"]),
        json.loads(about["given"]),
        bool(about.get("stationary", 0)),
        Shard(**json.loads(about["shard"])) if "shard" in about else None,
    )


def _write_cohort(cohort: Cohort) -> xr.DataTree:
    return xr.DataTree(cohort.to_xarray().assign_attrs(run_attributes(cohort.run)))


def _write_summary(summary: Summary) -> xr.DataTree:
    """The exact sums are text, such as 7/4, so that summaries add up without rounding."""
    dataset, tallies = summary.to_xarray(), summary.tallies
    sums = [tally.sums.astype(str).astype(object) for tally in tallies.values()]
    dataset["sums"] = ("species", "power", "time"), np.array(sums)
    dataset["not_finite"] = ("species", "time"), np.array([t.beyond for t in tallies.values()])
    for name, tally in tallies.items():
        about = {"most_bins": tally.most_bins, "first": tally.first, "shift": tally.shift}
        dataset[HISTOGRAM + name].attrs = about
    return xr.DataTree(dataset.assign_attrs(run_attributes(summary.run)))


def _read_summary(tree: Any) -> Summary:
    tallies = {}
    columns = (tree[name].values for name in ("species", "sums", "not_finite"))
    for name, sums, beyond in zip(*columns, strict=True):
        counts, whole = tree[HISTOGRAM + name], tree[BIN + name].dtype.kind == "i"
        about = (int(counts.attrs[key]) for key in ("most_bins", "first", "shift"))
        most_bins, first, shift = about
        exact = np.frompyfunc(Fraction, 1, 1)(sums)
        tallies[str(name)] = Tally(whole, most_bins, first, shift, counts.values, exact, beyond)
    cells, events = int(tree.attrs["cells"]), int(tree.attrs["events"])
    return Summary(torch.tensor(tree["time"].values), tallies, cells, events, run_of(tree))


def _write_paths(paths: Paths) -> xr.DataTree:
    variables = {
        **_variables("", ("row",), {"time": paths.times}),
        **_variables("", ("cell",), {"rows": paths.offsets.diff()}),
        **_variables(SPECIES, ("row",), paths.columns),
        **_variables(_CONDITION, ("cell",), paths.conditions),
        **_variables(EXTRINSIC, ("cell",), paths.extrinsic),
    }
    return xr.DataTree(xr.Dataset(variables, {"cell": list(paths.labels)}, {"t_end": paths.t_end}))


def _read_paths(tree: Any) -> Paths:
    return Paths(
        times=torch.tensor(tree["time"].values),
        columns=_tensors(tree, SPECIES),
        offsets=torch.from_numpy(np.append(0, tree["rows"].values.cumsum())),
        t_end=float(tree.attrs["t_end"]),
        labels=tuple(map(str, tree["cell"].values)),
        conditions=_tensors(tree, _CONDITION),
        extrinsic=_tensors(tree, EXTRINSIC),
    )


def _write_measurements(data: Measurements) -> xr.DataTree:
    """Labels are stored as indices into a list of their texts."""
    rows = {"time": data.times.numpy()}
    texts = {}
    for index, (name, labels) in enumerate(data.labels.items()):
        rows[f"label:{index}"], distinct = pd.factorize(labels)
        texts[name] = distinct.tolist()
    about = {"labels": json.dumps(texts)}
    if data.origin:
        origin = dict(vars(data.origin))
        for name in ("lines", "wide_index"):
            if (values := origin.pop(name)) is not None:
                rows[name] = values
        about["origin"] = json.dumps(origin)
    variables = {name: ("row", values) for name, values in rows.items()}
    variables |= _variables(_COLUMN, ("row",), data.columns)
    if isinstance(data, Traces):
        variables |= {"cell_index": ("row", data.cell.numpy())}
        variables |= {"cell": ("cell", np.array(data.cell_names, object))}
    return xr.DataTree(xr.Dataset(variables, attrs=about))


def _measurements(tree: Any) -> dict[str, Any]:
    """The fields that snapshots and traces share."""
    labels = {
        name: np.array(texts, object)[tree[f"label:{index}"].values]
        for index, (name, texts) in enumerate(json.loads(tree.attrs["labels"]).items())
    }
    origin = None
    if "origin" in tree.attrs:
        about = json.loads(tree.attrs["origin"])
        about |= {name: tuple(about[name]) for name in ("spread", "wide_headers")}
        about |= {name: tree[name].values for name in ("lines", "wide_index") if name in tree}
        origin = Origin(**about)
    times, columns = torch.tensor(tree["time"].values), _tensors(tree, _COLUMN)
    return {"times": times, "columns": columns, "labels": labels, "origin": origin}


def _read_snapshots(tree: Any) -> Snapshots:
    return Snapshots(**_measurements(tree))


def _read_traces(tree: Any) -> Traces:
    names, cell = tuple(map(str, tree["cell"].values)), torch.tensor(tree["cell_index"].values)
    return Traces(**_measurements(tree), cell_names=names, cell=cell)


def _write_posterior(posterior: "Posterior") -> xr.DataTree:
    observed = posterior.observed
    about = {key: getattr(posterior, key) for key in ("seed", "sampler", "warmup", "thin")}
    about |= {"model": _model_json(posterior.model), "report": json.dumps(asdict(posterior.report))}
    if isinstance(observed, Measurements):
        kind, cell = type(observed).__name__.lower(), getattr(observed, "cell_names", ())
        data = WRITERS[kind](observed).to_dataset().assign_attrs(kind=kind)
    else:
        seen, cell = _variables(SPECIES, ("cell", "time"), observed.counts), observed.labels
        seen |= _variables(_CONDITION, ("cell",), observed.conditions)
        data = xr.Dataset(seen, {"cell": list(cell), "time": observed.times.numpy()})
    cells = _variables(EXTRINSIC, ("chain", "draw", "cell"), posterior.cells)
    groups = {
        "/": xr.Dataset(attrs=about),
        "posterior": posterior.to_xarray(),
        "cells": xr.Dataset(cells, {"cell": list(cell)} if cell else {}),
        "observed_data": data,
    }
    return xr.DataTree.from_dict(groups)


def _read_posterior(tree: Any) -> "Posterior":
    # Imported here, so that simulating and saving never load the statistics libraries.
    from torchssa.inference.posterior import Observed, Posterior
    from torchssa.inference.report import Report

    data, about = tree["observed_data"], tree.attrs
    if "kind" in data.attrs:
        observed = READERS[data.attrs["kind"]](data)
    else:
        times, labels = torch.tensor(data["time"].values), tuple(map(str, data["cell"].values))
        observed = Observed(times, _tensors(data, SPECIES), _tensors(data, _CONDITION), labels)
    draws = {n.removeprefix("parameter:"): v for n, v in _tensors(tree["posterior"], "").items()}
    settings = int(about["seed"]), about["sampler"], int(about["warmup"]), int(about["thin"])
    report, cells = (
        Report(**json.loads(about.get("report", "{}"))),
        _tensors(tree["cells"], EXTRINSIC),
    )
    return Posterior(model_of(tree), draws, cells, observed, *settings, report)


def _write_regulator(fit: "RegulatorFit") -> xr.DataTree:
    def group(values: Mapping[str, torch.Tensor], *lead: str) -> xr.Dataset:
        axes = {"coefficients": ("series", "term"), "warp": ("warp_parameter",)}
        variables = {
            name: ((*lead, *axes.get(name, ("gene",)))[: value.ndim], value.numpy())
            for name, value in values.items()
        }
        return xr.Dataset(variables, {"gene": list(fit.data.genes)})

    data, about = fit.data, {"method": fit.method, "terms": fit.terms, "ess": fit.ess}
    about |= {"anchor": json.dumps(fit.anchor), "converged": int(fit.converged)}
    tables = {"value": data.values} | (
        {} if data.variances is None else {"variance": data.variances}
    )
    samples = {
        "replicate": ("sample", list(data.replicates)),
        "time": ("sample", data.times.numpy()),
    }
    observed = xr.Dataset(
        _variables("", ("gene", "sample"), tables), samples | {"gene": list(data.genes)}
    )
    groups = {"optimum": group(fit.optimum), "draws": group(fit.draws, "draw")}
    return xr.DataTree.from_dict(groups | {"/": xr.Dataset(attrs=about), "observed_data": observed})


def _read_regulator(tree: Any) -> "RegulatorFit":
    from torchssa.gp.result import RegulatorFit

    observed, about = tree["observed_data"], tree.attrs
    genes, replicates = (tuple(observed[name].values) for name in ("gene", "replicate"))
    tables, times = _tensors(observed, ""), torch.tensor(observed["time"].values)
    return RegulatorFit(
        Expression(genes, replicates, times, tables["value"], tables.get("variance")),
        about["method"],
        json.loads(about["anchor"]),
        int(about["terms"]),
        _tensors(tree["optimum"], ""),
        _tensors(tree["draws"], ""),
        float(about["ess"]),
        bool(about["converged"]),
    )


#: A file's `kind`, which is its class in lower case -> how to write it.
WRITERS: dict[str, Callable[[Any], xr.DataTree]] = {
    "cohort": _write_cohort,
    "summary": _write_summary,
    "paths": _write_paths,
    "snapshots": _write_measurements,
    "traces": _write_measurements,
    "posterior": _write_posterior,
    "regulatorfit": _write_regulator,
}
#: The same -> how to read it. A cohort is read in chunks, by `StoredCohort`.
READERS: dict[str, Callable[[xr.DataTree], Any]] = {
    "summary": _read_summary,
    "paths": _read_paths,
    "snapshots": _read_snapshots,
    "traces": _read_traces,
    "posterior": _read_posterior,
    "regulatorfit": _read_regulator,
}
