"""The linear-noise filter as expressions: each action is variable -> its new value.

Between readings, the mean and covariance follow the linear-noise equations from the last filtered
values, by a third-order Runge-Kutta method. Steps end at switching times, so a step's length
carries the gradient for an onset.
"""

from collections.abc import Mapping, Sequence
from itertools import product

from torchssa.likelihoods.master.space import OutOfReach
from torchssa.model.derivatives import derivatives
from torchssa.model.expression import (
    INFINITY,
    ONE,
    TIME,
    ZERO,
    Expr,
    apply,
    combine,
    substitute,
    symbol,
    symbols,
    where,
)
from torchssa.model.initial import Initial
from torchssa.model.model import Model
from torchssa.model.timing import CLOCK, hold_steps, next_breakpoint

MOST_SPECIES = 12
#: What a driver sets: the next reading's time, a stage's three numbers, and how fine steps are.
TARGET, KEEP, TAKE, AHEAD, PACE = map(symbol, ("#target", "#keep", "#take", "#ahead", "#pace"))
#: What it reads: the step's length and end, and the log likelihood so far. `CLOCK` is the time.
STEP, END, TOTAL = map(symbol, ("#step", "#end", "#total"))
_LONGEST = symbol("#longest")
_LOG_2PI, _TINY = 1.8378770664093453, 1e-300

Action = dict[Expr, Expr]


