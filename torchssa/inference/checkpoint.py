"""Saving a running sampler, so that a fit that was killed goes on to the same result.

A resumed fit repeats its setting up, and then passes over the iterations that were saved.
"""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from torchssa.data.measurements import Traces
from torchssa.inference.settings import Settings
from torchssa.likelihoods.protocol import Integrated
from torchssa.model.errors import DataError
from torchssa.model.model import Model
from torchssa.version import __version__

#: Seconds between saves.
INTERVAL = 60.0

_PLAIN = (torch.Tensor, int, float, bool, type(None))


class Checkpoint:
    """`saved` is what the file held. With no seed given, `settings` takes that of the file."""

    def __init__(
        self, settings: Settings, model: Model, data: Traces, unknown: Sequence[str]
    ) -> None:
        from torchssa.formats.checkpoints import read_checkpoint

        assert settings.checkpoint
        self._path, self._due = settings.checkpoint, time.monotonic() + INTERVAL
        self.saved = read_checkpoint(self._path, settings.device)
        self.settings = (
            replace(settings, seed=self.saved["seed"])
            if self.saved and not settings.seeded
            else settings
        )
        about = replace(self.settings, progress=None, checkpoint=None, seeded=False)
        digest = hashlib.sha256(
            repr((__version__, about, model.sections, unknown, list(data.columns))).encode()
        )
        for column in (data.times, data.cell, *data.columns.values()):
            digest.update(column.numpy().tobytes())
        self._key = digest.hexdigest()
        if self.saved and self.saved["key"] != self._key:
            raise DataError(
                f"{self._path} is the checkpoint of another fit: its model, data, settings or "
                "version differ. Delete it, or give another name."
            )

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, content: dict[str, Any]) -> None:
        from torchssa.formats.checkpoints import write_checkpoint

        write_checkpoint(self._path, content | {"key": self._key, "seed": self.settings.seed})
        self._due = time.monotonic() + INTERVAL


def _is_ours(value: Any) -> bool:
    own = type(value).__module__.startswith("torchssa.inference") and hasattr(value, "__dict__")
    return own or isinstance(value, Integrated)


def _is_plain(value: Any) -> bool:
    return isinstance(value, _PLAIN) or (
        type(value) in (list, tuple) and all(map(_is_plain, value))
    )


def parts_of(roots: Sequence[Any]) -> list[Any]:
    """These objects, and the sampler's own that they hold, each once and in a fixed order."""
    found = {id(root): root for root in roots}
    waiting = list(roots)
    while waiting:
        for value in vars(waiting.pop(0)).values():
            for item in value if type(value) is list else [value]:
                if _is_ours(item) and id(item) not in found:
                    found[id(item)] = item
                    waiting.append(item)
    return list(found.values())


def numbers_of(part: Any) -> dict[str, Any]:
    """The attributes that are only numbers and tensors: all that changes as a sampler runs."""
    return {name: value for name, value in vars(part).items() if _is_plain(value)}
