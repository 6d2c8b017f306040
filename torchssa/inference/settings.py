"""The checked keywords of `fit`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch


@dataclass(frozen=True)
class Settings:
    """Where a count is None, the kind of data chooses it."""

    method: str
    sampler: str
    chains: int | None
    draws: int | None
    warmup: int | None
    thin: int
    start: Mapping[str, Any]
    restarts: int
    stationary: bool
    seed: int
    device: torch.device
    progress: bool | None
    particles: int | None
    checkpoint: Path | None
    #: Whether the seed was given.
    seeded: bool
