"""Column names that give a time and perhaps a replicate: `4`, `10min`, `r1_t4`, `4h_rep2`."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torchssa.formats.cells import may_be_thousands
from torchssa.model.errors import DataError

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400}
_UNITS = {
    spelling: unit
    for unit, spellings in {
        "s": "s sec secs second seconds",
        "min": "m min mins minute minutes",
        "h": "h hr hrs hour hours hpi hpf",
        "d": "d day days dpi dpf",
    }.items()
    for spelling in spellings.split()
}
_GAP = r"[ _.:/-]{1,3}"
_REPLICATE = r"(?:replicate|repl|rep|r)[ _.#-]?(?P<replicate>[0-9]{1,6}|[a-z])"
_TIME = (
    # R puts an X before a name that starts with a digit.
    r"(?:(?:time|t|x)[ _]?(?:= ?)?|(?P<before>day|d|hour|hr|min)[ _]?)?"
    r"(?P<time>(?:(?<![a-z])-)?[0-9]{1,12}(?:[.,][0-9]{1,20})?(?:e[-+][0-9]{1,2})?)"
    rf"(?(before)|(?:[ _]?[(\[]?(?P<unit>{'|'.join(_UNITS)})[)\]]?)?)"
)
_FORMS = [
    re.compile(form)
    for form in (
        _TIME,
        rf"{_REPLICATE}(?:[ _.:/]{{1,3}}|-| - |(?=t)){_TIME}",
        rf"{_TIME}(?:{_GAP}| ?\()?{_REPLICATE}\)?",
    )
]


class Sample(NamedTuple):
    time: float
    unit: str | None
    replicate: str | None


def parse_sample(name: str) -> Sample | None:
    """What a column's name says, or None unless all of it is understood."""
    text = name.casefold().replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")
    match = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    if not match or ("," in match["time"] and may_be_thousands(match["time"])):
        return None
    replicate = match.groupdict().get("replicate")
    if replicate:
        replicate = str(int(replicate)) if replicate.isdigit() else replicate.upper()
    unit = _UNITS.get(match["unit"] or match["before"])
    return Sample(float(match["time"].replace(",", ".")), unit, replicate)


def header_samples(
    names: Sequence[str], unit: str | None = None
) -> tuple[np.ndarray, str | None, np.ndarray | None]:
    """The times, their unit and any replicates, from headers that each give a distinct sample."""
    samples = [own for own in map(parse_sample, names) if own]
    times, unit = common_times(names, samples, unit)
    labelled = {bool(own.replicate): name for name, own in zip(names, samples, strict=True)}
    if len(labelled) > 1:
        raise DataError(
            f"only one of {', '.join(map(repr, labelled.values()))} gives a replicate. "
            "Give every sample one, or none."
        )
    seen: dict[tuple[str | None, float], int] = {}
    for j, (own, time) in enumerate(zip(samples, times, strict=True)):
        if (first := seen.setdefault((own.replicate, time), j)) != j:
            raise DataError(
                f"the columns {names[first]!r}, {names[j]!r} are the same sample. "
                "Give each its own replicate, as in 'r1_t4' and 'r2_t4'."
            )
    replicates = np.array([own.replicate for own in samples], object)
    return times, unit, replicates if True in labelled else None


def common_times(
    names: Sequence[str], samples: Sequence[Sample], unit: str | None = None
) -> tuple[np.ndarray, str | None]:
    """The samples' times in one unit, and that unit: `unit` if one is given, or else their own.

    Mixed units become the largest among them, but at most hours.
    """
    _refuse_renamed_repeats(names)
    named = {own.unit: name for name, own in zip(names, samples, strict=True) if own.time}
    units = sorted(filter(None, named), key=_SECONDS.__getitem__)
    if not units:
        return np.array([sample.time for sample in samples]), None
    if None in named:
        raise DataError(
            f"the time {named[None]!r} has no unit, but {named[units[0]]!r} has. "
            "Give every time a unit, or none."
        )
    if not unit and len(units) > 1:
        unit = "h" if units[-1] == "d" else units[-1]
        warnings.warn(f"Times in {' and '.join(units)} are all read in {unit}.", stacklevel=2)
    unit = unit or units[0]
    times = [
        own.time * _SECONDS[own.unit] / _SECONDS[unit] if own.unit not in (None, unit) else own.time
        for own in samples
    ]
    return np.array(times), unit


def _refuse_renamed_repeats(names: Sequence[str]) -> None:
    """pandas and R rename the columns 0, 2, 0, 2 as 0, 2, 0.1, 2.1."""
    parts = [name.partition(".") for name in dict.fromkeys(names)]
    endings = Counter(ending for _, _, ending in parts)
    stems = {stem for stem, _, _ in parts}
    if len(stems) > 1 and endings[""] == endings["1"] == len(stems) and len(endings) <= 6:
        first = parts[0][0]
        raise DataError(
            f"'{first}.1' could be a time, or a repeat of {first!r} that was renamed. "
            "Name replicates as in 'r2_t4', or give the times a unit."
        )
