"""Targets' vectors that a search has prepared, in a temporary file."""

import mmap
import threading
from array import array
from concurrent.futures import CancelledError
from functools import cached_property
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.homology.vector_statistics import SUMMARY, Described
from bio_ctxscore.homology.vectors import VectorTargets
from bio_ctxscore.scoring.two_sided import WIDTH


class Shelf:
    """`slots` gives the order in which targets came, by their index in the database. Any thread may put and get."""

    def __init__(self) -> None:
        self.slots, self._offsets, self._summaries = dict[int, int](), array("q", [0]), array("f")
        self._lock, self._is_closed = threading.Lock(), False
        self._mapped: tuple[VectorTargets, Floats] | None = None

    @cached_property
    def _file(self) -> IO[bytes]:
        return TemporaryFile()

    def put(self, index: int, described: Described) -> None:
        with self._lock:
            if self._is_closed:
                raise CancelledError
            self._file.write(described.steps.tobytes())
            self._offsets.append(self._offsets[-1] + len(described.steps))
            self._summaries.extend(described.summary.tolist())
            self.slots[index], self._mapped = len(self._offsets) - 2, None

    def get(self, indices: Integers) -> tuple[VectorTargets, Floats]:
        with self._lock:
            if self._mapped is None:
                self._file.flush()
                vectors = np.frombuffer(mmap.mmap(self._file.fileno(), 0), np.int8).reshape(-1, WIDTH)
                summaries = np.array(self._summaries).reshape(-1, SUMMARY)
                self._mapped = VectorTargets(vectors, np.array(self._offsets, np.int64)), summaries
            targets, summaries = self._mapped
        slots = np.array([self.slots[index] for index in indices.tolist()])
        return targets.only(slots), summaries[slots]

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._mapped = True, None
            if "_file" in vars(self):
                self._file.close()
