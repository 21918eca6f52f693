"""A large HH-suite database as it is distributed. Only entries that pass the prefilter are read whole."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from cachetools import LRUCache

from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.database import Arrays
from bio_ctxscore.formats.entries import warn_skipped
from bio_ctxscore.formats.ffindex import Entry, first_sequence
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.hmm.comparison import HMMScorer
from bio_ctxscore.hmm.model import read_hhsuite_entry
from bio_ctxscore.homology.comparisons import Limits
from bio_ctxscore.homology.hits import Hit
from bio_ctxscore.homology.letters import SequenceShard
from bio_ctxscore.homology.model_search import ModelComparison, ModelShard, PreparedModel, model_arrays
from bio_ctxscore.homology.sequence_search import passing_log_count
from bio_ctxscore.homology.shards import sequence_arrays

_PASSES = 1500  # Chance hits that get through the prefilter, out of the whole database.
_REMEMBERED_BYTES = 1 << 29


def sketches(prefix: str, entries: Sequence[Entry]) -> Iterator[SequenceRecord]:
    """Yield each entry's first sequence. The description says where the rest lies."""
    for entry in entries:
        yield SequenceRecord("entry", "\t".join(map(str, entry)), first_sequence(prefix, entry))


class HHsuiteComparison(ModelComparison):
    """Its shards hold `sketches`."""

    prepares_targets = False

    def __init__(self, scorer: HMMScorer, prefix: str) -> None:
        super().__init__(scorer)
        self.prefix, self._lock = prefix, threading.Lock()
        self._models: LRUCache[str, Any] = LRUCache(
            _REMEMBERED_BYTES,
            lambda model: min(model.model.columns.nbytes * 5 // 4 + len(model.rows), _REMEMBERED_BYTES),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.scorer, self.prefix)

    def shard_arrays(self, targets: Sequence[Any], threads: int = 1) -> Arrays:
        return sequence_arrays(targets)

    def open_shard(self, arrays: Arrays, first: int) -> Any:
        return SequenceShard(arrays, first)

    def _model(self, sketch: SequenceRecord) -> Any:
        with self._lock:
            model = self._models.get(sketch.description)
        if model is None:
            name, part, start, length = sketch.description.split("\t")
            try:
                entry = next(read_hhsuite_entry(self.prefix, Entry(name, part, int(start), int(length))))
            except InputError as error:
                warn_skipped(error)
                return None
            model = self.prepare_target(entry)
            with self._lock:
                self._models[sketch.description] = model
        return model

    def compare(self, prepared: PreparedModel, shard: Any, limits: Limits) -> list[Hit]:
        assert prepared.prefilter is not None
        (query, gumbel), threshold = prepared.prefilter, passing_log_count(_PASSES, limits)
        chosen = np.flatnonzero(gumbel.log_counts(query.scores(shard), shard.lengths) <= threshold).tolist()
        usable = {k: model for k in chosen if (model := self._model(shard.record(k))) is not None}
        if not (chosen := list(usable)):
            return []
        models = ModelShard(model_arrays(list(usable.values())))
        hits = super().compare(prepared._replace(prefilter=None), models, limits)
        return [replace(hit, target_index=shard.first + chosen[hit.target_index]) for hit in hits]
