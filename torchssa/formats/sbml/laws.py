"""Reading a deterministic kinetic law as propensities: two directions, and whole molecules."""

from collections import Counter
from collections.abc import Collection, Mapping

from torchssa.model.algebra import factors, mentions
from torchssa.model.errors import ModelError
from torchssa.model.expression import ZERO, Expr, combine, fold, where
from torchssa.model.reactions import falling_factorial

_NEVER_NEGATIVE = ("exp", "abs", "sqrt", "cosh")
_KEEP_SIGN = ("add", "mul", "truediv", "min", "floor", "ceil", "tanh", "sinh", "atan", "asinh")


def split_reversible(
    law: Expr, species: Collection[Expr], reactants: Collection[Expr], products: Collection[Expr]
) -> tuple[Expr, Expr]:
    """`law` as forward minus backward. The backward part is zero if the law runs one way only."""

    def visit(expr: Expr, parts: list[tuple[Expr, Expr] | None]) -> tuple[Expr, Expr] | None:
        """None for a part that holds no species, and so is only a coefficient."""
        if not any(parts) and expr not in species:
            return None
        known = [part or _signed(arg) for part, arg in zip(parts, expr.args, strict=True)]
        if not known or _is_count_minus_number(expr, species):
            return expr, ZERO
        (a, b), (c, d) = known[0], known[-1]
        if expr.op == "neg":
            return b, a
        if expr.op in ("add", "sub"):
            return (a + c, b + d) if expr.op == "add" else (a + d, b + c)
        if expr.op == "mul" and ZERO in (a, b, c, d):
            return a * c + b * d, a * d + b * c
        if expr.op == "truediv":
            return a / expr.args[1], b / expr.args[1]
        if expr.op == "where":
            return where(expr.args[0], known[1][0], c), where(expr.args[0], known[1][1], d)
        return expr, ZERO

    forward, backward = fold([law], visit)[0] or (law, ZERO)
    if backward is ZERO and _is_one_way(law, species):
        return law, ZERO
    sides = (forward, reactants), (backward, products)
    if not all(
        part is not ZERO and _is_one_way(part, species) and (not side or mentions(part, side))
        for part, side in sides
    ):
        raise ModelError(
            "it is reversible, but its law cannot be split into forward - backward. Write it as "
            'two reactions, or set reversible="false" if it runs one way.'
        )
    return forward, backward


def _signed(coefficient: Expr) -> tuple[Expr, Expr]:
    if coefficient.op == "neg" or (coefficient.op == "number" and coefficient.value < 0):
        return ZERO, -coefficient
    if coefficient.op in ("mul", "truediv"):
        signs = [f for side in factors(coefficient) for f in side if _signed(f)[0] is ZERO]
        if len(signs) % 2:
            return ZERO, -coefficient
    return coefficient, ZERO


def _is_count_minus_number(expr: Expr, species: Collection[Expr]) -> bool:
    """The `S - 1` of a combinatorial law, which is no backward rate."""
    if expr.op not in ("add", "sub") or expr.args[1].op != "number":
        return False
    above, _ = factors(expr.args[0])
    taken = expr.args[1].value * (1 if expr.op == "sub" else -1)
    return taken > 0 and taken.is_integer() and len(above) == 1 and above[0] in species


def _is_one_way(law: Expr, species: Collection[Expr]) -> bool:
    """Whether no count can turn the law's sign."""

    def visit(expr: Expr, below: list[bool]) -> bool:
        if expr.op in _KEEP_SIGN:
            steady = all(below)
        elif expr.op == "pow":
            steady = below[0] or (expr.args[1].op == "number" and expr.args[1].value % 2 == 0)
        elif expr.op in ("where", "max"):
            steady = all(below[1:]) if expr.op == "where" else any(below)
        else:
            steady = expr.op in _NEVER_NEGATIVE or expr.is_condition or not expr.args
        return steady or _is_count_minus_number(expr, species) or not mentions(expr, species)

    # A denominator such as Km + S - S0 scales both directions alike.
    return all(fold(factors(law)[0], visit))


def combinatorial(law: Expr, reactants: Mapping[Expr, int]) -> Expr:
    """`law` with `S*S` or `S**2` read as `S*(S - 1)` where it takes two `S`, and so on."""
    above, below = factors(law)
    powers: Counter[Expr] = Counter()
    for factor in above:
        base, exponent = factor.args if factor.op == "pow" else (factor, None)
        if exponent and exponent.op == "number" and exponent.value in range(2, 21):
            inner_above, inner_below = factors(base)
            powers.update(inner_above * int(exponent.value))
            below += inner_below * int(exponent.value)
        else:
            powers[factor] += 1
    repeated = [s for s, order in reactants.items() if order > 1 and powers[s] == order]
    if not repeated:
        return law
    falling = [falling_factorial(species, powers.pop(species)) for species in repeated]
    return combine("mul", [*powers.elements(), *falling]) / combine("mul", below)
