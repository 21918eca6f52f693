"""The thread pool that kernels run under."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from bio_ctxscore.errors import SettingError

Result = TypeVar("Result")


def thread_count(threads: int | None) -> int:
    """None and 0 stand for every core that this process may use."""
    if threads is not None and threads < 0:
        raise SettingError(f"threads must be 0 (all cores) or more, not {threads}")
    return threads or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


@contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """A pool that drops its waiting tasks on an error or Ctrl-C."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def map_in_order(function: Callable[[Any], Result], items: Iterable[Any], threads: int | None) -> Iterator[Result]:
    """Like `map`, on threads, reading only a little ahead."""
    threads = thread_count(threads)
    if threads == 1:
        yield from map(function, items)
        return
    waiting: deque[Future[Result]] = deque()
    with thread_pool(threads) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
