"""Remembering prepared sides, so that a sequence used again is not prepared again."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from cachetools import LRUCache

from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.hmm.comparison import HMMScorer
from bio_ctxscore.hmm.model import as_hmm, is_pyhmmer_hmm
from bio_ctxscore.inputs import as_alignment, as_record, as_sequence
from bio_ctxscore.scoring.hmm_pair import HMMSide
from bio_ctxscore.scoring.pairwise import Gaps, Query, Target
from bio_ctxscore.scoring.sides import Scorer, Side, for_local_mode, for_query
from bio_ctxscore.structure.template import is_biopython_structure

_CACHE_BYTES = 1 << 28


def _size(side: Side) -> int:
    """Roughly the bytes that a prepared side and its striped copies take."""
    return 1000 + 4 * sum(array.nbytes for array in (side.values, side.codes, side.gaps) if array is not None)


class PreparedSides:
    """The sides that one scorer has prepared. The least recently used make room."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self.cache: LRUCache[Any, Any] = LRUCache(_CACHE_BYTES, lambda item: min(_size(item.side), _CACHE_BYTES))
        self.lock = threading.Lock()

    def _get(self, role: str, value: Any, scorer: Any, make: Callable[[Any], Any], gaps: Gaps | None = None) -> Any:
        key: Any = role, value
        if type(value) is not str:
            # Keyed on content, because the host libraries' objects can be edited.
            record = as_sequence(value, role) or as_alignment(value, role)
            value = record or value
            if is_pyhmmer_hmm(value):
                return make(as_hmm(value))
            if isinstance(record, SequenceRecord):
                key = role, record.letters
            elif isinstance(record, MSA):
                key = (
                    role,
                    record.matches.shape,
                    record.matches.tobytes(),
                    record.insertions.tobytes(),
                    record.master_is_consensus,
                    *record.annotations.items(),
                )
            elif type(value).__hash__ is None or is_biopython_structure(value):
                return make(value)
        key = key if scorer is self.scorer else (key, id(scorer))
        with self.lock:
            found = self.cache.get(key)
        if found is None or (gaps is not None and found.gaps is not gaps):
            value = as_record(value, role) if isinstance(value, str | SequenceRecord) else value
            found = make(value) if gaps is None or found is None else Query(found.side, gaps)
            with self.lock:
                self.cache[key] = found
        return found

    def pair(self, target: Any, query: Any, gaps: Gaps, local: bool) -> tuple[Target, Query]:
        scorer: Any = for_local_mode(self.scorer) if local else self.scorer
        if isinstance(scorer, HMMScorer):
            first, second = (self._get("model", side, scorer, partial(HMMSide, scorer)) for side in (target, query))
            return first, second
        scorer = scorer if type(query) is str else for_query(scorer, query)
        return (
            self._get("target", target, scorer, lambda value: Target(scorer.prepare_target(value))),
            self._get("query", query, scorer, lambda value: Query(scorer.prepare_query(value), gaps), gaps),
        )
