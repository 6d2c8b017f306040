"""Other exact simulators, each set up as it runs fastest.

A peer is a function of (model, times) that does all its loading and compiling, and returns
`run(cells)`, which gives the last counts as [cells, species]. Only `run` is timed.
"""

import math
import time
from contextlib import suppress

import bngsim
import gillespy2
import libsbml
import numpy as np
import rebop
import roadrunner

from torchssa.model.evaluation import evaluate
from torchssa.model.expression import number, substitute, symbol, symbols
from torchssa.model.syntax import to_text


def _law(model, reaction):
    """The propensity, with numbers in place of parameters."""
    return to_text(_numeric(model, reaction)).replace("**", "^")


def _numeric(model, reaction):
    named = [found for found in symbols(reaction.propensity) if found.value in model.parameters]
    return substitute(reaction.propensity, {s: number(model.parameters[s.value]) for s in named})


def _constant(model, reaction):
    """k, if the law is k * S * (S - 1) and the like in the reactants: peers are fastest on that."""
    law = _numeric(model, reaction)
    if {found.value for found in symbols(law)} != set(reaction.reactants):
        return None
    counts = {
        name: np.array([23.0, 170.0, 4e3]) + j**2 for j, name in enumerate(reaction.reactants)
    }
    falling = [counts[name] - j for name, order in reaction.reactants.items() for j in range(order)]
    found = evaluate([law], {symbol(name): own for name, own in counts.items()})[0]
    ratios = np.ravel(found / math.prod(falling))
    return float(ratios[0]) if np.allclose(ratios, ratios[0], 1e-12, 0) else None


def _molecules(side):
    return [name for name, count in side.items() for _ in range(count)]


def _sbml(model, powers):
    """With `powers`, mass action is written as k*S*S, the form that bngsim makes elementary."""
    document = libsbml.SBMLDocument(2, 4)
    sbml = document.createModel()
    compartment = sbml.createCompartment()
    compartment.setId("cell")
    compartment.setSize(1)
    for name, count in model.species.items():
        species = sbml.createSpecies()
        species.setId(name)
        species.setCompartment("cell")
        species.setInitialAmount(count)
        species.setHasOnlySubstanceUnits(True)
    for index, reaction in enumerate(model.reactions):
        channel = sbml.createReaction()
        channel.setId(f"r{index}")
        channel.setReversible(False)
        for side, create in (
            (reaction.reactants, channel.createReactant),
            (reaction.products, channel.createProduct),
        ):
            for name, count in side.items():
                reference = create()
                reference.setSpecies(name)
                reference.setStoichiometry(count)
        law = _law(model, reaction)
        for found in symbols(reaction.propensity):
            if found.value in model.species and found.value not in reaction.reactants:
                channel.createModifier().setSpecies(found.value)
        if powers and (value := _constant(model, reaction)) is not None:
            constant = sbml.createParameter()
            constant.setId(f"k{index}")
            constant.setValue(value)
            law = " * ".join([f"k{index}", *_molecules(reaction.reactants)])
        channel.createKineticLaw().setMath(libsbml.parseL3Formula(law))
    return libsbml.writeSBMLToString(document)


def bngsim_peer(model, times):
    loaded = bngsim.Model.from_sbml_string(_sbml(model, powers=True))
    simulator = bngsim.Simulator(loaded, method="ssa")
    order = [loaded.species_names.index(name) for name in model.species]

    def run(cells):
        results = simulator.run_replicates(cells, (0, times[-1]), len(times), seed=1, squeeze=True)
        return np.reshape(results.species, (cells, len(times), -1))[:, -1, order]

    return run


def _rebop(model):
    network = rebop.Gillespie()
    for reaction in model.reactions:
        rate = _constant(model, reaction)
        rate = _law(model, reaction) if rate is None else rate
        network.add_reaction(rate, _molecules(reaction.reactants), _molecules(reaction.products))
    return network


def rebop_peer(model, times):
    network, start = _rebop(model), dict(model.species)

    def run(cells):
        paths = [network.run(start, times[-1], len(times) - 1, rng=seed) for seed in range(cells)]
        return np.array([[path[name].values[-1] for name in start] for path in paths])

    return run


def rebop_core_peer(model, times):
    """rebop's compiled core, past the public `run`, which builds an xarray for every cell."""
    core = _rebop(model).gillespie
    with suppress(UserWarning):  # raised, once it is done, for a species in no reaction
        core.set_init(dict(model.species))

    def trial(sparse):
        began = time.perf_counter()
        core.run(times[-1] / 50, 1, params={}, seed=0, sparse=sparse)
        return time.perf_counter() - began

    # A dense step costs reactions times species, and trying it on a large network takes minutes.
    choices = (True,) if len(model.reactions) > 400 else (False, True)
    sparse = min(choices, key=lambda sparse: min(trial(sparse) for _ in range(3)))

    def run(cells):
        steps = len(times) - 1
        paths = [
            core.run(times[-1], steps, params={}, seed=s, sparse=sparse)[1] for s in range(cells)
        ]
        return np.array([[path[name][-1] for name in model.species] for path in paths])

    return run


def roadrunner_peer(model, times):
    runner = roadrunner.RoadRunner(_sbml(model, powers=False))
    runner.setIntegrator("gillespie")
    runner.integrator.variable_step_size = False
    runner.integrator.seed = 1
    runner.timeCourseSelections = list(model.species)

    def run(cells):
        last = []
        for _ in range(cells):
            runner.reset()
            last.append(np.array(runner.simulate(0, times[-1], len(times)))[-1])
        return np.array(last)

    return run


def gillespy2_peer(model, times):
    network = gillespy2.Model(name=model.name)
    for name, count in model.species.items():
        network.add_species(gillespy2.Species(name=name, initial_value=count, mode="discrete"))
    for index, reaction in enumerate(model.reactions):
        network.add_reaction(
            gillespy2.Reaction(
                name=f"r{index}",
                reactants=dict(reaction.reactants),
                products=dict(reaction.products),
                propensity_function=_law(model, reaction).replace("^", "**"),
            )
        )
    network.timespan(times)
    solver = gillespy2.SSACSolver(model=network, variable=False)

    def run(cells):
        paths = solver.run(number_of_trajectories=cells, seed=1)
        return np.array([[path[name][-1] for name in model.species] for path in paths])

    return run


PEERS = {
    "bngsim": bngsim_peer,
    "rebop": rebop_peer,
    "rebop core": rebop_core_peer,
    "libRoadRunner": roadrunner_peer,
    "GillesPy2": gillespy2_peer,
}
