"""Parsing, printing, evaluating and bounding formulas."""

import math
import pickle

import numpy as np
import pytest
import torch

from torchssa import ModelError
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import FUNCTIONS, TIME, symbol
from torchssa.model.intervals import bounds
from torchssa.model.syntax import parse, to_text

NAMES = ["x", "lambda", "not", "r.k1", "S1", "S10"]
VALUES = dict(zip(map(symbol, NAMES), np.array([2.0, 3, 5, 7, 11, 13]), strict=True))


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("-x**2", -4),
        ("x^3^2", 512),
        ("x**-1 * 3", 1.5),
        ("12 / x / lambda - 1 - 1", 0),
        ("lambda * `not` + r.k1", 22),
        ("S1 - S10", -2),
        ("1 < x < lambda", 1),
        ("1 < lambda < x", 0),
        ("not x > 5 and lambda > 5 or S1 == 11", 1),
        ("where(x - 2, 1, 1e1) + min(x, 1, .5) + max(x)", 12.5),
        ("cot(pi / 4) + asec(1) + log(exp(x))", 3),
    ],
)
def test_values(formula, value):
    assert float(evaluate([parse(formula, NAMES)], VALUES)[0]) == pytest.approx(value)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("__import__('os')", 'unexpected "\'"'),
        ("x.real", "unknown name"),
        ("open(x)", "unknown function 'open'"),
        ("[x]", r"unexpected '\['"),
        ("x if x else 1", "unexpected 'if'"),
        ("2 x", "unexpected 'x'"),
        ("(x", "unexpected end"),
        ("lamda", "Did you mean 'lambda'"),
        ("0 * lamda", "Did you mean 'lambda'"),
        ("exp(x, 1)", "takes 1 argument"),
        ("", "expected one formula"),
        ("(" * 500 + "x" + ")" * 500, "nested at most"),
        ("-" * 500 + "x", "nested at most"),
        ("x+" * 600_000 + "x", "at most 1,000,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_outside_the_grammar_is_refused(formula, message):
    with pytest.raises(ModelError, match=message):
        parse(formula, NAMES)


def test_a_long_sum_needs_no_recursion():
    assert evaluate([parse("+".join(["x"] * 5_000), NAMES)], VALUES)[0] == 10_000


def random_formula(rng, depth):
    if depth == 0:
        return rng.choice(["t", "t", "x", f"({rng.integers(-3, 4)})", f"({rng.normal():.3f})"])
    a, b, c = (random_formula(rng, rng.integers(depth)) for _ in range(3))
    compare = rng.choice(["<", "<=", ">", ">=", "==", "!="])
    return rng.choice([
        *(f"({a} {op} {b})" for op in ("+", "-", "*", "/", "**", compare)),
        f"{rng.choice(FUNCTIONS)}({a})", f"{rng.choice(FUNCTIONS)}({a})", f"(-{a})",
        f"{rng.choice(['min', 'max'])}({a}, {b})",
        f"where({a} {compare} {b} {rng.choice(['and', 'or'])} not {c} > 0, {b}, {c})",
    ])  # fmt: skip


def test_random_formulas_print_back_evaluate_alike_and_stay_within_their_bounds():
    rng, ends, finite = np.random.default_rng(0), (symbol("#a"), symbol("#b")), 0
    for _ in range(600):
        expr = parse(f"0 + ({random_formula(rng, 4)})", NAMES)
        assert parse(to_text(expr), NAMES) is expr or "(0 / 0)" in to_text(expr)

        start = rng.uniform(-4, 4, (20, 1))
        times = start + 10 ** rng.uniform(-3, 1, (20, 1)) * np.linspace(0, 1, 50)
        known = VALUES | {TIME: times, ends[0]: times[:, :1], ends[1]: times[:, -1:]}
        value, low, high = evaluate([expr, *bounds([expr], {TIME: ends})[0]], known)
        with np.errstate(invalid="ignore"):
            slack = 1e-9 * (1 + np.abs(value))
            assert not ((value < low - slack) | (value > high + slack)).any(), to_text(expr)
        finite += (np.isfinite(low) & np.isfinite(high)).mean()

        tensors = {name: torch.tensor(array) for name, array in known.items()}
        (by_torch,) = evaluate([expr], tensors, torch.device("cpu"))
        assert np.isclose(by_torch.numpy(), value, rtol=1e-6, equal_nan=True).mean() > 0.98
    assert finite > 400


def test_an_unpickled_expression_is_the_same_node():
    expr = parse("x * sin(t) + pi", NAMES)
    assert pickle.loads(pickle.dumps(expr)) is expr
    assert expr.args[1].value == math.pi
