"""Paths under a model: the state in every row, and the reactions behind every jump."""

import itertools
import warnings
from collections.abc import Collection, Sequence

import numpy as np

from torchssa.data.cohort import SPECIES
from torchssa.data.paths import Paths
from torchssa.likelihoods import transports
from torchssa.likelihoods.hidden import Equation, known_part, recover
from torchssa.model.errors import DataError, ModelError, unknown, within
from torchssa.model.evaluation import evaluate
from torchssa.model.expression import TIME, Expr, combine, substitute, symbol, symbols
from torchssa.model.model import Model


class Record:
    """`free` names stay symbols: parameters, and `varying` species, which stand for their draws.

    Attributes:
        cell, start, end: For each row, its cell and the interval over which its state holds.
        by_row, by_cell: The data that expressions may mention, as [rows] and as [cells].
        channels: For each change that a reaction can make, the indices of those that make it.
        channel: For each row, the channel of the jump that ends it, or -1.
    """

    def __init__(
        self, model: Model, data: Paths, free: Collection[str], varying: Sequence[str]
    ) -> None:
        if model.events:
            raise ModelError(
                f"paths cannot be fitted under events ({model.events[0].name!r}). Write a change "
                "of rate at a set time as an input, or with where(t > ..., a, b)."
            )
        self.model, self.labels, self.t_end = model, data.labels, data.t_end
        self.offsets = data.offsets.cpu().numpy()
        self.cell, self.start = data.cell.cpu().numpy(), data.times.cpu().numpy()
        self.end = np.append(self.start[1:], 0.0)
        self.end[self.offsets[1:] - 1] = data.t_end
        self.by_row: dict[Expr, np.ndarray] = {}
        self.by_cell = {
            symbol(name): values.cpu().numpy()
            for name, values in data.conditions.items()
            if name in model.parameters and name not in free
        }
        self._read_columns(data, free)
        self.observed = [str(species.value) for species in self.by_row]

        #: What each name stands for, in terms of data and free names.
        self.meaning: dict[Expr, Expr] = {}
        for name, start in model.initial.items():
            if name in model.parameters and name not in free and symbol(name) not in self.by_cell:
                self.meaning[symbol(name)] = self._at_start(start.args[0], free)
        self._recover(free, varying)
        self._classify(free)

    def place(self, row: int) -> str:
        """The jump that ends a row, for a message."""
        cell = self.cell[row]
        jump = row - self.offsets[cell] + 1
        return f"cell {self.labels[cell]}, jump {jump} at t = {self.end[row]:.9g}"

    def _read_columns(self, data: Paths, free: Collection[str]) -> None:
        model, ignored = self.model, []
        by_case = {name.casefold(): name for name in model.initial}
        for column, tensor in data.columns.items():
            name, values = column.removeprefix(SPECIES), tensor.cpu().numpy()
            name = name if name in model.initial else by_case.get(name.casefold(), name)
            if symbol(name) in self.by_row:
                raise DataError(f"two columns hold {name!r}. Keep one.")
            if name in model.species:
                for row in np.flatnonzero(~(values >= 0) | (values != np.floor(values)))[:1]:
                    raise DataError(
                        f"cell {self.labels[self.cell[row]]} at t = {self.start[row]:.9g}: "
                        f"{column} is {values[row]:g}, which is not a count."
                    )
                self.by_row[symbol(name)] = values
            elif name in model.parameters:
                firsts = values[self.offsets[:-1]]
                if name in free or (values != firsts[self.cell]).any():
                    problem = (
                        "is to be fitted or was given" if name in free else "changes within a cell"
                    )
                    raise DataError(f"the column {column!r} sets a parameter that {problem}.")
                self.by_cell[symbol(name)] = firsts.astype(float)
            elif name.casefold() != "replicate":
                ignored.append(column)
        if not self.by_row:
            raise DataError(
                f"no column is a species: {unknown('species', ', '.join(ignored), model.species)}"
            )
        if ignored:
            warnings.warn(
                f"Left out, as the model has no such names: {', '.join(ignored)}.", stacklevel=2
            )

    def _at_start(self, formula: Expr, free: Collection[str]) -> Expr:
        """A formula of values at time 0, down to free names and conditions."""
        replacements = {}
        for found in symbols(formula):
            start = self.model.initial[found.value]
            if found.value in free or found in self.by_cell:
                continue
            if start.distribution:
                raise ModelError(
                    f"the random initial count of {found.value!r} cannot enter a conserved total "
                    "or a parameter. Put it under 'variability'."
                )
            replacements[found] = self._at_start(start.args[0], free)
        return substitute(formula, replacements)

    def _fixed(self, formula: Expr, free: Collection[str], role: str) -> np.ndarray:
        """The value in each cell of a formula that must not depend on a free name."""
        resolved = self._at_start(formula, free)
        for found in symbols(resolved):
            if found.value in free:
                raise ModelError(
                    f"{found.value!r} cannot vary or be fitted from paths: it sets {role}."
                )
        return np.broadcast_to(evaluate([resolved], self.by_cell)[0], len(self.labels))

    def _recover(self, free: Collection[str], varying: Sequence[str]) -> None:
        self.recovery = recovery = recover(self.model, self.observed, varying)
        firsts, cells = self.offsets[:-1], len(self.labels)
        known = {}
        for kind, name in itertools.chain(*recovery.solved.values(), *recovery.constraints):
            if kind == "start":
                known[kind, name] = self._fixed(symbol(name), free, "a conserved total")
            elif kind != "draw":
                known[kind, name] = self.by_row[symbol(name)][firsts]
        for constraint in recovery.constraints:
            for cell in np.flatnonzero(np.abs(known_part(constraint, known, cells)) > 1e-6)[:1]:
                names = ", ".join(name for kind, name in constraint if kind == "observed")
                raise DataError(
                    f"cell {self.labels[cell]}: its first counts of {names} do not agree with the "
                    "model's conserved totals. Correct the initial counts, or let them vary."
                )

        #: Varying species -> its weight in its conserved total, and the other initial counts there.
        self.totals: dict[str, tuple[int, np.ndarray]] = {}
        for name, law in recovery.laws.items():
            others = [
                w * self._fixed(symbol(n), free, "a total")
                for n, w in law.items()
                if n not in varying
            ]
            self.totals[name] = law[name], np.rint(sum(others, np.zeros(cells))).astype(np.int64)

        def linear(equation: Equation, name: str) -> Expr:
            draws = (symbol(n) * float(w) for (kind, n), w in equation.items() if kind == "draw")
            return combine("add", [symbol(name), *draws])

        #: Each hidden species' least count in a cell, and the value of each draw that is not open.
        self.lowest: dict[str, Expr] = {}
        self.draws: dict[str, Expr] = {}
        for (kind, name), equation in recovery.solved.items():
            if kind == "draw":
                self.by_cell[symbol(f"#draw {name}")] = known_part(equation, known, cells)
                self.draws[name] = linear(equation, f"#draw {name}")
                continue
            rows = {
                key: self.by_row[symbol(key[1])] if key[0] == "observed" else known[key][self.cell]
                for key in equation
                if key[0] != "draw"
            }
            rest = self.by_row[symbol(f"#rest {name}")] = known_part(equation, rows, len(self.cell))
            self.by_cell[symbol(f"#least {name}")] = np.minimum.reduceat(rest, firsts)
            self.meaning[symbol(name)] = linear(equation, f"#rest {name}")
            self.lowest[name] = linear(equation, f"#least {name}")

    def _classify(self, free: Collection[str]) -> None:
        self.channels: dict[tuple[int, ...], list[int]] = {}
        for index, reaction in enumerate(self.model.reactions):
            if any(change := tuple(reaction.change.get(name, 0) for name in self.observed)):
                self.channels.setdefault(change, []).append(index)
        counts = np.stack(
            [self.by_row[symbol(n)] for n in self.observed],
            axis=1,
            dtype=np.int64,
            casting="unsafe",
        )
        jumps = self._without_inputs(counts, free)

        # A random projection tells the changes apart; a clash has a chance of one in 2**64.
        projection = np.random.default_rng(0).integers(-(2**63), 2**63, len(self.observed)) | 1
        keys = np.array([(0,) * len(self.observed), *self.channels]) @ projection
        order, found = np.argsort(keys), jumps @ projection
        match = order[np.searchsorted(keys[order], found).clip(max=len(keys) - 1)]
        if len(strange := np.flatnonzero(keys[match] != found)):
            row = strange[0]
            seen = ", ".join(
                f"{n} {d:+d}" for n, d in zip(self.observed, jumps[row], strict=True) if d
            )
            raise DataError(
                f"{self.place(row - 1)}: no reaction or input makes the change {seen}. "
                f"{len(strange):,} jump(s) are impossible in this way."
            )
        self.channel = np.append(match[1:], 0) - 1

    def _without_inputs(self, counts: np.ndarray, free: Collection[str]) -> np.ndarray:
        """The change into each row that reactions made, [rows, observed]."""
        model, settings = self.model, {}
        for transport in model.transports:
            for name in set(symbols(transport.signal)) - {TIME}:
                settings[name] = self._fixed(
                    name, free, f"when input {transport.name!r} moves molecules"
                )
        with within("an input"):
            keys = [
                tuple(values[cell] for values in settings.values())
                for cell in range(len(self.labels))
            ]
            steps = {
                key: transports.schedule(model, dict(zip(settings, key, strict=True)), self.t_end)
                for key in set(keys)
            }
        replay, failures = transports.Replay(model, self.observed, self.channels), []
        for tolerance in transports.TOLERANCES:
            jumps = np.empty_like(counts)
            np.subtract(counts[1:], counts[:-1], out=jumps[1:])
            jumps[self.offsets[:-1]] = 0
            try:
                for cell, key in enumerate(keys if model.transports else []):
                    rows = slice(self.offsets[cell], self.offsets[cell + 1])
                    times = self.start[rows].tolist()
                    replay(times, counts[rows], jumps[rows], steps[key], tolerance * self.t_end)
            except transports.MissingStep as missing:
                failures.append((cell, str(missing)))
            else:
                return jumps
        cell, reason = max(failures, key=lambda failure: failure[0])
        raise DataError(f"cell {self.labels[cell]}: {reason}.")
