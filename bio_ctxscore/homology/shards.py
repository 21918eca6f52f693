"""Targets in portions small enough to hold in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from bio_ctxscore.alphabet import decode, encode, offsets_of
from bio_ctxscore.formats.database import Arrays
from bio_ctxscore.formats.records import SequenceRecord

Item = TypeVar("Item")


def portions(items: Iterable[Item], size_of: Callable[[Item], int], limit: float) -> Iterator[list[Item]]:
    """Yield consecutive lists, each closed once its sizes reach `limit`."""
    portion, total = [], 0
    for item in items:
        portion.append(item)
        total += size_of(item)
        if total >= limit:
            yield portion
            portion, total = [], 0
    if portion:
        yield portion


def sequence_arrays(records: Sequence[Any]) -> dict[str, Any]:
    """The arrays that every kind of shard has: each target's header and residues."""
    headers = [f"{record.id} {record.description}".encode("utf-8", "replace") for record in records]
    letters = [record.letters for record in records]
    return {
        "headers": np.frombuffer(b"".join(headers), np.uint8),
        "header_offsets": offsets_of(headers),
        "codes": encode("".join(letters)),
        "offsets": offsets_of(letters),
    }


class Shard:
    """Consecutive targets. `first` is the number of targets before them."""

    def __init__(self, arrays: Arrays, first: int = 0) -> None:
        self.arrays, self.first = arrays, first
        self.codes, self.offsets = arrays["codes"], arrays["offsets"]
        self.lengths = np.diff(self.offsets)
        self._records: dict[int, SequenceRecord] = {}

    def record(self, k: int) -> SequenceRecord:
        if k not in self._records:
            start, stop = self.arrays["header_offsets"][k : k + 2]
            name, _, description = self.arrays["headers"][start:stop].tobytes().decode().partition(" ")
            self._records[k] = SequenceRecord(
                name, description, decode(self.codes[self.offsets[k] : self.offsets[k + 1]])
            )
        return self._records[k]
