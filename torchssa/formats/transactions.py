"""A file for HDF5 to write to, which neither a full disk nor a kill can damage."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

#: After an error, larger writes are dropped: they are data, which HDF5 does not read back.
_MOST_HELD = 2**20
_MOST_CACHED = 2**27

Patches = list[tuple[int, bytes]]


class Transaction(io.FileIO):
    """Appends to the file, and holds changes to what was already there in `patches`.

    A write never fails, because HDF5 crashes the process when one does. The first error is
    raised when the file's `with` block ends.
    """

    def __init__(self, path: Path) -> None:
        path.touch()
        super().__init__(path, "r+")
        self.patches: Patches = []
        self._kept = path.stat().st_size
        self._error: OSError | None = None

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._error:
            raise self._error

    @property
    def failed(self) -> bool:
        return self._error is not None

    def hurry(self) -> None:
        """Keep the disk busy between commits, and a large file from filling the system's cache."""
        if hasattr(os, "posix_fadvise") and os.fstat(self.fileno()).st_size > _MOST_CACHED:
            with suppress(OSError):
                os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def write(self, data: Any, /) -> int:
        whole, start = memoryview(data).cast("B"), self.tell()
        held = min(len(whole), max(0, self._kept - start))
        rest = whole[held:]
        try:
            self.seek(start + held)
            while rest and not self._error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._error = error
        if rest and len(whole) <= _MOST_HELD:
            held = len(whole)
        if held:
            self.patches.append((start, bytes(whole[:held])))
        self.seek(start + len(whole))
        return len(whole)

    def readinto(self, buffer: Any, /) -> int:
        view, start = memoryview(buffer).cast("B"), self.tell()
        rest = view
        while rest and (size := super().readinto(rest)):
            rest = rest[size:]
        rest[:] = bytes(len(rest))
        for offset, patch in self.patches:
            low, high = max(start, offset), min(start + len(view), offset + len(patch))
            if low < high:
                view[low - start : high - start] = patch[low - offset : high - offset]
        return len(view)

    def truncate(self, size: int | None = None, /) -> int:
        size = self.tell() if size is None else size
        try:
            super().truncate(max(size, self._kept))
        except OSError as error:
            self._error = self._error or error
        return size


def apply(path: Path, length: int, patches: Patches) -> None:
    """Bring the file to the end of a transaction, from any later state. This can be repeated."""
    os.truncate(path, length)
    with path.open("rb+") as file:
        for offset, patch in patches:
            file.seek(offset)
            file.write(patch)
