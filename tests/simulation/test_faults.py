"""A run that cannot go on exactly stops, and names the cause."""

import pytest
import torch

import torchssa as ts


def stops(engine, pattern, options=None, **sections):
    with pytest.raises(ts.SimulationError, match=pattern):
        ts.simulate(ts.Model(**sections), [0, 10], 3, seed=1, **engine, **options or {})


def test_a_negative_propensity_names_the_cell_and_the_reaction(engine):
    sections = {"reactions": ["-> Y : 9", "make: -> X : k"], "parameters": {"k": 1}}
    options = {"parameters": {"k": [1, 1, -2]}}
    stops(engine, r"cell 2 .*t = 0:.*'make' is negative \(-2\) with k = -2", options, **sections)


@pytest.mark.parametrize(
    ("law", "kind"), [("sqrt(1.5 - X)", "not a number"), ("1 / X", "infinite")]
)
def test_a_propensity_that_is_not_finite(engine, law, kind):
    stops(engine, f"'-> X' is {kind}", reactions=["-> Y : 1", f"-> X := 9 * {law}"])


@pytest.mark.parametrize("law", ["0.01 * (9.5 - t)", "0.01 * sin(t)", "sqrt(4 - t)"])
def test_a_rate_that_goes_wrong_with_time_is_caught_even_if_it_seldom_fires(kernel, law):
    stops(kernel, "'-> X' is (negative|not a number)", reactions=[f"-> X : {law}"])


def test_a_rate_that_goes_wrong_only_after_the_end_is_fine(kernel):
    model = ts.Model(reactions=["-> X : 10 - t"])
    assert ts.simulate(model, [10], 100, seed=1, **kernel)["X"].min() > 20


def test_an_overdrawn_count_names_the_reaction_that_took_it(engine):
    reactions = ["other: Y -> := 1", "drain: 2 X -> := 50 * X * X", "-> Y : 5"]
    stops(
        engine, "'drain' would take 'X' below zero", reactions=reactions, species={"X": 3, "Y": 99}
    )


def test_the_event_limit_is_exact(engine):
    model = ts.Model(reactions=["X -> : 50"], species={"X": 20})
    assert ts.simulate(model, [10], 3, max_events=20, **engine).events.tolist() == [20] * 3
    with pytest.raises(ts.SimulationError, match="max_events = 19"):
        ts.simulate(model, [10], 3, max_events=19, **engine)


@pytest.mark.parametrize("value", ["X / 2", "X - 4"])
def test_an_event_must_give_a_count(engine, value):
    events = [{"name": "divide", "when": "t >= 2", "set": {"X": value}}]
    stops(engine, "t = 2: event 'divide' sets 'X' to (1.5|-1),", species={"X": 3}, events=events)


def test_events_that_never_come_to_rest(kernel):
    events = [{"when": "X == 0", "set": {"X": 1}}, {"when": "X == 1", "set": {"X": 0}}]
    stops(kernel, "keep setting one another off", species={"X": 0}, events=events)


def test_an_input_that_is_no_count():
    model = ts.Model(species={"X": 0}, inputs={"u": {"formula": "sqrt(1 - t)", "adds": "X"}})
    with pytest.raises(ts.ModelError, match="input 'u': it is nan at t = 1"):
        ts.simulate(model, [2], 1)


@pytest.mark.parametrize(
    ("sections", "named"),
    [
        ({"inputs": {"light": {"formula": "t"}}, "reactions": ["-> X : light"]}, "input 'light'"),
        ({"species": {"X": 0}, "events": [{"when": "X > 1", "set": {"X": 0}}]}, "event 'event1'"),
    ],
)
def test_the_tensor_method_refuses_the_rest_by_name(sections, named):
    stops({"method": "torch"}, f"method='torch' does not cover.*{named}", **sections)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [0, 2, 1]}, "times must increase, but 1 follows 2"),
        ({"times": [-1, 2]}, "finite numbers from 0"),
        ({"times": []}, "one or more"),
        ({"times": "10"}, "times must be a number or a flat list"),
        ({"cells": 0}, "cells must be a whole number"),
        ({"cells": 2.5}, "cells must be a whole number"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"threads": 0}, "threads must be a whole number"),
        ({"method": "tabel"}, "Did you mean 'table'"),
        ({"device": "gpu"}, "not a device"),
        ({"device": "meta"}, "cannot compute in float64"),
        ({"record": ["m"]}, "Did you mean 'M'"),
        ({"parameters": {"ktx": 1}}, "Did you mean 'k_tx'"),
        ({"parameters": {"M": 1}}, "Give it in initial"),
        ({"parameters": {"k_tx": [1, 2]}}, "2 values for 4 cells"),
        ({"parameters": {"k_tx": [1, 2, float("nan"), 4]}}, "cell 2: parameter 'k_tx' is nan"),
        ({"initial": {"M": [0, 1, 2, 2.5]}}, "cell 3: the initial count of 'M' is 2.5"),
        ({"initial": {"M": -1}}, "initial count of 'M' is -1"),
        ({"initial": {"M": 2**53 + 1}}, "too large"),
        ({"cells": 10**12}, r"GB of memory.*record="),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ts.SimulationError, match=message):
        ts.simulate(ts.load_model("telegraph"), **{"times": [0, 1], "cells": 4} | options)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a card")
def test_cuda_without_a_card_is_an_error():
    stops({"device": "cuda"}, "device='cuda' cannot be used", reactions=["-> X : 1"])
