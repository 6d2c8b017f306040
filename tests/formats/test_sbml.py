"""SBML features and refusals, on small documents written here."""

import math

import libsbml
import numpy as np
import pytest

import torchssa as ts
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import TIME, symbol


def mathml(formula):
    text = libsbml.writeMathMLToString(libsbml.parseL3Formula(formula))
    return text.partition("?>")[2]


def reaction(law, left="A", right="B", reversible=False, local=""):
    def side(tag, names):
        references = "".join(
            f'<speciesReference species="{name}" stoichiometry="1" constant="true"/>'
            for name in names
        )
        return f"<listOf{tag}>{references}</listOf{tag}>" if names else ""

    return f"""<listOfReactions><reaction id="r" reversible="{str(reversible).lower()}">
        {side("Reactants", left)}{side("Products", right)}
        <kineticLaw>{mathml(law)}{local}</kineticLaw></reaction></listOfReactions>"""


def event(inside="", assign="k", value="1"):
    return f"""<listOfEvents><event id="e" useValuesFromTriggerTime="true">
        <trigger initialValue="true" persistent="true">{mathml("time >= 1")}</trigger>{inside}
        <listOfEventAssignments><eventAssignment variable="{assign}">{mathml(value)}
        </eventAssignment></listOfEventAssignments></event></listOfEvents>"""


@pytest.fixture
def load(tmp_path):
    """A has a concentration of 5 in a volume of 2, B an amount of 3, and k = 7."""

    def build(body, before="", edit=("", ""), **options):
        flags = 'compartment="V" boundaryCondition="false" constant="false"'
        text = f"""<?xml version="1.0" encoding="UTF-8"?>
        <sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
        <model id="m">{before}
        <listOfCompartments><compartment id="V" size="2" constant="false"/></listOfCompartments>
        <listOfSpecies>
          <species id="A" initialConcentration="5" hasOnlySubstanceUnits="false" {flags}/>
          <species id="B" initialAmount="3" hasOnlySubstanceUnits="true" {flags}/>
        </listOfSpecies>
        <listOfParameters><parameter id="k" value="7" constant="false"/></listOfParameters>
        {body}</model></sbml>"""
        (tmp_path / "model.xml").write_text(text.replace(*edit))
        return ts.load_model(tmp_path / "model.xml", **options)

    return build


def propensities(model, time=0.0):
    values = {symbol(n): np.float64(v) for n, v in {**model.species, **model.parameters}.items()}
    found = evaluate([r.propensity for r in model.reactions], values | {TIME: np.float64(time)})
    return pytest.approx([float(value) for value in found])


@pytest.mark.parametrize(
    ("law", "value"),
    [
        ("k * A * B", 105),
        ("log10(A * 20) + log(2, B + 5) + ln(exponentiale)", 6),
        ("root(3, B + 5) + sqrt(A - 1)", 4),
        ("piecewise(1, A < 2, 2, 1 < B < A, 3)", 2),
        ("rem(-k, B) + quotient(-k, B) + max(A, B, 1)", 2),
        ("piecewise(1, xor(A > 1, B > 1, true), 0) + piecewise(1, implies(A > 1, B > 9), 0)", 1),
        ("arccoth(B) + sech(0) + ceil(A / 2) + abs(-B) + 1.5e-1", math.atanh(1 / 3) + 7.15),
    ],
)
def test_math(load, law, value):
    assert propensities(load(reaction(law))) == [value]


def test_local_parameters_functions_and_rules(load):
    local = '<listOfLocalParameters><localParameter id="k" value="4"/></listOfLocalParameters>'
    functions = f"""<listOfFunctionDefinitions>
        <functionDefinition id="f">{mathml("lambda(B, A, B - 2 * A)")}</functionDefinition>
        </listOfFunctionDefinitions>"""
    rules = rule('assignmentRule variable="k"', "A + time")
    assert propensities(load(rules + reaction("k")), time=3) == [8]
    model = load(reaction("f(A * k, B)", local=local), functions)
    assert model.parameters["r.k"] == 4
    assert propensities(model) == [14]


def test_an_initial_assignment_follows_the_parameters_given(load):
    body = f"""<listOfInitialAssignments><initialAssignment symbol="A">{mathml("k + B")}
        </initialAssignment></listOfInitialAssignments>"""
    cohort = ts.simulate(load(body), [0], parameters={"k": [7, 1.5]})
    assert cohort["A"].tolist() == [[20], [9]]


