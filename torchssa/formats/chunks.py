"""HDF5 chunks of 8-byte values that take only the bytes that their values need.

Every reader sees int64, so no arithmetic on a file's counts overflows, under netCDF's standard
shuffle and deflate filters. Shuffling puts all lowest bytes first, so small counts end in a run of
zeros. Compressing would take longer than simulating: the leading bytes are stored as they are,
and the zeros were compressed once.
"""

import functools
import math
import struct
import zlib
from typing import Any

import numpy as np

from torchssa.simulation.parts import narrowed

#: Of the zlib and deflate formats, RFC 1950 and 1951.
_HEADER, _RAW, _ADLER, _MOST_STORED = b"\x78\x01", -15, 65521, 65535
#: The most values in one chunk, and in one chunk of every variable together.
_CHUNK, _CHUNKS = 2**18, 2**23


def chunk_shape(shape: tuple[int, ...], variables: int) -> tuple[int, ...]:
    """Whole rows, evened out so that the last chunk is nearly full."""
    most = max(1, min(_CHUNK, _CHUNKS // variables) // math.prod(shape[1:]))
    return -(-shape[0] // -(-shape[0] // most)), *shape[1:]


class Appender:
    """Writes a dataset's rows from row `done` on."""

    def __init__(self, dataset: Any, done: int) -> None:
        self._rows = dataset.chunks[0]
        self._start = done - done % self._rows
        #: The rows of the chunk that is not yet full.
        self._tail = [narrowed(dataset[self._start : done])] if done > self._start else []

    def append(self, dataset: Any, values: np.ndarray) -> None:
        while len(values) >= (room := self._rows - sum(map(len, self._tail))):
            self._write(dataset, [*self._tail, values[:room]])
            self._start, self._tail, values = self._start + self._rows, [], values[room:]
        if len(values):
            self._tail.append(values.copy())

    def flush(self, dataset: Any) -> None:
        if self._tail:
            last = self._tail[-1]
            room = self._rows - sum(map(len, self._tail))
            self._write(dataset, [*self._tail, np.zeros((room, *last.shape[1:]), last.dtype)])

    def _write(self, dataset: Any, rows: list[np.ndarray]) -> None:
        values = rows[0] if len(rows) == 1 else np.concatenate(rows)
        dataset.id.write_direct_chunk((self._start, 0)[: values.ndim], _encoded(values))


def chunk_of(dataset: Any, start: int) -> np.ndarray:
    """The rows of the chunk that starts at row `start`, as narrow as they were stored."""
    shape = dataset.chunks
    skipped, stored = dataset.id.read_direct_chunk((start, 0)[: len(shape)])
    size = math.prod(shape)
    width = len(stored) // size
    ours = not skipped and dataset.shuffle and dataset.dtype == "<i8" and width in (1, 2, 4)
    if ours and stored[:-4].endswith(_zeros(size * (8 - width))):
        planes = zlib.decompressobj(_RAW).decompress(memoryview(stored)[2:], size * width)
        if stored[-4:] == _checksum(planes, size * (8 - width)):
            values = np.empty(shape, f"<u{width}")
            for place, plane in enumerate(np.frombuffer(planes, np.uint8).reshape(width, size)):
                values.reshape(-1).view(np.uint8)[place::width] = plane
            return values[: len(dataset) - start]
    return np.asarray(dataset[start : start + shape[0]])


def _encoded(values: np.ndarray) -> bytes:
    planes = bits = values.reshape(-1).view(f"u{values.itemsize}")
    if values.itemsize > 1:
        planes = np.empty((values.itemsize, values.size), np.uint8)
        for place, plane in enumerate(planes):
            plane[:] = bits >> 8 * place if place else bits
    data, zeros = planes.reshape(-1).data, 8 * values.size - planes.size
    stream: list[bytes | memoryview] = [_HEADER]
    for start in range(0, len(data), _MOST_STORED):
        block = data[start : start + _MOST_STORED]
        stream += [struct.pack("<BHH", 0, len(block), _MOST_STORED - len(block)), block]
    return b"".join([*stream, _zeros(zeros), _checksum(data, zeros)])


@functools.lru_cache(32)
def _zeros(count: int) -> bytes:
    return zlib.compress(bytes(count), wbits=_RAW)


def _checksum(planes: bytes | memoryview, zeros: int) -> bytes:
    """Adler-32 of `planes` and then `zeros`, each of which adds its low half to its high half."""
    high, low = divmod(zlib.adler32(planes), 2**16)
    return ((high + zeros * low) % _ADLER * 2**16 + low).to_bytes(4)
