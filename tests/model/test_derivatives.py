import numpy as np
import pytest

from torchssa.model.derivatives import derivatives
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import FUNCTIONS, symbol
from torchssa.model.syntax import parse

X = symbol("x")


@pytest.mark.parametrize(
    "text",
    [
        *(f"{name}(x / 2 + {int(name == 'acosh')})" for name in FUNCTIONS),
        "x ** x - 2 ** -x * x ** 3 / (1 + x)",
        "max(x, 0.5) * min(x * x, 0.3) + where(x > 0.4, x, -x)",
        "sqrt(max(0, x - 0.5)) + max(0, x - 0.5) ** x",
    ],
)
def test_against_finite_differences(text):
    expr, x = parse(text, ["x"]), np.array([0.13, 0.45, 0.81])
    up, down = (evaluate([expr], {X: x + step})[0] for step in (1e-6, -1e-6))
    slope = evaluate(derivatives([expr], X), {X: x})[0]
    assert slope + 0 * x == pytest.approx((up - down) / 2e-6, rel=1e-6, abs=1e-8)
