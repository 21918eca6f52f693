import resource
from contextlib import contextmanager

import numba
import pytest

from bio_ctxscore.kernels.host import kernel


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def was_loaded():
    """Run a kernel as a new process would, and say whether it came from the cache."""

    @kernel
    def double(value):
        return 2 * value

    assert double(21) == 42
    return bool(double.stats.cache_hits)


@contextmanager
def largest_file(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "replaced": lambda data: b"not a cache",
    "zeroed inside": lambda data: data[:200] + bytes(400) + data[600:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_replaced(cache, suffix, damage):
    assert not was_loaded()
    (file,) = cache.rglob(f"*.{suffix}")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert [was_loaded(), was_loaded()] == [False, True]


@pytest.mark.parametrize("room", [0, 2000])
def test_a_full_disk_costs_only_a_compilation(room):
    with largest_file(room):
        loaded = [was_loaded(), was_loaded()]
    assert [*loaded, was_loaded(), was_loaded()] == [False, False, False, True]


def test_an_index_that_can_be_neither_read_nor_replaced(cache):
    was_loaded()
    (index,) = cache.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert not was_loaded()
