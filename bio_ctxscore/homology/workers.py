"""Work on shards in other processes, which may be on other machines."""

import io
import pickle
import secrets
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from bio_ctxscore.context.providers import bundled_name, load_provider
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.database import Arrays, StoredShard
from bio_ctxscore.homology.threads import ONE_BLAS_THREAD

_TASKS_AHEAD = 256  # Enough for a cluster's workers.
_BYTES_AHEAD = 1 << 29


class _Packer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A bundled model travels by name."""
        return (load_provider, (name,)) if (name := bundled_name(value)) else NotImplemented


class Parcel:
    """Something that each worker unpacks once, so that it keeps its models and the targets that it has encoded."""

    def __init__(self, content: Any) -> None:
        try:
            _Packer(data := io.BytesIO()).dump((content, secrets.token_hex(8)))
            self.data = data.getvalue()
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise SettingError(f"the scorer cannot be sent to workers ({error}); define it in a module") from error

    def open(self) -> Any:
        return _unpacked(self.data)


@lru_cache(maxsize=2)
def _unpacked(data: bytes) -> Any:
    return pickle.loads(data)[0]


@contextmanager
def opened_shard(source: Any) -> Iterator[Arrays]:
    """`source` is a shard's arrays, or an index's path with the shard's table of contents."""
    with ExitStack() as stack:
        if isinstance(source, tuple):
            path, contents = source
            try:
                source = StoredShard(stack.enter_context(open(path, "rb")), path, contents, {})
            except FileNotFoundError as error:
                raise InputError(f"{path}: a worker cannot see this database; put it on a shared disk") from error
        yield source


def _run(function: Callable[..., Any], parcel: Parcel, arguments: bytes) -> Any:
    with ONE_BLAS_THREAD:
        return function(parcel, *pickle.loads(arguments))


def map_remotely(
    executor: Executor, function: Callable[..., Any], parcel: Parcel, tasks: Iterable[tuple[Any, ...]]
) -> Iterator[Any]:
    """Yield function(parcel, *task) in order, with a bounded amount under way. Waiting tasks end with an error."""
    waiting: deque[tuple[Future[Any], int]] = deque()
    try:
        for task in tasks:
            # As bytes, which have a size, and which a scheduler does not search for tasks of its own.
            arguments = pickle.dumps(task)
            waiting.append((executor.submit(_run, function, parcel, arguments), len(arguments) + len(parcel.data)))
            while waiting and (
                waiting[0][0].done() or len(waiting) > _TASKS_AHEAD or sum(size for _, size in waiting) > _BYTES_AHEAD
            ):
                yield waiting.popleft()[0].result()
        while waiting:
            yield waiting.popleft()[0].result()
    finally:
        for future, _ in waiting:
            future.cancel()
