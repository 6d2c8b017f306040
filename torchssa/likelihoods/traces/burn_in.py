"""A stationary start for traces: the model is run for a while first, as it stands at time 0."""

import math
from dataclasses import replace

import torch

from torchssa.data.measurements import Traces
from torchssa.likelihoods.measured import Measured
from torchssa.likelihoods.protocol import Values
from torchssa.model.curves import curve_from
from torchssa.model.errors import ModelError
from torchssa.model.expression import TIME, Expr, apply, fold, rebuild, where
from torchssa.model.model import Model
from torchssa.simulation.plan import Plan
from torchssa.simulation.stationary import at_time_0


def burn_in_for(model: Model, measured: Measured, values: Values) -> float:
    """How long the cells take to forget their start under the first chain's values."""
    if model.events or model.transports:
        raise ModelError("traces take no stationary start under events or moved molecules.")
    assert isinstance(measured.data, Traces)
    firsts = torch.searchsorted(measured.data.cell, measured.data.cell.unique())
    given = {name: measured.data[name][firsts] for name in measured.conditions}
    given |= {name: own[0].detach().cpu().squeeze() for name, own in values.items()}
    parameters = {name: own for name, own in given.items() if name in model.parameters}
    counts = {name: own.round() for name, own in given.items() if name in model.species}
    length = Plan(model, len(firsts), 0, "cpu", parameters, counts, "auto", None, None).burn_in()
    # A round length, since each is compiled.
    return float(2.0 ** math.ceil(math.log2(length)))


class Delayed(Model):
    """A model whose time 0 has moved to `delay`. Until then, it stands as it did at time 0."""

    def __init__(self, model: Model, delay: float) -> None:
        def visit(expr: Expr, args: list[Expr]) -> Expr:
            if expr.op != "curve":
                return rebuild(expr, args)
            curve = expr.value
            return curve_from(curve.knots + delay, curve.coefficients, curve.breaks + delay).of()

        def shifted(expr: Expr) -> Expr:
            return fold([expr], visit, {TIME: TIME - delay})[0]

        def held(expr: Expr) -> Expr:
            return where(apply("lt", TIME, delay), at_time_0(expr), shifted(expr))

        reactions = tuple(
            replace(r, propensity=held(r.propensity), constant=r.constant and held(r.constant))
            for r in model.reactions
        )
        observations = {
            name: replace(law, args=tuple(map(shifted, law.args)))
            for name, law in model.observations.items()
        }
        # The sections are what tells one model from another.
        sections = vars(model)["_sections"] | {"delay": delay}
        vars(self).update(
            vars(model), reactions=reactions, observations=observations, _sections=sections
        )
