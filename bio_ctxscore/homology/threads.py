"""The thread pool that kernels run under."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from threadpoolctl import ThreadpoolController

from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.progress import progress
from bio_ctxscore.portions import portions

_BATCH_RESIDUES = 8000


class _OneBlasThread:
    """Holds BLAS to one thread while our tasks run. It rounds differently on more, and would fight for the cores."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = self._libraries.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


ONE_BLAS_THREAD = _OneBlasThread()


def thread_count(threads: int | None) -> int:
    """None and 0 stand for every core that this process may use."""
    if threads is not None and threads < 0:
        raise SettingError(f"threads must be 0 (all cores) or more, not {threads}")
    return threads or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


@contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """A pool that drops its waiting tasks on an error or Ctrl-C, and leaves the running ones to finish alone."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_in_order[Result](
    function: Callable[[Any], Result], items: Iterable[Any], threads: int | None
) -> Iterator[Result]:
    """Like `map`, on threads, reading only a little ahead."""
    threads = thread_count(threads)
    if threads == 1:
        for item in items:
            with ONE_BLAS_THREAD:
                result = function(item)
            yield result
        return
    waiting: deque[Future[Result]] = deque()
    with ONE_BLAS_THREAD, thread_pool(threads) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def encode_in_batches(encode: Callable[[list[int]], None], lengths: Mapping[int, int], threads: int | None) -> None:
    """Call `encode` on threads with the keys of `lengths`, like lengths together, which pad little."""

    def run(batch: list[int]) -> int:
        encode(batch)
        return len(batch)

    size = min(sum(lengths.values()) / (2 * thread_count(threads)), _BATCH_RESIDUES)
    batches = portions(sorted(lengths, key=lengths.__getitem__), lengths.__getitem__, size)
    with progress(None, "encoding", "proteins", len(lengths)) as bar:
        for count in map_in_order(run, batches, threads if len(lengths) > 1 else 1):
            bar.update(count)


def encode_all[Result](
    encode: Callable[[list[Any]], Sequence[Result]], records: Sequence[Any], threads: int | None
) -> list[Result]:
    """Return a result for each record, where `encode` takes several."""
    results: dict[int, Result] = {}

    def run(batch: list[int]) -> None:
        results.update(zip(batch, encode([records[k] for k in batch]), strict=True))

    encode_in_batches(run, {k: len(record.letters) for k, record in enumerate(records)}, threads)
    return [results[k] for k in range(len(records))]
