"""The likelihood of event paths.

A cell's log density is the sum, over its jumps, of the log of the total propensity that explains
the jump, less the integral of all propensities up to the end. Each propensity is split into a
*coefficient*, which holds only free parameters, and the rest. Slot 0 gathers all that no
coefficient multiplies, and each coefficient has a slot for its exposure.
"""

from collections.abc import Collection, Sequence

import numpy as np
import torch

from torchssa.data.paths import Paths
from torchssa.likelihoods.coefficients import rate_groups, split_law
from torchssa.likelihoods.draws import cell_values, tests_of
from torchssa.likelihoods.faults import first_fault
from torchssa.likelihoods.protocol import Values
from torchssa.likelihoods.record import Record
from torchssa.likelihoods.slots import Entry, Slots
from torchssa.likelihoods.terms import Exposure, Tensors, columns_of, distinct_sum
from torchssa.model.algebra import factors, mentions
from torchssa.model.errors import within
from torchssa.model.evaluation import Evaluator, evaluate
from torchssa.model.expression import (
    INFINITY,
    ONE,
    Expr,
    apply,
    combine,
    substitute,
    symbol,
    symbols,
    where,
)
from torchssa.model.model import Model


class PathLikelihood:
    """The `shared` and `varying` names are free; the rest are the model's."""

    noisy = False

    def __init__(
        self,
        model: Model,
        data: Paths,
        shared: Collection[str],
        varying: Sequence[str],
        device: torch.device,
    ) -> None:
        counts = [name for name in varying if name in model.species]
        self._record = record = Record(model, data, {*shared, *varying}, counts)
        self.units, self.device = data.cells, device
        self._symbols = {name: symbol(name) for name in (*shared, *varying)}
        # In a law a species is its count; as a free name it is its draw.
        self._symbols |= {name: symbol(f"#drawn {name}") for name in counts}
        self._draws = {symbol(name): self._symbols[name] for name in counts}
        self._free = set(self._symbols.values())
        meaning = {name: substitute(value, self._draws) for name, value in record.meaning.items()}
        self._laws = [substitute(reaction.propensity, meaning) for reaction in model.reactions]

        parameters = self._free - set(self._draws.values())
        reactions = sorted(index for channel in record.channels.values() for index in channel)
        self._parts = {index: split_law(self._laws[index], parameters) for index in reactions}
        self._coefficients = list(dict.fromkeys(c for c, _ in self._parts.values() if c is not ONE))
        self._coefficient_values = Evaluator(self._coefficients, device)
        self._exposures: dict[Expr, Exposure] = {}
        for index, (_, rest) in self._parts.items():
            with within(f"reaction {model.reactions[index].name!r}"):
                self._exposures[rest] = self._exposures.get(rest) or Exposure(
                    record, rest, self._free, device
                )
        self._entries = [*self._jumps(), *self._constraints()]
        self.cells = cell_values(record, varying, device)
        self._least = {
            self._symbols[name]: least
            for name, least in zip(varying, self.cells.least, strict=True)
            if name in counts
        }
        self._reviewed = False
        self._find_rates(shared)

    def _jumps(self) -> list[Entry]:
        record, entries = self._record, []
        events = np.zeros((len(self._coefficients), self.units))
        for number, channel in enumerate(record.channels.values()):
            rows = np.flatnonzero(record.channel == number)
            live = np.stack([self._may_fire(index, rows) for index in channel])
            alone = live.sum(0) == 1
            for index, own in zip(channel, live, strict=True):
                coefficient, rest = self._parts[index]
                entries.append(self._log_sum(rest, rows[own & alone]))
                if coefficient is not ONE:
                    fired = np.bincount(record.cell[rows[own & alone]], minlength=self.units)
                    events[self._coefficients.index(coefficient)] += fired
            entries.append(
                self._log_sum(combine("add", (self._laws[k] for k in channel)), rows[~alone])
            )
        self._events = torch.as_tensor(events, device=self.device)
        return [entry for entry in entries if entry[2].size]

    def _may_fire(self, index: int, rows: np.ndarray) -> np.ndarray:
        """False in the rows where a factor that holds no free name is zero."""
        known = combine(
            "mul", (f for f in factors(self._laws[index])[0] if not mentions(f, self._free))
        )
        return np.broadcast_to(
            evaluate([known], columns_of(self._record, known, rows))[0] != 0, len(rows)
        )

    def _log_sum(self, expr: Expr, rows: np.ndarray) -> Entry:
        return (
            0,
            1.0,
            distinct_sum(self._record, apply("log", expr), rows, np.ones(len(rows)), self.device),
        )

    def _constraints(self) -> list[Entry]:
        record = self._record
        rows, ones = record.offsets[:-1], np.ones(self.units)
        return [
            (0, 1.0, distinct_sum(record, where(test, 0, -INFINITY), rows, ones, self.device))
            for test in tests_of(record, self._draws)
        ]

    def _find_rates(self, shared: Collection[str]) -> None:
        """The shared names that occur only as plain factors of coefficients."""
        elsewhere = {name for _, _, part in self._entries for name in part.inputs}
        elsewhere |= {name for exposure in self._exposures.values() for name in exposure.inputs}
        mentioned = {*elsewhere, *symbols(*self._coefficients)}
        #: The free names that the likelihood depends on.
        self.used = {n for n, s in self._symbols.items() if s in mentioned}
        groups = rate_groups([n for n in shared if symbol(n) not in elsewhere], self._coefficients)
        self.rates = [list(group) for group in groups]
        masks = [torch.as_tensor(np.stack([*g.values()]), device=self.device) for g in groups]
        self._groups = [(mask, mask @ self._events.sum(1)) for mask in masks]

    def _named(self, values: Values) -> Tensors:
        return {
            own: values[name].round() if own in self._least else values[name]
            for name, own in self._symbols.items()
        }

    def review(self, values: Values, sampling: bool = True) -> bool:
        named, changed = self._named(values), not self._reviewed
        entries = list(self._entries)
        for index, (coefficient, rest) in self._parts.items():
            exposure = self._exposures[rest]
            with within(f"reaction {self._record.model.reactions[index].name!r}"):
                if exposure.inputs or not self._reviewed:
                    changed |= exposure.review(named, sampling)
            slot = 0 if coefficient is ONE else 1 + self._coefficients.index(coefficient)
            entries.append((slot, 1.0 if slot else -1.0, exposure.sum))
        if changed:
            zeros = self._events.new_zeros(1 + len(self._coefficients), self.units)
            # A count that moves against another can fall below its own `least`.
            steady = (self.cells.directions >= 0).all()
            self._slots = Slots(entries, zeros, self._least if steady else {})
            self._weights = torch.cat([-self._slots.fixed[1:], self._events])
        self._reviewed = True
        if sampling:
            self._slots.tabulate(named)
        return changed

    def log_density(self, values: Values) -> torch.Tensor:
        named = self._named(values)
        coefficients, total = self._coefficient_values(named), self._slots.fixed[:1]
        if coefficients and all(c.shape[1] == 1 and not c.requires_grad for c in coefficients):
            # One product serves all cells. The floor lets zero events of a zero rate add nothing.
            shared = torch.cat(torch.broadcast_tensors(*coefficients), 1)
            total = total.addmm(
                torch.cat([shared, shared.log().clamp_(min=-1e305)], 1), self._weights
            )
        else:
            for c, events, exposure in zip(
                coefficients, self._events, self._slots.fixed[1:], strict=True
            ):
                total = (
                    total
                    + events * torch.where((events > 0) | (c < 0), c, 1.0).log()
                    - c * exposure
                )
        for slot, more in self._slots(named):
            total = total.addcmul(coefficients[slot - 1], more, value=-1) if slot else total + more
        return torch.threshold(total, -1e304, -torch.inf).nan_to_num(*[-torch.inf] * 3)

    def statistics(self, values: Values, group: int) -> tuple[torch.Tensor, torch.Tensor]:
        named = self._named(
            {**values, **dict.fromkeys(self.rates[group], self._events.new_ones(1, 1))}
        )
        exposures = list(self._slots.fixed)
        for slot, more in self._slots(named):
            exposures[slot] = exposures[slot] + more
        coefficients = self._coefficient_values(named)
        totals = [(c * own).sum(1) for c, own in zip(coefficients, exposures[1:], strict=True)]
        mask, events = self._groups[group]
        return events, torch.stack(torch.broadcast_tensors(*totals), 1) @ mask.T

    def total_of(self, species: str, draws: torch.Tensor) -> torch.Tensor:
        """The conserved totals that these draws, [..., cells], stand for."""
        weight, others = self._record.totals.get(species, (1, 0))
        return weight * draws.round().long() + torch.as_tensor(others, device=self.device)

    def fault(self, values: Values, unit: int) -> str:
        record = self._record
        named = {
            name: own[0, unit if own.shape[1] > 1 else 0].detach().cpu().numpy()
            for name, own in self._named(values).items()
        }
        hidden = {
            name: substitute(record.meaning[symbol(name)], self._draws) for name in record.lowest
        }
        return first_fault(record, unit, self._laws, hidden, named)
