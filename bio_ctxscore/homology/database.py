"""Prepared targets, spooled for one search or kept as an index."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import accumulate, chain
from operator import itemgetter
from tempfile import SpooledTemporaryFile
from typing import IO, Any, Protocol, Self

import numpy as np

from bio_ctxscore.alphabet import LETTERS, encode
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.database import Arrays, DatabaseReader, is_database, write_database
from bio_ctxscore.formats.files import PathLike, is_compressed_name, write_atomically
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.hmm.comparison import BAKED_IN, HMMScorer
from bio_ctxscore.homology.hits import Hit
from bio_ctxscore.homology.model_search import ModelComparison
from bio_ctxscore.homology.prepared_search import PreparedComparison
from bio_ctxscore.homology.sequence_search import SequenceComparison
from bio_ctxscore.homology.shards import portions
from bio_ctxscore.homology.sources import kind_of, records_of
from bio_ctxscore.homology.threads import map_in_order
from bio_ctxscore.scoring.hmm_pair import hmm_scorer
from bio_ctxscore.scoring.scorers import load_scorer
from bio_ctxscore.scoring.sides import Scorer

_SPOOL_BYTES = 1 << 28  # Past this, prepared targets go to a temporary file.


class Comparison(Protocol):
    """One way of comparing queries with targets."""

    shard_residues: int
    cells_a_second: float  # A rough figure that sizes the threads' tasks.

    def prepare_target(self, target: Any) -> Any: ...

    def shard_arrays(self, prepared: Sequence[Any], /) -> Arrays: ...

    def open_shard(self, arrays: Arrays, first: int) -> Any: ...

    def prepare(self, query: Any, round_number: int, /) -> Any: ...

    def compare(self, prepared: Any, shard: Any, max_log_count: float, size: float, /) -> list[Hit]: ...


def _is_one_sided(scorer: Scorer) -> bool:
    """Whether a target is just its residue codes, as the byte scan needs."""
    if scorer.open_gap_score is None:
        return False
    probe = SequenceRecord("probe", "", LETTERS[::-1])
    codes = scorer.prepare_target(probe).codes
    plain = codes is not None and np.array_equal(codes, encode(probe.letters)[:, None])
    return plain and scorer.prepare_query(probe).is_plain_query


def _comparison(kind: str, scorer: Any) -> Comparison:
    if kind == "model" or isinstance(scorer, HMMScorer):
        return ModelComparison(hmm_scorer(scorer))
    scorer = load_scorer(scorer or ("threading" if kind == "structure" else "context"))
    return SequenceComparison(scorer) if _is_one_sided(scorer) else PreparedComparison(scorer, kind == "structure")


def _target_kind(record: Any) -> str:
    return "model" if (kind := kind_of(record)) in ("alignment", "hmm") else kind


def _write_targets(
    file: IO[bytes], targets: Any, given_kind: str | None, scorer: Any, threads: int | None
) -> Comparison:
    records = records_of(targets, "target", given_kind)
    first = next(records, None)
    if first is None:
        raise InputError("there are no targets to search")
    kind, comparison = _target_kind(first), _comparison(_target_kind(first), scorer)
    facts: dict[str, Any] = {"kind": kind, "counts": [], "residues": 0}
    if isinstance(comparison, ModelComparison):
        facts |= {"kind": "model", "settings": _recorded_settings(comparison.scorer, scorer)}

    def prepare(record: Any) -> tuple[int, Any]:
        if type(record) is not type(first) and _target_kind(record) != kind:
            raise InputError(f"the targets mix two types, as '{first.id}' and '{record.id}' do; search each apart")
        return len(record.letters) + 20, comparison.prepare_target(record)

    def shards() -> Iterator[Arrays]:
        every, plain = chain([first], records), isinstance(comparison, SequenceComparison)
        prepared = map(prepare, every) if plain else map_in_order(prepare, every, threads)
        for portion in portions(prepared, itemgetter(0), comparison.shard_residues):
            arrays = comparison.shard_arrays([entry for _, entry in portion])
            facts["counts"].append(len(portion))
            facts["residues"] += len(arrays["codes"])
            yield arrays

    write_database(file, shards(), facts)
    return comparison


def _recorded_settings(settings: HMMScorer, given: Any) -> dict[str, Any]:
    """The settings as JSON. A provider is recorded by name or path, and as None if it has neither."""
    provider = given if isinstance(given, str | os.PathLike) else settings.provider
    name = (
        os.path.abspath(provider) if isinstance(provider, str | os.PathLike) and os.path.isfile(provider) else provider
    )
    return {each.name: getattr(settings, each.name) for each in fields(settings)} | {
        "provider": name if isinstance(name, str) else None
    }


def index(
    targets: Any, path: PathLike, *, scorer: Any = None, threads: int | None = None, target_type: str | None = None
) -> None:
    """Prepare alignments, HMMs or sequences once, into a database file that `search` takes as its targets.

    A database of models records its scorer's settings, and searches use them unless they are given others.
    """
    if is_compressed_name(path):
        raise SettingError(f"{path}: a database cannot be compressed; choose another name")
    with write_atomically(path, "wb") as file:
        if isinstance(_write_targets(file, targets, target_type, scorer, threads), PreparedComparison):
            raise SettingError("structures and two-sided scorers cannot be indexed; search the files themselves")


def _stored_comparison(reader: DatabaseReader, scorer: Any) -> Comparison:
    if reader.facts["kind"] != "model":
        if not isinstance(comparison := _comparison("sequence", scorer), SequenceComparison):
            raise SettingError(f"{reader.place}: a database of sequences needs a one-sided scorer")
        return comparison
    stored = reader.facts["settings"]
    if scorer is None and stored["provider"] is None:
        raise SettingError(f"{reader.place}: this database was made with a provider object; give it as the scorer")
    settings = (
        scorer
        if isinstance(scorer, HMMScorer)
        else HMMScorer(**stored | ({"provider": hmm_scorer(scorer).provider} if scorer else {}))
    )
    if changed := [name for name in BAKED_IN if getattr(settings, name) != stored[name]]:
        raise SettingError(f"{reader.place}: the database was made with another {changed[0]}; index it again")
    return ModelComparison(settings)


class Database:
    """Targets that can be read a shard at a time, as often as needed."""

    def __init__(self, reader: DatabaseReader, comparison: Comparison) -> None:
        self.reader, self.comparison = reader, comparison
        *self._firsts, self.count = accumulate(reader.facts["counts"], initial=0)
        self.residues = reader.facts["residues"]
        self._last: tuple[int, Any] = -1, None

    @classmethod
    def of(cls, targets: Any, kind: str | None, scorer: Any, threads: int) -> Self:
        stored = is_database(targets)
        file: Any = open(targets, "rb") if stored else SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115  See `close`.
        try:
            if stored:
                return cls(reader := DatabaseReader(file, str(targets)), _stored_comparison(reader, scorer))
            comparison = _write_targets(file, targets, kind, scorer, threads)
            return cls(DatabaseReader(file, "the temporary database"), comparison)
        except BaseException:
            file.close()
            raise

    def shard(self, number: int) -> Any:
        held, shard = self._last
        if held != number:
            shard = self.comparison.open_shard(self.reader[number], self._firsts[number])
            self._last = number, shard
        return shard

    def close(self) -> None:
        self.reader.file.close()
