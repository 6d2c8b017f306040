"""The rows of `features.py`.

A case takes a size, prepares its input in the current folder, and returns what is to be timed: a
function, or the arguments of a `torchssa` command.
"""

import dataclasses
import functools
from pathlib import Path

import feature_models as made
import numpy as np
import torch
from feature_models import PLASMID, PROMOTER, REPORTER

import torchssa as ts

#: Name -> what grows, its small size, and the case.
CASES = {}


def case(name, unit, small, /, **fixed):
    def register(function):
        CASES[name] = unit, small, functools.partial(function, **fixed)
        return function

    return register


def grown(name, unit, small, function):
    case(name, unit, small)(function)


def written(name, text):
    Path(name).write_text(text)
    return name


def model_file(sections):
    return written("model.toml", made.toml_of(sections))


def table_file(table, name="table.csv"):
    table.to_excel(name, index=False) if name.endswith("xlsx") else table.to_csv(name, index=False)
    return name


def call(function, *args, **options):
    return functools.partial(function, *args, **options)


# Models
@case("load TOML", "reactions", 500)
def load_toml(n):
    return call(ts.load_model, model_file(made.relay(n)))


@case("load SBML", "reactions", 500)
def load_sbml(n):
    return call(ts.load_model, written("model.xml", made.sbml_of(made.relay(n))))


@case("conservation laws", "reactions", 500)
def conservation(n):
    return ts.Model(**made.relay(n)).conservation_laws


@case("command inspect", "reactions", 500)
def inspect(n):
    return ["inspect", model_file(made.relay(n))]


# Tables
@case("read snapshots", "rows", 50_000, name="table.csv")
@case("read snapshots, workbook", "rows", 2_000, name="table.xlsx")
def read_snapshots(n, name):
    return call(ts.read_snapshots, table_file(made.observed(PROMOTER, n, 5, True), name))