def test_system_size_scales_counts_laws_and_events(load):
    model = load(reaction("k * A * B") + event(assign="A", value="0.123"), system_size=10.3)
    assert model.species == {"A": 103, "B": 31}
    assert propensities(model) == [10.3 * 7 * (103 / 20.6) * (31 / 10.3)]
    assert ts.simulate(model, [1], 1, parameters={"k": 0})["A"].item() == round(0.123 * 20.6)


@pytest.mark.parametrize(
    ("law", "left", "expected"),
    [
        ("V * (k * A - B)", "A", [70, 6]),
        ("-B * k + A", "A", [5, 21]),
        ("(k - 6) * (A - B / k) / (1 + A + B)", "A", [5 / 9, 3 / 63]),
        ("k * A * (A - 1) / 2 - B", "AA", [70, 3]),
        ("piecewise(A - B, k > 1, 0)", "A", [5, 3]),
        ("k - B", "", [7, 3]),
        ("k * A * (k - 5)", "A", [70]),
        ("k * A * (A - 1)", "AA", [140]),
    ],
)
def test_reversible_laws(load, law, left, expected):
    assert propensities(load(reaction(law, left, reversible=True))) == expected


@pytest.mark.parametrize("law", ["k * ln(A / B)", "A * (1 - A / k)", "k * (A - B)^3"])
def test_reversible_laws_that_cannot_be_split(load, law):
    with pytest.raises(ts.ModelError, match=r"reaction 'r'.*cannot be split"):
        load(reaction(law, reversible=True))


@pytest.mark.parametrize("law", ["k * A * A", "k * A^2"])
def test_the_combinatorial_reading_is_the_remedy_that_is_offered(load, law):
    with pytest.raises(ts.SimulationError, match="combinatorial=True"):
        ts.simulate(load(reaction(law, "AA")), [99], 1, initial={"A": 3})
    model = load(reaction(law, "AA"), combinatorial=True)
    assert propensities(model) == [7 * 10 * 9 / 4]
    assert ts.simulate(model, [99], 1, initial={"A": 3})["A"].item() == 1


def rule(tag, formula="k"):
    return f"<listOfRules><{tag}>{mathml(formula)}</{tag.split()[0]}></listOfRules>"


COMP = 'xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true"'


@pytest.mark.parametrize(
    ("body", "edit", "message"),
    [
        (rule('rateRule variable="A"'), ("", ""), "rate rule for 'A'"),
        (rule("algebraicRule"), ("", ""), "algebraic rule"),
        (event(f"<delay>{mathml('2')}</delay>"), ("", ""), "delay of event 'e'"),
        (reaction("delay(A, 1)"), ("", ""), "'delay' is not supported"),
        (reaction("factorial(B)"), ("", ""), "'factorial' is not supported"),
        (reaction("kk"), ("", ""), "Did you mean 'k'"),
        (reaction("k"), ('value="7"', ""), "'k' is used, but the file gives it no value"),
        (reaction("k"), ('stoichiometry="1"', 'stoichiometry="0.5"'), "stoichiometry 0.5"),
        (reaction("k"), ('<model id="m"', '<model conversionFactor="k"'), "conversion factor"),
        (reaction("k"), ('<model id="m"', '<model substanceUnits="mole"'), "system_size="),
        (reaction("k"), ('"m"', '"m" substanceUnits="mole" extentUnits="item"'), "different"),
        (reaction("k"), ('level="3"', f'{COMP} level="3"'), "package 'comp'"),
        (reaction("k"), ("</model>", ""), "not well-formed"),
        (reaction("k"), ('id="B"', 'id="A"'), "'A' is used 2 times"),
        ("<a>" * 2000 + "</a>" * 2000, ("", ""), "nested at most"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_refusals_name_the_feature(load, body, edit, message):
    with pytest.raises(ts.ModelError, match=message):
        load(body, edit=edit)


def test_a_fast_reaction_is_refused(load, tmp_path):
    load(reaction("k"))
    text = (tmp_path / "model.xml").read_text().replace("version2", "version1")
    text = text.replace('version="2"', 'version="1"').replace('id="r"', 'id="r" fast="true"')
    (tmp_path / "model.xml").write_text(text)
    with pytest.raises(ts.ModelError, match="fast reaction 'r'"):
        ts.load_model(tmp_path / "model.xml")
