"""`search`: batches of queries against shards of targets, over threads and iterations."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any

from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.files import paths_among
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.homology.comparisons import Limits
from bio_ctxscore.homology.database import Database
from bio_ctxscore.homology.hits import Hit, Hits
from bio_ctxscore.homology.shards import portions
from bio_ctxscore.homology.sources import kind_of, records_of
from bio_ctxscore.homology.threads import ONE_BLAS_THREAD, thread_count, thread_pool
from bio_ctxscore.homology.workers import Parcel, compare_shard, map_remotely

_TASK_SECONDS, _REMOTE_TASK_SECONDS = 0.1, 30.0
_BATCH_SECONDS = 3.0  # Of work a thread between results.
_FEWEST_BATCH_RESIDUES = 5000  # Each batch reads the database again.
_MOST_BATCH_RESIDUES = 100_000


@dataclass
class _Search:
    database: Database
    size: float
    evalue: float
    inclusion_evalue: float
    iterations: int
    max_hits: int | None
    threads: int
    prefilter: bool
    executor: Executor | None
    inputs: tuple[str, ...]

    @cached_property
    def _limits(self) -> Limits:
        pvalue = max(self.evalue, self.inclusion_evalue) / self.size
        log_count = math.log(max(-math.log1p(-pvalue), 5e-324)) + 1e-9 if pvalue < 1 else math.inf
        return Limits(log_count, self.size, self.database.count * self.prefilter, self.threads)

    @cached_property
    def _parcel(self) -> Parcel:
        return Parcel(self.database.comparison)

    def _tasks(self, queries: list[Any]) -> list[tuple[int, list[int]]]:
        """Pair each shard with groups of queries, small enough to keep all threads or workers busy."""
        database, lengths = self.database, [len(query.letters) for query in queries]
        shards, seconds = len(database.reader), _REMOTE_TASK_SECONDS if self.executor else _TASK_SECONDS
        in_time = seconds * database.comparison.cells_a_second * shards / database.residues
        evenly = sum(lengths) * shards / (4 * self.threads)
        groups = list(portions(range(len(queries)), lengths.__getitem__, min(in_time, evenly)))
        return [(shard, group) for shard in range(shards) for group in groups]

    def _round(self, pool: Executor, queries: list[Any], number: int) -> list[list[Hit]]:
        database, comparison, limits = self.database, self.database.comparison, self._limits
        prepared = comparison.prepared(lambda query: comparison.prepare(query, number, limits), queries, self.threads)

        def run(task: tuple[int, list[int]]) -> list[list[Hit]]:
            shard = database.shard(task[0])
            return [comparison.compare(prepared[k], shard, limits) for k in task[1]]

        tasks = self._tasks(queries)
        if self.executor is None:
            results = pool.map(run, tasks)
        else:
            sent = (
                (database.portable_shard(s), database.firsts[s], [prepared[k] for k in g], limits) for s, g in tasks
            )
            results = map_remotely(self.executor, compare_shard, self._parcel, sent)
        found: list[list[Hit]] = [[] for _ in queries]
        for (_, group), result in zip(tasks, results, strict=True):
            for k, hits in zip(group, result, strict=True):
                found[k] += hits
        return [sorted(hits, key=lambda hit: (hit.log_pvalue, hit.target_index)) for hits in found]

    def _batch(self, pool: Executor, queries: list[Any]) -> list[Hits]:
        results: dict[int, Hits] = {}
        active = dict(enumerate(queries))
        for number in range(1, self.iterations + 1):
            for k, hits in zip(active, self._round(pool, list(active.values()), number), strict=True):
                query = queries[k]
                included = tuple(hit for hit in hits if hit.evalue <= self.inclusion_evalue)
                known = {hit.target_index for hit in results[k].included} if k in results else set()
                results[k] = Hits(
                    SequenceRecord(query.id, query.description, query.letters),
                    self.size,
                    tuple(hit for hit in hits if hit.evalue <= self.evalue)[: self.max_hits],
                    included,
                    query if isinstance(query, MSA) else getattr(getattr(query, "profile", query), "alignment", None),
                    number,
                    converged=known.issuperset(hit.target_index for hit in included),
                    inputs=self.inputs,
                )
            if number < self.iterations:
                active = {k: results[k].to_alignment() for k in active if not results[k].converged}
        return list(results.values())

    def run(self, queries: Iterator[Any]) -> Iterator[Hits]:
        rate = self.database.comparison.cells_a_second * self.threads
        limit = min(max(_BATCH_SECONDS * rate / self.database.residues, _FEWEST_BATCH_RESIDUES), _MOST_BATCH_RESIDUES)
        limit = _MOST_BATCH_RESIDUES if self.executor else limit
        with thread_pool(self.threads) as pool, closing(self.database):  # Closing ends the tasks in progress.
            for batch in portions(queries, lambda query: len(query.letters), limit):
                with ONE_BLAS_THREAD:
                    results = self._batch(pool, batch)
                yield from results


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
    `prefilter` passes over targets that look unrelated, by default among over 600 sequences or 5,000 models.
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
    threads = thread_count(threads)
    records = records_of(queries, "query", query_type)
    opening = list(islice(records, 1))  # A bad query file fails at once.
    database = Database.of(targets, target_type, scorer, prefilter, threads, executor)
    prefilter = database.comparison.is_prefiltered(database.count, prefilter)
    records = (_as_query(record, scorer) for record in chain(opening, records))
    size = database_size or database.count
    settings = size, evalue, inclusion_evalue, iterations, max_hits, threads, prefilter, executor
    return _Search(database, *settings, paths_among([queries, targets, scorer])).run(records)
