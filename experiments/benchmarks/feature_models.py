"""Models and data for `features.py`, made up for it: nothing in torchssa was tuned to them."""

import json

import numpy as np
import pandas as pd

import torchssa as ts

#: A promoter that must be primed before it opens, under a drug that wears off.
PROMOTER = {
    "reactions": [
        "Closed -> Primed : k_prime * drug",
        "Primed -> Open : 2",
        "Open -> Closed : k_close",
        "Open -> Open + M : k_tx",
        "M -> : 0.6",
    ],
    "species": {"Closed": 1},
    "parameters": {"k_prime": 1.5, "k_close": 0.8, "k_tx": 25},
    "inputs": {"drug": {"formula": "0.2 + exp(-t / 4)"}},
    "observations": {"spots": "Binomial(M, 0.8)"},
}

#: A fluorophore that matures slowly, made at a rate that differs between cells.
REPORTER = {
    "reactions": ["-> Dark : k_make", "Dark -> Bright : k_mature", "Bright -> : 0.15"],
    "parameters": {"k_mature": 0.7, "sigma": 12},
    "variability": [{"names": ["k_make"], "median": [60], "log_cov": [[0.09]]}],
    "observations": {"light": "Normal(Bright + 30, sigma)"},
}

#: Plasmids that copy themselves under negative feedback, at low counts.
PLASMID = {
    "reactions": ["P -> 2 P := k_copy * P / (1 + P / 8)", "P -> : k_loss", "-> P : 0.2"],
    "species": {"P": 6},
    "parameters": {"k_copy": 0.9, "k_loss": 0.4},
    "observations": {"foci": "Normal(P, 2)"},
}


def receptor(total=60):
    """Receptors that bind a ligand and then signal. About 20 are bound, whatever their `total`."""
    return {
        "reactions": ["Free <-> Bound : k_bind, k_off", "Bound -> Bound + S : k_s", "S -> : 0.5"],
        "parameters": {"k_bind": 10 / (total - 20), "k_off": 0.5, "k_s": 0.4},
        "variability": [{"names": ["Free"], "median": [total], "log_cov": [[0.1]]}],
    }


def relay(reactions):
    """Kinases that each activate the next, with a conserved total, rates and a readout each."""
    stages = range(reactions // 2)
    return {
        "reactions": [
            line
            for n in stages
            for line in (
                f"K{n} -> A{n} := on{n} * K{n} * (1 + A{stages[n - 1]})",
                f"A{n} -> K{n} := off{n} * A{n}",
            )
        ],
        "species": {f"{form}{n}": 10 for n in stages for form in "KA"},
        "parameters": {f"{k}{n}": 0.1 + v + n % 7 / 50 for n in stages for k, v in _RELAY_RATES},
        "derived": {f"share{n}": f"A{n} / (A{n} + K{n})" for n in stages},
    }


_RELAY_RATES = (("on", 0), ("off", 1))


def toml_of(sections):
    def value(item):
        if isinstance(item, dict):
            return "{" + ", ".join(f"{key} = {value(own)}" for key, own in item.items()) + "}"
        return f"[{', '.join(map(value, item))}]" if isinstance(item, list) else json.dumps(item)

    return "\n".join(f"{section} = {value(entries)}" for section, entries in sections.items())


def sbml_of(sections):
    """Of a model whose reactions are written with ':=' and have one species on each side."""
    import libsbml

    document = libsbml.SBMLDocument(2, 4)
    model = document.createModel("relay")
    compartment = model.createCompartment()
    compartment.setId("cell"), compartment.setSize(1)
    for name, count in sections["species"].items():
        species = model.createSpecies()
        species.setId(name), species.setCompartment("cell"), species.setInitialAmount(count)
    for name, value in sections["parameters"].items():
        parameter = model.createParameter()
        parameter.setId(name), parameter.setValue(value)
    for index, line in enumerate(sections["reactions"]):
        reactant, _, product, _, law = line.split(maxsplit=4)
        reaction = model.createReaction()
        reaction.setId(f"r{index}"), reaction.setReversible(False)
        reaction.createReactant().setSpecies(reactant)
        reaction.createProduct().setSpecies(product)
        reaction.createKineticLaw().setMath(libsbml.parseL3Formula(law))
    return libsbml.writeSBMLToString(document)


def observed(sections, cells, points, snapshots=False):
    """A table of measurements at evenly spaced times up to 12."""
    times = np.linspace(0, 12, points + 1)[1:]
    cohort = ts.simulate(ts.Model(**sections), times, cells, seed=1)
    return cohort.observe(seed=2, snapshots=snapshots)


def paths(cells, t_end=10, total=60):
    return ts.simulate_paths(ts.Model(**receptor(total)), t_end, cells, seed=1).hide("Free")


def expression(genes, points=8, replicates=2):
    """A table of genes by samples, under a regulator that rises and fades over 14 hours."""
    rng, times, columns = np.random.default_rng(0), np.linspace(0, 14, points), {}
    decay, level, gain = np.exp(rng.normal([-0.7, 5, 0], [0.6, 1, 0.5], (genes, 3))).T[..., None]
    gain *= np.where(np.arange(genes) % 4 == 3, -0.2, 1)[:, None]
    for replicate in range(1, replicates + 1):
        # The response to exp(-slow * t) - exp(-0.6 * t).
        response = sum(
            sign * (np.exp(-rate * times) - np.exp(-decay * times)) / (decay - rate)
            for sign, rate in ((1, 0.1 + 0.05 * replicate), (-1, 0.6))
        )
        exact = level * (1 + 3 * gain * decay * response)
        readings = ts.gp.durbin_noise(exact, 5, 0.08, seed=replicate).numpy()
        columns |= {f"r{replicate}_t{t:g}": own for t, own in zip(times, readings.T, strict=True)}
    return pd.DataFrame(columns, pd.Index([f"g{gene}" for gene in range(genes)], name="gene"))
