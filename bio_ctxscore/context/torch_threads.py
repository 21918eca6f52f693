"""A limit on torch's own threads, which never imports torch."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Limits:
    """The counts of the open blocks, which may overlap. The latest holds."""

    def __init__(self) -> None:
        self.lock, self.counts = threading.RLock(), list[int]()
        self.unlimited: int | None = None


_LIMITS = _Limits()


def apply_thread_limit() -> None:
    """Call this before using torch: it may have been imported since the block began, and its count is per thread."""
    torch = sys.modules.get("torch")
    with _LIMITS.lock:
        if torch is None or not (_LIMITS.counts or _LIMITS.unlimited):
            return
        unlimited = unlimited_threads()
        torch.set_num_threads(_LIMITS.counts[-1] if _LIMITS.counts else unlimited)
        _LIMITS.unlimited = unlimited if _LIMITS.counts else None


def unlimited_threads() -> int:
    """Return the count that torch, once imported, has outside any block."""
    with _LIMITS.lock:
        return _LIMITS.unlimited or sys.modules["torch"].get_num_threads()


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """Hold torch to `count` threads within the block. None and 0 leave it as it is."""
    if count is None or count <= 0:
        yield
        return
    _LIMITS.counts.append(count)
    try:
        apply_thread_limit()
        yield
    finally:
        with _LIMITS.lock:
            _LIMITS.counts.remove(count)
            apply_thread_limit()
