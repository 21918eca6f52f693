"""`search`: batches of queries against shards of targets, over threads and iterations."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

from bio_ctxscore.context.torch_threads import torch_threads
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.entries import warn_of_count
from bio_ctxscore.formats.ffindex import database_prefix
from bio_ctxscore.formats.files import paths_among
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.homology.architecture import without_overlaps
from bio_ctxscore.homology.domains import ModelRecord
from bio_ctxscore.homology.filters import PassRates
from bio_ctxscore.homology.hits import Hits
from bio_ctxscore.homology.inclusion import rows_of
from bio_ctxscore.homology.pipeline import EncodedQuery, Limits, encode_queries, find_hits
from bio_ctxscore.homology.selection import Coverage, Selected, Selection
from bio_ctxscore.homology.shards import Shard, Store
from bio_ctxscore.homology.sources import records_of
from bio_ctxscore.homology.targets import Targets
from bio_ctxscore.homology.threads import ONE_BLAS_THREAD, encode_all, thread_count, thread_pool
from bio_ctxscore.homology.workers import Parcel, map_remotely, opened_shard
from bio_ctxscore.portions import portions
from bio_ctxscore.scoring.chance import calibrated_channels
from bio_ctxscore.scoring.scorers import kind_of
from bio_ctxscore.scoring.sides import Channel, Comparison, Scorer

_CELLS_A_SECOND = 4e9  # A rough figure that sizes the threads' tasks.
_TASK_SECONDS, _REMOTE_TASK_SECONDS = 0.1, 30.0
_BATCH_SECONDS = 3.0  # Of work a thread between results.
_FEWEST_BATCH_RESIDUES = 5000  # Each batch reads the database again.
_MOST_BATCH_RESIDUES = 100_000
_MOST_UNFILTERED = 200  # Targets. With fewer, setting up a filter takes as long as it saves.
# Residues alone say little of two models' kinship, or of a structure's. So there a filter passes at least this share
# and this many, and this many of the entries that it knows by their first sequence alone.
_LEAST_SHARE, _LEAST_MODELS, _LEAST_ENTRIES = 0.2, 1000, 1500


@dataclass
class _Engine:
    """What a thread or another process needs to search shards."""

    scorer: Scorer
    store: Store
    _channels: dict[Comparison, list[Channel]] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.scorer, self.store)

    def channels(self, comparison: Comparison) -> list[Channel]:
        if comparison not in self._channels:
            self._channels[comparison] = calibrated_channels(self.scorer, comparison)
        return self._channels[comparison]

    def search(
        self, queries: Sequence[EncodedQuery], shard: Shard, selection: Selection, threads: int
    ) -> tuple[list[Selected], list[int]]:
        """Return each query's hits, and the shard's targets that have turned out to be unreadable."""
        found = [selection.of_shard(find_hits(self.channels(q.comparison), q, shard, threads)) for q in queries]
        read = self.store.summaries
        places = range(shard.first, shard.first + len(shard.lengths)) if read else ()
        return found, [k for k in places if k in read and read[k] is None]


def _search_remotely(
    parcel: Parcel, source: Any, first: int, queries: Sequence[EncodedQuery], selection: Selection
) -> Any:
    engine = parcel.open()
    with opened_shard(source) as arrays:
        return engine.search(queries, Shard(arrays, first, engine.store), selection, 1)


def _record_of(query: Any) -> SequenceRecord:
    if kind_of(query, "target") == "model":  # In that role, so is an alignment of one row.
        return ModelRecord.of(query)
    return SequenceRecord(query.id, query.description, query.letters)


@dataclass
class _Search:
    targets: Targets
    size: float
    evalue: float  # The higher of those for reporting and for inclusion.
    iterations: int
    selection: Selection
    keeps_alignment: bool
    threads: int
    prefilter: bool
    executor: Executor | None
    inputs: tuple[str, ...]
    place: str | None  # Of an HH-suite database whose entries are read only as they pass the filters.
    _unreadable: set[int] = field(default_factory=set)

    def _limits(self, comparison: Comparison) -> Limits:
        pvalue, least = self.evalue / self.size, 0.0
        log_count = math.log(max(-math.log1p(-pvalue), 5e-324)) + 1e-9 if pvalue < 1 else math.inf
        if self.targets.store.layout == "sketch":
            least = _LEAST_ENTRIES / self.targets.count
        elif comparison.target == "structure" or comparison.query == comparison.target == "model":
            least = max(_LEAST_SHARE, _LEAST_MODELS / self.targets.count)
        rates = PassRates.needed_for(self.evalue, self.size, least) if self.prefilter else None
        return Limits(log_count, self.size, rates)

    @cached_property
    def _engine(self) -> _Engine:
        return _Engine(self.targets.scorer, self.targets.store)

    @cached_property
    def _parcel(self) -> Parcel:
        return Parcel(self._engine)

    def _tasks(self, queries: list[Any]) -> list[tuple[int, list[int]]]:
        """Pair each shard with groups of queries, small enough to keep all threads or workers busy."""
        lengths, shards = [len(query.letters) for query in queries], len(self.targets.reader)
        seconds = _REMOTE_TASK_SECONDS if self.executor else _TASK_SECONDS
        in_time, evenly = seconds * _CELLS_A_SECOND / self.targets.residues, sum(lengths) / (4 * self.threads)
        groups = list(portions(range(len(queries)), lengths.__getitem__, shards * min(in_time, evenly)))
        return [(shard, group) for shard in range(shards) for group in groups]

    def _encoded(self, queries: list[Any]) -> dict[int, EncodedQuery]:
        places, encoded = defaultdict(list), dict[int, EncodedQuery]()
        for k, query in enumerate(queries):
            places[Comparison(kind_of(query), self.targets.kind)].append(k)
        for comparison, own in places.items():
            encode = partial(encode_queries, self._engine.channels(comparison), comparison, self._limits(comparison))
            encoded.update(zip(own, encode_all(encode, [queries[k] for k in own], self.threads), strict=True))
        return encoded

    def _iteration(self, pool: Executor, queries: list[Any], records: list[SequenceRecord]) -> list[Selected]:
        targets, encoded, tasks = self.targets, self._encoded(queries), self._tasks(queries)
        work = [(shard, [encoded[k]._replace(record=records[k]) for k in group]) for shard, group in tasks]
        settings = self.selection, self.threads
        if self.executor is None:
            results = pool.map(lambda task: self._engine.search(task[1], targets.shard(task[0]), *settings), work)
        else:
            sent = (
                (targets.portable_shard(shard), targets.firsts[shard], group, self.selection) for shard, group in work
            )
            results = map_remotely(self.executor, _search_remotely, self._parcel, sent)
        found = [Selected() for _ in queries]
        for (_, group), (result, unreadable) in zip(tasks, results, strict=True):
            self._unreadable.update(unreadable)
            for k, more in zip(group, result, strict=True):
                self.selection.add(found[k], more)
        if 2 * len(self._unreadable) > targets.count:
            count = f"{len(self._unreadable):,} of the {targets.count:,} entries"
            raise InputError(f"{self.place}: {count} cannot be used; fetch the database again")
        return found

    def _batch(self, pool: Executor, queries: list[Any]) -> list[Hits]:
        results, earlier = dict[int, Hits](), defaultdict[int, Selected](Selected)
        active, records = dict(enumerate(queries)), list(map(_record_of, queries))
        includes = self.selection.inclusion_evalue is not None
        for number in range(1, self.iterations + 1):
            found = self._iteration(pool, list(active.values()), [records[k] for k in active])
            for k, selected in zip(active, found, strict=True):
                results[k] = Hits(
                    records[k],
                    self.size,
                    tuple(self.selection.best(selected.reported)),
                    selected.included,
                    rows_of(queries[k]),
                    number,
                    converged=includes and selected.includes_only(earlier[k]),
                    inputs=self.inputs,
                )
                earlier[k] = Selected(target_indices=selected.target_indices)
            if number < self.iterations:
                active = {k: results[k].to_alignment() for k in active if not results[k].converged}
        return [hits if self.keeps_alignment else replace(hits, included_by_shard=None) for hits in results.values()]

    def run(self, queries: Iterator[Any], torch_limit: int | None) -> Iterator[Hits]:
        limit = _BATCH_SECONDS * _CELLS_A_SECOND * self.threads / self.targets.residues
        limit = _MOST_BATCH_RESIDUES if self.executor else min(max(limit, _FEWEST_BATCH_RESIDUES), _MOST_BATCH_RESIDUES)
        with thread_pool(self.threads) as pool, closing(self.targets):  # Closing ends the tasks in progress.
            for batch in portions(queries, lambda query: len(query.letters), limit):
                with ONE_BLAS_THREAD, torch_threads(torch_limit):
                    results = self._batch(pool, batch)
                yield from results
        warn_of_count(self.place, len(self._unreadable), self.targets.count, "entries")


def _as_query(record: Any, scorer: Any) -> Any:
    if kind_of(record) == "structure" and scorer is None:
        raise InputError(
            f"'{record.id}' is a structure, which can be a target; as a query it needs the scorer 'structure'"
        )
    return record


def search(
    queries: Any,
    targets: Any,
    *,
    scorer: Any = None,
    evalue: float = 10.0,
    iterations: int = 1,
    inclusion_evalue: float = 0.01,
    max_hits: int | None = None,
    architecture: bool = False,
    keep_alignment: bool = True,
    min_identity: float = 0.0,
    min_query_coverage: float = 0.0,
    min_target_coverage: float = 0.0,
    database_size: float | None = None,
    prefilter: bool | None = None,
    threads: int | None = None,
    query_type: str | None = None,
    target_type: str | None = None,
    executor: Executor | None = None,
) -> Iterator[Hits]:
    """Yield one `Hits` a query, in order.

    Either side is the path of a file or folder, or sequences and alignments of any host library.
    A `str` is a path, so put sequences in a list. An E-value is the pair's P-value times `database_size`,
    by default the number of targets. With `iterations`, hits up to `inclusion_evalue` join the query's
    alignment for the next round, until a round includes nothing new. `threads` defaults to every core.
    `max_hits` limits the hits that are reported and held. The other included ones are still held, compressed, for
    `to_alignment`, unless `keep_alignment` is false.
    `architecture` reports only the best of the domains that overlap on a protein, before `max_hits` applies.
    The protein is the query, except where models search sequences or structures.
    A domain under the least identity or coverage, from 0 to 1, is neither reported nor included.
    `prefilter` passes over targets that look unrelated, by default if there are over 200.
    An `executor` searches the shards in other processes, with the same results.
    """
    limits = {"evalue": evalue, "inclusion_evalue": inclusion_evalue, "iterations": iterations}
    for name, value in (limits | {"max_hits": max_hits, "database_size": database_size}).items():
        if value is not None and not value > 0:
            raise SettingError(f"{name} must be positive, not {value}")
    if database_size == math.inf:
        raise SettingError("database_size must be finite")
    if isinstance(queries, str) and isinstance(targets, str) and queries == targets == "-":
        raise InputError("only one side can come from standard input")
    coverage, count = Coverage(min_identity, min_query_coverage, min_target_coverage), thread_count(threads)
    if not all(0 <= share <= 1 for share in coverage):
        raise SettingError("the least identity and coverage are shares from 0 to 1, such as 0.3 for 30%")
    records = records_of(queries, "query", query_type)
    opening = list(islice(records, 1))  # A bad query file fails at once.
    with torch_threads(threads):
        database = Targets.of(targets, target_type, scorer, prefilter, count)
    prefilter = database.count > _MOST_UNFILTERED if prefilter is None else prefilter
    records = (_as_query(record, scorer) for record in chain(opening, records))
    inclusion = inclusion_evalue if keep_alignment or iterations > 1 else None
    results = _Search(
        targets=database,
        size=database_size or database.count,
        evalue=max(evalue, inclusion_evalue),
        iterations=iterations,
        selection=Selection(evalue, inclusion, None if architecture else max_hits, coverage),
        keeps_alignment=keep_alignment,
        threads=count,
        prefilter=prefilter,
        executor=executor,
        inputs=paths_among([queries, targets, scorer]),
        place=database_prefix(targets) if database.store.layout == "sketch" else None,
    ).run(records, threads)
    return without_overlaps(results, database.kind == "model", max_hits) if architecture else results
