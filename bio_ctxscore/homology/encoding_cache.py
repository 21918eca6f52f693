"""The targets that a search has encoded in one channel, in temporary files."""

import mmap
import threading
from array import array
from collections.abc import Sequence
from concurrent.futures import CancelledError
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from bio_ctxscore.alphabet import Integers
from bio_ctxscore.scoring.sides import Side, Sides


class EncodedTargets:
    """`slots` gives the order in which targets came, by their index in the database. Any thread may put and get."""

    def __init__(self) -> None:
        self.slots, self._offsets, self._width = dict[int, int](), array("q", [0]), 0
        self._files: dict[int, tuple[IO[bytes], Any, int]] = {}  # By field of `Sides`, with the type and the columns.
        self._lock, self._is_closed = threading.Lock(), False
        self._mapped: Sides | None = None

    def put(self, indices: Sequence[int], sides: Sequence[Side]) -> None:
        joined = Sides.of(sides)
        with self._lock:
            if self._is_closed:
                raise CancelledError
            for field, rows in enumerate(joined[:3]):
                if rows is not None:
                    if field not in self._files:
                        self._files[field] = TemporaryFile(), rows.dtype, rows.shape[1]  # noqa: SIM115  See `close`.
                    self._files[field][0].write(rows.astype(self._files[field][1], copy=False).tobytes())
            self.slots.update((index, slot) for slot, index in enumerate(indices, len(self._offsets) - 1))
            self._offsets.extend((self._offsets[-1] + joined.offsets[1:]).tolist())
            self._width, self._mapped = max(self._width, joined.width), None

    def get(self, indices: Integers) -> tuple[Sides, Integers]:
        """Return all that is encoded, and the places of these targets in it."""
        with self._lock:
            if self._mapped is None:
                arrays: list[Any] = [None] * 3
                for field, (file, kind, columns) in self._files.items():
                    file.flush()
                    arrays[field] = np.frombuffer(mmap.mmap(file.fileno(), 0), kind).reshape(-1, columns)
                self._mapped = Sides(arrays[0], arrays[1], arrays[2], np.array(self._offsets, np.int64), self._width)
            return self._mapped, np.array([self.slots[index] for index in indices.tolist()], np.int64)

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._mapped = True, None
            for file, _, _ in self._files.values():
                file.close()
