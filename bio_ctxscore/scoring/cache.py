"""Remembering encoded sides, so that a sequence that is aligned again is not encoded again."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from cachetools import LRUCache

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.structure_prediction import Prediction
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.hmm.model import ProfileHMM, as_hmm, is_pyhmmer_hmm
from bio_ctxscore.inputs import as_record
from bio_ctxscore.profiles import Profile
from bio_ctxscore.scoring.calibration import summary_of
from bio_ctxscore.scoring.queries import query_of
from bio_ctxscore.scoring.sides import Channel, Comparison
from bio_ctxscore.structure.template import as_template

_CACHE_BYTES = 1 << 28
_COPIES = 5  # Of a side's arrays, in the layouts of the kernels.


def as_side(value: Any, role: str) -> Any:
    """Return one of our records for anything that an aligner takes."""
    if isinstance(value, Profile | ProfileHMM | Prediction):
        return value
    if type(value) is not str and (own := as_hmm(value) if is_pyhmmer_hmm(value) else as_template(value)) is not None:
        return own
    return as_record(value, role)


def _content(record: Any) -> Hashable:
    """The host libraries' objects can be edited, so their records are keyed on content. Our own cannot."""
    if isinstance(record, MSA):
        rows = record.matches.shape, record.matches.tobytes(), record.insertions.tobytes()
        return *rows, record.master_is_consensus, *record.annotations.items()
    return record.letters if isinstance(record, SequenceRecord) else record


class Encoded(NamedTuple):
    """A query has a `Query` for each channel, and a target a `Side`."""

    parts: Sequence[Any]
    summary: Floats
    size: int


class EncodingCache:
    """One scorer's channels, and the sides that they have encoded. The least recently used make room."""

    def __init__(self, channels_of: Callable[[Comparison], Sequence[Channel]]) -> None:
        self._channels_of, self._channels = channels_of, dict[Comparison, Sequence[Channel]]()
        self._sides: LRUCache[Any, Encoded] = LRUCache(_CACHE_BYTES, lambda item: min(item.size, _CACHE_BYTES))
        self._lock = threading.Lock()

    def channels(self, comparison: Comparison) -> Sequence[Channel]:
        if comparison not in self._channels:
            self._channels[comparison] = self._channels_of(comparison)
        return self._channels[comparison]

    def encoded(self, record: Any, comparison: Comparison, is_query: bool) -> Encoded:
        key = comparison, is_query, _content(record)
        with self._lock:
            found = self._sides.get(key)
        if found is None:
            channels, source = self.channels(comparison), as_hmm(record) if isinstance(record, MSA) else record
            sides = [(channel.queries if is_query else channel.targets)([source])[0] for channel in channels]
            size = sum(array.nbytes for side in sides for array in (side.values, side.codes) if array is not None)
            parts = list(map(query_of, channels, sides, strict=True)) if is_query else sides
            found = Encoded(parts, summary_of(source), 1000 + _COPIES * size)
            with self._lock:
                self._sides[key] = found
        return found
