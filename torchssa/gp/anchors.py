"""The anchor: known kinetics, and the gene whose sensitivity sets the activity's scale and sign."""

from collections.abc import Mapping, Sequence
from typing import Any

from torchssa.model import checks
from torchssa.model.errors import ModelError, unknown, within

#: Gene -> its known "D", and for one gene "S".
Anchor = dict[str, dict[str, float]]


def parse_anchor(anchor: str | Mapping[str, Any] | None, genes: Sequence[str]) -> Anchor:
    """The anchor as given. A lone gene sets the scale, whether or not it has an "S"."""
    given = {anchor: {}} if isinstance(anchor, str) else checks.plain(anchor or {})
    parsed: Anchor = {}
    with within("anchor"):
        for gene, entry in checks.table(given).items():
            if gene not in genes:
                raise ModelError(unknown("gene", gene, genes))
            with within(gene):
                parsed[gene] = {
                    key: (checks.positive if key == "D" else checks.finite)(value, key)
                    for key, value in checks.table(entry, ("D", "S")).items()
                }
                if parsed[gene].get("S") == 0:
                    raise ModelError("S cannot be 0: the activity is scaled by it.")
        if len(scaled := [gene for gene in parsed if "S" in parsed[gene]]) > 1:
            raise ModelError(f"give S for one gene only, not for {' and '.join(scaled)}.")
    if len(parsed) == 1:
        next(iter(parsed.values())).setdefault("S", 1.0)
    return parsed


def scale_gene(anchor: Anchor) -> str | None:
    return next((gene for gene, known in anchor.items() if "S" in known), None)
