"""Other exact simulators, each set up as it runs fastest.

A peer is a function of (model, times) that does all its loading and compiling, and returns
`run(cells)`, which gives the last counts as [cells, species]. Only `run` is timed.
"""

import math

import bngsim
import gillespy2
import libsbml
import numpy as np
import rebop
import roadrunner

from torchssa.model.evaluation import evaluate
from torchssa.model.expression import number, substitute, symbol
from torchssa.model.syntax import to_text


def _law(model, reaction):
    """The propensity, with numbers in place of parameters."""
    values = {symbol(name): number(value) for name, value in model.parameters.items()}
    return to_text(substitute(reaction.propensity, values)).replace("**", "^")


def _constant(model, reaction):
    values = {symbol(name): np.float64(value) for name, value in model.parameters.items()}
    return float(evaluate([reaction.constant], values)[0])


def _deterministic_constant(model, reaction):
    return _constant(model, reaction) / math.prod(map(math.factorial, reaction.reactants.values()))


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
        for name in model.species:
            if name in law.replace("(", " ").split() and name not in reaction.reactants:
                channel.createModifier().setSpecies(name)
        if reaction.constant is not None and powers:
            constant = sbml.createParameter()
            constant.setId(f"k{index}")
            constant.setValue(_deterministic_constant(model, reaction))
            law = " * ".join([f"k{index}", *_molecules(reaction.reactants)])
        channel.createKineticLaw().setMath(libsbml.parseL3Formula(law))
    return libsbml.writeSBMLToString(document)


def bngsim_peer(model, times):
    loaded = bngsim.Model.from_sbml_string(_sbml(model, powers=True))
    simulator = bngsim.Simulator(loaded, method="ssa")
    order = [loaded.species_names.index(name) for name in model.species]

    def run(cells):
        results = simulator.run_replicates(cells, (0, times[-1]), len(times), seed=1, squeeze=True)
        return np.asarray(results.species)[:, -1, order]

    return run


def _rebop(model):
    network = rebop.Gillespie()
    for reaction in model.reactions:
        if reaction.constant is None:
            rate = _law(model, reaction)
        else:
            rate = _deterministic_constant(model, reaction)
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
    core.set_init(dict(model.species))

    def run(cells):
        paths = [core.run(times[-1], len(times) - 1, params={}, seed=s)[1] for s in range(cells)]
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