@case("read traces", "rows", 50_000)
def read_traces(n):
    return call(ts.read_traces, table_file(made.observed(PLASMID, n // 50, 50)))


@case("read traces, wide", "cells", 500)
def read_wide(n):
    table = made.observed(PLASMID, n, 50).pivot(index="time", columns="cell", values="foci")
    return call(ts.read_traces, table_file(table.add_prefix("cell_").reset_index()), wide="foci")


@case("read paths", "rows", 50_000)
def read_paths(n):
    return call(ts.read_paths, table_file(made.paths(n // 200).to_pandas().head(n)), 10)


@case("read expression", "genes", 3_000)
def read_expression(n):
    return call(ts.gp.read_expression, table_file(made.expression(n).reset_index()))


# Simulation
@case("simulate, cells", "cells", 20_000, points=20)
def simulate(cells, points):
    return call(ts.simulate, ts.Model(**PROMOTER), np.linspace(0, 12, points), cells, seed=1)


grown("simulate, times", "times", 200, lambda n: simulate(2_000, n))


@case("simulate, reactions", "reactions", 200)
def simulate_network(n):
    return call(ts.simulate, ts.Model(**made.relay(n)), [0.5, 1], 200, seed=1)


@case("simulate paths", "cells", 1_000)
def simulate_paths(n):
    return call(ts.simulate_paths, ts.Model(**made.receptor()), 10, n, seed=1)


@case("observe", "cells", 10_000)
def observe(n):
    cohort = ts.simulate(ts.Model(**PROMOTER), np.arange(20.0), n, seed=1)
    return call(cohort.observe, seed=2)


@case("command simulate", "cells", 10_000)
def simulate_command(n):
    options = f"--t-end 12 --points 21 --cells {n} --seed 1 --out cohort.nc --plot cohort.png"
    return ["simulate", model_file(PROMOTER), *options.split()]


# Likelihoods
def likelihood(sections, data, gradient=None, **options):
    """On a new copy of the data, so that the time includes preparing them."""
    model = ts.Model(**sections)

    def run():
        value = torch.tensor(float(model.parameters.get(gradient, 0)), requires_grad=True)
        given = {gradient: value} if gradient else {}
        found = ts.log_likelihood(model, dataclasses.replace(data), given, seed=1, **options)
        return found.backward() if gradient else found

    return run


def snapshots(sections, cells, points=4):
    return ts.read_snapshots(made.observed(sections, cells, points, snapshots=True))


def traces(sections, cells, points=12):
    return ts.read_traces(made.observed(sections, cells, points))


@case("likelihood of paths", "cells", 200)
def path_likelihood(n):
    return likelihood(made.receptor(), made.paths(n), "k_bind")


@case("likelihood of paths, hidden total", "molecules", 300)
def total_likelihood(n):
    return likelihood(made.receptor(n), made.paths(20, total=n), "k_bind")


@case("likelihood fsp, cells", "cells", 20_000, points=4)
def fsp_likelihood(cells, points):
    return likelihood(PROMOTER, snapshots(PROMOTER, cells, points), "k_tx", method="fsp")


grown("likelihood fsp, times", "times", 20, lambda n: fsp_likelihood(20_000, n))


@case("likelihood simulation", "cells", 2_000)
def simulated_likelihood(n):
    return likelihood(REPORTER, snapshots(REPORTER, n), method="simulation")


@case("likelihood particle, cells", "cells", 10, points=12)
def particle_likelihood(cells, points):
    return likelihood(PLASMID, traces(PLASMID, cells, points), method="particle", particles=500)


grown("likelihood particle, times", "times", 12, lambda n: particle_likelihood(10, n))


@case("likelihood lna, cells", "cells", 30, points=12)
def lna_likelihood(cells, points):
    return likelihood(REPORTER, traces(REPORTER, cells, points), method="lna")


grown("likelihood lna, times", "times", 12, lambda n: lna_likelihood(30, n))


@case("distribution, times", "times", 20)
def distribution(n):
    return call(ts.distribution, ts.Model(**PROMOTER), np.linspace(0, 12, n), "M")


@case("distribution, counts", "molecules", 40)
def wide_distribution(n):
    return call(ts.distribution, ts.Model(**PROMOTER), [3, 12], "M", parameters={"k_tx": 0.6 * n})


@case("expectation", "cells", 2_000)
def expectation(n):
    model, given = ts.Model(**PROMOTER), {"k_tx": torch.tensor(25.0, requires_grad=True)}
    return lambda: ts.expectation(model, [12], "M", n, parameters=given, seed=1).sum().backward()


# Fits
def fit(sections, data, unknown, **options):
    return call(ts.fit, ts.Model(**sections), data, unknown, seed=1, **options)


def fit_command(sections, data, options):
    table = table_file(data.to_pandas())
    return ["fit", model_file(sections), table, *f"{options} --seed 1 --out fit.nc".split()]


@case("fit paths", "cells", 30)
def fit_paths(n):
    return fit(made.receptor(), made.paths(n), ["k_off", "k_s", "Free"])


@case("fit paths, hidden total", "molecules", 1_000)
def fit_total(n):
    return fit(made.receptor(n), made.paths(30, total=n), ["k_off", "k_s", "Free"])


@case("fit fsp", "cells", 2_000)
def fit_fsp(n):
    return fit(PROMOTER, snapshots(PROMOTER, n), ["k_close", "k_tx"])


@case("fit simulation", "cells", 1_000)
def fit_simulation(n):
    return fit(REPORTER, snapshots(REPORTER, n), ["k_mature", "k_make"], method="simulation")


@case("fit particle, 200 iterations", "cells", 2)
def fit_particle(n):
    options = {"method": "particle", "particles": 100, "warmup": 100, "draws": 100}
    return fit(PLASMID, traces(PLASMID, n, 8), ["k_copy"], **options)


@case("fit lna, 200 iterations", "cells", 20)
def fit_lna(n):
    options = {"method": "lna", "warmup": 100, "draws": 100}
    return fit(REPORTER, traces(REPORTER, n), ["k_mature", "k_make"], **options)


@case("command fit paths", "cells", 30)
def fit_paths_command(n):
    return fit_command(made.receptor(), made.paths(n), "--t-end 10 --unknown k_off,k_s,Free")


@case("command fit snapshots", "cells", 10_000)
def fit_snapshots_command(n):
    return fit_command(PROMOTER, snapshots(PROMOTER, n), "--unknown k_close,k_tx --sampler map")


@case("command fit traces", "cells", 20)
def fit_traces_command(n):
    options = "--unknown k_mature,k_make --method lna --warmup 50 --draws 50"
    return fit_command(REPORTER, traces(REPORTER, n), options)


# A regulator's activity
def targets(genes, points=8):
    return ts.gp.read_expression(made.expression(genes, points))


@case("GP fit", "genes", 10, ess=200)
@case("GP optimum, genes", "genes", 30, ess=0)
def gp_fit(genes, ess, points=8):
    return call(ts.gp.fit, targets(genes, points), ess=ess)


grown("GP optimum, times", "times", 8, lambda n: gp_fit(5, 0, n))
grown("GP fit, times", "times", 8, lambda n: gp_fit(5, 200, n))


@case("GP rank", "genes", 10_000)
def gp_rank(n):
    return call(ts.gp.fit(targets(5), ess=0).rank, targets(n))


@case("command regulator", "genes ranked", 3_000)
def regulator_command(n):
    known, array = (table_file(made.expression(m).reset_index(), f"{m}.csv") for m in (5, n))
    return ["regulator", known, "--rank", array, "--out", "ranks.csv", "--plot", "activity.png"]


# Results
def cohort_of(cells):
    return ts.simulate(ts.Model(**PROMOTER), np.arange(20.0), cells, seed=1)


def posterior_of(cells):
    return fit(made.receptor(), made.paths(cells), ["k_s", "Free"], warmup=20, draws=100)()


def regulator_of(genes):
    return ts.gp.fit(targets(genes), ess=1)


def save(result_of, name, n):
    return call(result_of(n).save, name)


def load(result_of, n):
    result_of(n).save("result.nc")
    return call(ts.load, "result.nc")


def plot(result_of, kind, n):
    result = result_of(n)
    return lambda: result.plot(*kind).savefig("figure.png")


for name, unit, small, result_of in (
    ("cohort", "cells", 10_000, cohort_of),
    ("paths", "cells", 500, made.paths),
    ("posterior", "cells", 50, posterior_of),
    ("GP fit", "genes", 3, regulator_of),
):
    grown(f"save {name}", unit, small, call(save, result_of, "result.nc"))
    grown(f"load {name}", unit, small, call(load, result_of))
grown("save cohort, CSV", "cells", 2_000, call(save, cohort_of, "result.csv"))
grown("plot cohort", "cells", 10_000, call(plot, cohort_of, []))
grown("plot posterior", "cells", 50, call(plot, posterior_of, ["predictive"]))
grown("plot GP fit", "genes", 3, call(plot, regulator_of, ["genes"]))
