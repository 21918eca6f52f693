"""Consecutive targets, few enough to hold in memory, with their sides in any channel."""

import threading
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.database import Arrays, checked_parts, in_parts
from bio_ctxscore.formats.entries import warn_skipped
from bio_ctxscore.hmm.model import as_hmm
from bio_ctxscore.homology.encoding_cache import EncodedTargets
from bio_ctxscore.homology.filters import ModelFilter
from bio_ctxscore.homology.records import LAYOUTS
from bio_ctxscore.homology.threads import encode_all, encode_in_batches
from bio_ctxscore.scoring.calibration import summary_of
from bio_ctxscore.scoring.sides import Channel, Sides

_REMEMBERED_MODELS = 4096


def shard_arrays(layout: str, targets: Sequence[Any], channels: Sequence[Channel], threads: int = 1) -> Arrays:
    """Return the targets themselves, and their sides in these channels."""
    if layout == "model":
        targets = encode_all(lambda records: list(map(as_hmm, records)), targets, threads)
    arrays = LAYOUTS[layout][0](targets)
    if layout == "model":
        arrays["chance_summaries"] = np.array([summary_of(target) for target in targets])
    if channels and layout != "sequence":  # As a search would read them back, so that an index changes no result.
        targets = [LAYOUTS[layout][1](arrays, k) for k in range(len(targets))]
    for channel in channels:
        sides = Sides.of(encode_all(channel.targets, targets, threads))
        for field, rows in zip(Sides._fields, sides[:3], strict=False):
            if rows is not None:
                arrays |= in_parts(f"{channel.name} {field}", rows, sides.offsets)
        arrays[f"{channel.name} width"] = np.array([sides.width])
    return arrays


class Store:
    """What the shards of one search share. An index holds the sides of the channels `stored`.

    Others are encoded when a query first needs them.
    """

    def __init__(self, layout: str, stored: Collection[str] = ()) -> None:
        self.layout, self.stored, self.encoding = layout, frozenset(stored), threading.Lock()
        self.encoded: dict[str, EncodedTargets] = {}
        self.summaries: dict[int, Floats | None] = {}  # Of targets that had to be read for it. None if that failed.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.layout, self.stored)

    def close(self) -> None:
        for encoded in list(self.encoded.values()):
            encoded.close()


class Shard:
    """`first` is the number of targets before these."""

    def __init__(self, arrays: Arrays, first: int, store: Store) -> None:
        self.arrays, self.first, self.store = arrays, first, store
        self.codes, self.offsets = arrays["codes"], arrays["offsets"]
        self.lengths, read = np.diff(self.offsets), LAYOUTS[store.layout][1]
        self.record = lru_cache(_REMEMBERED_MODELS)(lambda k: read(arrays, k))
        self._filters: dict[str, ModelFilter] = {}

    @cached_property
    def _residues(self) -> Sides:
        return Sides.of_residues(self.codes, self.offsets)

    def _summary(self, k: int) -> Floats | None:
        if self.first + k not in self.store.summaries:
            try:
                self.store.summaries[self.first + k] = summary_of(self.record(k))
            except InputError as error:
                if self.store.layout != "sketch":
                    raise
                self.store.summaries[self.first + k] = None
                warn_skipped(error)
        return self.store.summaries[self.first + k]

    def summaries(self, members: Integers) -> tuple[Integers, Floats]:
        """Return the members that can be read, and the `summary_of` each."""
        if "chance_summaries" in self.arrays:
            return members, self.arrays["chance_summaries"][members]
        if self.store.layout in ("sequence", "structure"):
            return members, np.pad(self.lengths[members, None].astype(np.float32), ((0, 0), (0, 2)))
        found = {k: summary for k in members.tolist() if (summary := self._summary(k)) is not None}
        return np.array(list(found), np.int64), np.array(list(found.values()), np.float32).reshape(-1, 3)

    def sides(self, channel: Channel, members: Integers, threads: int) -> tuple[Sides, Integers]:
        """Return sides among which these members are, and their places there."""
        if channel.encode_targets is None and self.store.layout != "sketch":
            return self._residues, members
        if channel.name in self.store.stored:
            names = (f"{channel.name} {field}" for field in Sides._fields[:3])
            values, codes, gaps = (
                checked_parts(self.arrays, name, self.offsets, members) if name in self.arrays else None
                for name in names
            )
            return Sides(values, codes, gaps, self.offsets, int(self.arrays[f"{channel.name} width"][0])), members
        encoded = self.store.encoded.setdefault(channel.name, EncodedTargets())

        def missing() -> list[int]:
            return [k for k in members.tolist() if self.first + k not in encoded.slots]

        def encode(batch: list[int]) -> None:
            encoded.put([self.first + k for k in batch], channel.targets([self.record(k) for k in batch]))

        if missing():
            with self.store.encoding:  # One task at a time, on all threads, so that no target is encoded twice.
                encode_in_batches(encode, {k: int(self.lengths[k]) for k in missing()}, threads)
        return encoded.get(self.first + members)

    def model_filter(self, channel: Channel, threads: int) -> ModelFilter:
        if channel.name not in self._filters:
            self._filters[channel.name] = ModelFilter(*self.sides(channel, np.arange(len(self.lengths)), threads))
        return self._filters[channel.name]
