"""Dividing work by size."""

from collections.abc import Callable, Iterable, Iterator


def portions[Item](items: Iterable[Item], size_of: Callable[[Item], int], limit: float) -> Iterator[list[Item]]:
    """Yield consecutive lists, each closed once its sizes reach `limit`."""
    portion, total = [], 0
    for item in items:
        portion.append(item)
        total += size_of(item)
        if total >= limit:
            yield portion
            portion, total = [], 0
    if portion:
        yield portion
