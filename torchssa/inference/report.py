"""What a fit says of itself, besides its draws."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Report:
    """`notes` say how the likelihood was worked out, and `doubts` why it may not be trusted."""

    method: str = "paths"
    approximate: bool = False
    stationary: bool = False
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    undetermined: tuple[str, ...] = ()
    optimum: dict[str, float] = field(default_factory=dict)
    #: For "fsp", the probability outside the projection at the optimum.
    lost: float | None = None
    particles: int | None = None
    #: For traces with a stationary start, how long the filter ran before time 0.
    burn_in: float = 0
    #: For traces, the draws at which the cells' own values were kept.
    kept: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name in ("notes", "doubts", "undetermined", "kept"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def warnings(self) -> list[str]:
        vague = f"The data do not determine {'; '.join(self.undetermined)}."
        vague += " The priors set those intervals"
        spread = any("the spread of" in phrase for phrase in self.undetermined)
        vague += ", and shape any of the cells' own values." if spread else "."
        return [*self.doubts, *[vague] * bool(self.undetermined)]
