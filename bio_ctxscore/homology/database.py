"""The targets of a search, in an index or in a temporary file."""

import os
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, Self

import numpy as np

from bio_ctxscore.errors import InputWarning, SettingError
from bio_ctxscore.formats.database import DatabaseReader, DatabaseWriter, is_database
from bio_ctxscore.formats.ffindex import database_prefix, list_entries
from bio_ctxscore.hmm.comparison import BAKED_IN, HMMScorer
from bio_ctxscore.homology.comparisons import Comparison
from bio_ctxscore.homology.hhsuite_search import HHsuiteComparison, sketches
from bio_ctxscore.homology.indexing import comparison_for, probe_of, write_shards, write_targets
from bio_ctxscore.homology.model_search import ModelComparison
from bio_ctxscore.homology.prepared_search import PreparedComparison, PreparedShard
from bio_ctxscore.homology.sources import records_of
from bio_ctxscore.homology.vector_search import VectorComparison
from bio_ctxscore.scoring.hmm_pair import hmm_scorer

_PROBE_TOLERANCE = 0.03  # Of the probe's spread. Machines round differently.


def _stored_models(reader: DatabaseReader, scorer: Any) -> Comparison:
    stored = reader.facts["settings"]
    settings = (
        scorer
        if isinstance(scorer, HMMScorer)
        else HMMScorer(**stored | ({"provider": hmm_scorer(scorer).provider} if scorer else {}))
    )
    if changed := [name for name in BAKED_IN if getattr(settings, name) != stored[name]]:
        raise SettingError(f"{reader.place}: the database was made with another {changed[0]}; index it again")
    return ModelComparison(settings)


def _stored_comparison(reader: DatabaseReader, scorer: Any) -> Comparison | None:
    """Return what searches the index as it is, or None if its targets must be prepared again."""
    facts = reader.facts
    recorded = facts["settings"]["provider"] if facts["kind"] == "model" else facts.get("scorer", "context")
    if scorer is None and recorded is None:
        raise SettingError(f"{reader.place}: this database was made with a provider object; give it as the scorer")
    if facts["kind"] == "model":
        return _stored_models(reader, scorer)
    comparison = comparison_for(facts["kind"], scorer or recorded, True)
    if isinstance(comparison, ModelComparison):
        return None
    own, stored = np.array(probe_of(comparison)), np.array(facts.get("probe", []))
    if not own.size or (own.shape == stored.shape and (own - stored).std() <= _PROBE_TOLERANCE * stored.std()):
        return None if own.size == 0 and isinstance(comparison, PreparedComparison) else comparison
    if scorer is None:
        message = "the scorer has changed since this database was made; it will be faster if you index it again"
        warnings.warn(f"{reader.place}: {message}", InputWarning, stacklevel=4)
    return VectorComparison(comparison.scorer) if isinstance(comparison, VectorComparison) else None


def _records(reader: DatabaseReader) -> Iterator[Any]:
    for number in range(len(reader)):
        shard = PreparedShard(reader[number])
        yield from map(shard.record, range(len(shard.lengths)))


@contextmanager
def _temporary_file() -> Iterator[IO[bytes]]:
    """Yield a file that stays open unless the block fails."""
    with ExitStack() as stack:
        try:
            yield stack.enter_context(TemporaryFile())
        except OSError as error:
            raise OSError(error.errno, error.strerror, error.filename or gettempdir()) from error
        stack.pop_all()


class Database:
    """Targets that can be read a shard at a time, as often as needed. `path` is None for a temporary file."""

    def __init__(self, reader: DatabaseReader, comparison: Comparison, path: str | None = None) -> None:
        self.reader, self.comparison, self.path = reader, comparison, path
        *self.firsts, self.count = accumulate(reader.facts["counts"], initial=0)
        self.residues = reader.facts["residues"]
        self._last: tuple[int, Any] = -1, None

    @classmethod
    def of(
        cls,
        targets: Any,
        kind: str | None,
        scorer: Any,
        prefilter: bool | None,
        threads: int,
        executor: Executor | None,
    ) -> Self:
        with ExitStack() as reading:
            if is_database(targets):
                reader = DatabaseReader(reading.enter_context(open(targets, "rb")), str(targets))
                if (comparison := _stored_comparison(reader, scorer)) is not None:
                    reading.pop_all()
                    return cls(reader, comparison, os.path.abspath(targets))
                records, scorer = _records(reader), scorer or reader.facts.get("scorer")
            else:
                records = records_of(targets, "target", kind)
            prefix = database_prefix(targets) if isinstance(targets, str | os.PathLike) else None
            entries = list_entries(prefix) if prefix else []
            with _temporary_file() as file:
                if prefix and entries and HHsuiteComparison.is_prefiltered(len(entries), prefilter):
                    comparison = HHsuiteComparison(hmm_scorer(scorer), os.path.abspath(prefix))
                    write_shards(DatabaseWriter(file), sketches(prefix, entries), comparison, {}, threads, None)
                else:
                    comparison = write_targets(DatabaseWriter(file), records, scorer, threads, executor)
            return cls(DatabaseReader(file, "the temporary database"), comparison)

    def shard(self, number: int) -> Any:
        held, shard = self._last
        if held != number:
            shard = self.comparison.open_shard(self.reader[number], self.firsts[number])
            self._last = number, shard
        return shard

    def portable_shard(self, number: int) -> Any:
        """What a worker needs to open a shard: where it lies in an index, or else its arrays."""
        if self.path is None:
            return {name: np.array(array) for name, array in self.reader[number].items()}
        return self.path, self.reader.contents[number]

    def close(self) -> None:
        self.comparison.close()
        self.reader.file.close()