class Equations:
    """If `tracked`, `carried` is the map that has taken deviations on since the last reading."""

    def __init__(
        self, model: Model, laws: Mapping[str, Initial], drawn: set[str], tracked: bool = False
    ) -> None:
        if model.events or model.transports or len(model.species) > MOST_SPECIES:
            raise OutOfReach(
                "the linear-noise filter takes no events, no inputs that move molecules, and at "
                f"most {MOST_SPECIES} species."
            )
        self.mean, every = [symbol(name) for name in model.species], range(len(model.species))
        self.covariance = [[symbol(f"#P {min(i, j)} {max(i, j)}") for j in every] for i in every]
        self.carried = [[symbol(f"#F {i} {j}") for j in every] for i in every] * tracked
        self.conserved = model.conservation_laws()
        self.readings = [symbol(f"#y {column}") for column in range(len(laws))]

        rates = hold_steps([reaction.propensity for reaction in model.reactions], set(self.mean))
        changes = [[r.change.get(name, 0) for r in model.reactions] for name in model.species]
        drift = [_dot(rates, row) for row in changes]
        slopes = list(zip(*(derivatives(drift, name) for name in self.mean), strict=True))
        flows, P = dict(zip(self.mean, drift, strict=True)), self.covariance
        positive = [where(rate > 0, rate, 0) for rate in rates]
        for i, j in product(every, every):
            noise = _dot(positive, [a * b for a, b in zip(changes[i], changes[j], strict=True)])
            flows.setdefault(P[i][j], _dot(slopes[i], P[j]) + _dot(slopes[j], P[i]) + noise)
            if tracked:
                flows[self.carried[i][j]] = _dot(slopes[i], [row[j] for row in self.carried])
        pending = {name: symbol(f"#next {name.value}") for name in flows}

        self.stage: Action = {}
        for name, flow in flows.items():
            new = KEEP * pending[name] + STEP * substitute(flow, {TIME: CLOCK + AHEAD * STEP})
            self.stage |= {pending[name]: new, name: name + TAKE * new}

        # The fastest rate of the linearised dynamics, in a form that no change of units alters.
        speed = combine("add", (apply("abs", slopes[i][i]) for i in every))
        loops = combine(
            "add", (apply("abs", slopes[i][j] * slopes[j][i]) for i in every for j in range(i))
        )
        speed = speed + (ZERO if loops is ZERO else apply("sqrt", loops + _TINY))
        longest = PACE / (substitute(speed, {TIME: CLOCK}) + 1e-30)
        if TIME in symbols(*rates):
            longest = _least(longest, _LONGEST)
        end = _least(_least(TARGET, next_breakpoint(rates)), CLOCK + longest)
        self.plan: Action = {END: end, STEP: end - CLOCK}
        self.aim: Action = {_LONGEST: (TARGET - CLOCK) * PACE + TARGET * 1e-12}
        self.aim |= {
            f: ONE if i == j else ZERO
            for i, row in enumerate(self.carried)
            for j, f in enumerate(row)
        }
        self.arrive: Action = {CLOCK: END}
        self.updates = [
            self._update(*pair) for pair in zip(laws.values(), self.readings, strict=True)
        ]

        self.begin: Action = dict.fromkeys(
            [*flows, *pending.values(), CLOCK, TOTAL, STEP, END, _LONGEST], ZERO
        )
        for i, species in enumerate(model.species):
            start = model.initial[species]
            if species in drawn and not drawn.isdisjoint(s.value for s in symbols(*start.args)):
                raise OutOfReach(
                    "the linear-noise filter takes no count that follows a random one."
                )
            self.begin[self.mean[i]], self.begin[P[i][i]] = (
                _moments(start) if species in drawn else (self.mean[i], ZERO)
            )

    def _update(self, law: Initial, y: Expr) -> Action:
        """One reading: NaN if it is missing, and its logarithm if the law is LogNormal."""
        law = Initial(tuple(substitute(arg, {TIME: CLOCK}) for arg in law.args), law.distribution)
        seen, logarithmic = apply("eq", y, y), law.distribution == "LogNormal"
        y = where(seen, y, 0)
        centre, noise = (law.args[0], law.args[1] * law.args[1]) if logarithmic else _moments(law)
        inner = centre.args[0] if logarithmic and centre.op == "log" else centre
        slopes = [derivatives([inner], name)[0] for name in self.mean]
        reach = [_dot(slopes, row) for row in self.covariance]
        spread, valid, scale = _dot(slopes, reach), law.args[-1] > 0, ONE
        if inner is not centre:
            # The logarithm is linearised where prediction and reading, by their weights, meet.
            level, guess = apply("exp", y), where(inner > _TINY, inner, _TINY)
            meeting = guess + (level - guess) * spread / (spread + noise * level * guess + _TINY)
            scale = ONE / meeting
            centre = apply("log", meeting) + (inner - meeting) * scale
        variance = spread * scale * scale + noise
        sound = (
            (variance > _TINY) & (variance < INFINITY) & (spread * scale * scale > noise * -1e-6)
        )
        sound = sound & valid if law.distribution in ("Normal", "LogNormal") else sound
        variance = where(sound, variance, 1)
        gap, gain = y - centre, where(seen, scale / variance, 0)
        density = (
            gap * gap / variance + apply("log", variance) + _LOG_2PI
        ) * -0.5 - y * logarithmic
        update = {TOTAL: TOTAL + where(seen, where(sound, density, -INFINITY), 0)}
        moved = {name: name + own * gain * gap for name, own in zip(self.mean, reach, strict=True)}
        update |= self._not_negative(moved)
        for i in range(len(self.mean)):
            for j, entry in enumerate(self.covariance[i][: i + 1]):
                update[entry] = entry - reach[i] * reach[j] * (gain * scale)
        return update

    def _not_negative(self, means: Action) -> Action:
        """What is added to a count is taken from those that share its conserved total."""
        kept = {name: where(mean < 0, 0, mean) for name, mean in means.items()}
        for law in self.conserved:
            names, weights = list(map(symbol, law)), list(law.values())
            total, raised = (_dot([own[n] for n in names], weights) for own in (means, kept))
            share = where(total > 0, total, 0) / where(raised > 0, raised, 1)
            kept |= {name: kept[name] * share for name in names}
        return kept


def _moments(law: Initial) -> tuple[Expr, Expr]:
    """The mean and variance. A count is a bin of width 1, whose own variance is the least."""
    first, last = law.args[0], law.args[-1]
    if law.distribution == "Normal":
        return first, last * last
    if law.distribution == "LogNormal":
        mean = apply("exp", first + last * last / 2)
        return mean, mean * mean * (apply("exp", last * last) - 1)
    mean = first * last if law.distribution == "Binomial" else first
    excess = {"Poisson": ONE, "Binomial": ONE - last, "NegativeBinomial": ONE + first / last}
    variance = mean * excess.get(law.distribution or "", ZERO)
    return mean, where(variance > 1 / 12, variance, 1 / 12)


def _dot(left: Sequence[Expr], right: Sequence[Expr | int]) -> Expr:
    return combine("add", (a * b for a, b in zip(left, right, strict=True)))


def _least(a: Expr, b: Expr) -> Expr:
    """At a tie, all of the gradient goes to the first."""
    return a if b is INFINITY else where(b < a, b, a)
