"""Events, and inputs that move molecules."""

import math

import numpy as np
import pytest
from scipy import stats

import torchssa as ts
from tests.truth import assert_distribution, assert_poisson, last


def path(engine, times, name="X", **sections):
    """The one path that every cell of a model without randomness takes."""
    (found,) = ts.simulate(ts.Model(**sections), times, 5, seed=1, **engine)[name].unique(dim=0)
    return found.tolist()


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("t >= 0.3", [0, 0, 1, 1]),
        ("t > 0.3", [0, 0, 0, 1]),
        ("t == 0.3", [0, 0, 1, 1]),
        ("t >= 0", [1, 1, 1, 1]),
        ("0.1 < t < 0.2 or t > 0.5", [0, 1, 1, 2]),
    ],
)
def test_an_output_at_an_events_time_shows_the_state_after_it(engine, when, expected):
    events = [{"when": when, "set": {"X": "X + 1"}}]
    assert path(engine, [0, 0.29, 0.3, 1], species={"X": 0}, events=events) == expected


def test_a_condition_true_from_the_start_need_not_fire(engine):
    events = [{"when": "t >= 0", "set": {"X": 1}, "at_start": False}]
    assert path(engine, [1], species={"X": 0}, events=events) == [0]


def test_an_event_can_schedule_itself(engine):
    events = [{"when": "t >= due", "set": {"X": "X + 2", "due": "due + 1"}}]
    sections = {"species": {"X": 0}, "parameters": {"due": 1}, "events": events}
    assert path(engine, [0.5, 1, 7.5], **sections) == [0, 2, 14]


@pytest.mark.parametrize(("values_at", "expected"), [("trigger", 6), ("firing", 11)])
def test_simultaneous_events_go_in_order(engine, values_at, expected):
    events = [
        {"when": "t >= 1", "set": {"X": "2 * X"}},
        {"when": "t >= 1", "set": {"X": "X + 1"}, "values_at": values_at},
    ]
    assert path(engine, [2], species={"X": 5}, events=events) == [expected]


@pytest.mark.parametrize(("persistent", "expected"), [(True, 7), (False, 0)])
def test_an_event_that_is_not_persistent_can_be_called_off(kernel, persistent, expected):
    events = [
        {"when": "t >= 1", "set": {"Y": 0}},
        {"when": "t >= 1 and Y > 0", "set": {"X": 7}, "persistent": persistent},
    ]
    assert path(kernel, [2], species={"X": 0, "Y": 1}, events=events) == [expected]


def test_assignments_of_one_event_are_simultaneous(engine):
    events = [{"when": "t >= 1", "set": {"X": "Y", "Y": "X"}}]
    assert path(engine, [2], "Y", species={"X": 1, "Y": 2}, events=events) == [1]


def test_a_trigger_that_is_smooth_in_time(kernel):
    events, first = [{"when": "sin(t) > 0.5", "set": {"X": "X + 1"}}], math.pi / 6
    times = [first - 1e-9, first + 1e-9, first + 2 * math.pi + 1e-9, 100]
    assert path(kernel, times, species={"X": 0}, events=events) == [0, 1, 2, 16]


def test_a_trigger_on_the_state_is_checked_after_each_reaction(kernel):
    events = [{"when": "X >= 3", "set": {"X": 0, "Laps": "Laps + 1"}}]
    model = ts.Model(reactions=["-> X : 4"], species={"Laps": 0}, events=events)
    cohort = ts.simulate(model, np.linspace(0, 5, 11), 5_000, seed=1, **kernel)
    assert cohort["X"].max() == 2
    assert_poisson(3 * last(cohort, "Laps") + last(cohort, "X"), 20)


def test_a_trigger_on_both_state_and_time(kernel):
    """Y is set if the one molecule of X outlives time 1, which is when t * t passes it."""
    events = [{"when": "X * t * t > 1", "set": {"Y": 1}}]
    model = ts.Model(reactions=["X -> : 0.5"], species={"X": 1, "Y": 0}, events=events)
    cohort = ts.simulate(model, [1, 3], 2_000, seed=1, **kernel)
    assert cohort["Y"][:, 1].equal(cohort["X"][:, 0])


def test_an_event_changes_a_rate_and_what_derives_from_it(engine):
    model = ts.Model(
        reactions=["-> X : 2 * k"],
        parameters={"k": 0},
        derived={"flux": "k * t / 4"},
        events=[{"when": "t >= 1", "set": {"k": 1.5}}],
    )
    cohort = ts.simulate(model, [0.5, 3], 5_000, seed=1, **engine)
    assert_poisson(last(cohort, "X"), 6)
    assert cohort["flux"].unique(dim=0).tolist() == [[0, 1.125]]


def test_an_input_adds_molecules_at_the_instants_it_steps(engine):
    inputs = {"u": {"formula": "t**2", "adds": "X"}}
    times = np.sqrt([0.5, 0.5, 1.5, 99.5]) + np.array([-1e-12, 1e-12, -1e-12, 1e-12])
    assert path(engine, times, species={"X": 0}, inputs=inputs) == [0, 1, 1, 100]


def test_an_input_moves_only_its_changes(engine):
    signal = {"times": [0, 0.1, 2], "values": [4, 9, 2], "interpolate": "step"}
    inputs = {"u": signal | {"adds": "X", "removes": "X"}}
    assert path(engine, [0, 0.1, 2], species={"X": 4}, inputs=inputs) == [4, 9, 2]


def test_a_narrow_pulse_of_molecules_is_not_missed(engine):
    inputs = {"u": {"formula": "7 * exp(-((t - 31.4) / 1e-4)**2)", "adds": "X"}}
    assert path(engine, [0, 100], species={"X": 0}, inputs=inputs) == [0, 7]


def test_a_removal_waits_for_the_next_molecule(engine):
    signal = {"times": [0, 0.001], "values": [3, 0], "interpolate": "step", "removes": "X"}
    model = ts.Model(reactions=["-> X : 2"], inputs={"u": signal})
    cohort = ts.simulate(model, [2], 20_000, seed=1, **engine)
    pmf = stats.poisson.pmf(np.arange(3, 40), 4)
    pmf[0] = stats.poisson.cdf(3, 4)
    assert_distribution(last(cohort, "X"), pmf)


def test_added_molecules_react_from_their_own_time(engine):
    model = ts.Model(reactions=["X -> : 1"], inputs={"u": {"formula": "t", "adds": "X"}})
    pmf = [1.0]
    for born in (0.5, 1.5, 2.5):
        pmf = np.convolve(pmf, [1 - math.exp(born - 3), math.exp(born - 3)])
    assert_distribution(last(ts.simulate(model, [3], 20_000, seed=1, **engine), "X"), pmf)


def test_the_dose_of_molecules_may_differ_between_cells(kernel):
    inputs = {"u": {"formula": "dose * t * exp(1 - t)", "adds": "In", "removes": "Out"}}
    model = ts.Model(species={"In": 0, "Out": 100}, parameters={"dose": 1}, inputs=inputs)
    doses, times = np.array([0, 3, 17.2, 60]), np.array([0.3, 1, 2.2, 30])
    cohort = ts.simulate(model, times, parameters={"dose": doses}, seed=1, **kernel)
    level = np.floor(doses[:, None] * times * np.exp(1 - times) + 0.5)
    risen = np.maximum.accumulate(level, axis=1)
    assert cohort["In"].tolist() == risen.tolist()
    assert cohort["Out"].tolist() == (100 - risen + level).tolist()
