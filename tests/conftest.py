import numpy as np
import pytest

from bio_ctxscore.cli import main
from bio_ctxscore.homology import indexing


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def ctxscore(capfd):
    """Run the command. Returns its output, or its one line of complaint if it is expected to fail."""

    def run(*arguments, fails=False):
        status = main([str(argument) for argument in arguments])
        out, error = capfd.readouterr()
        assert status == (2 if fails else 0), error
        assert not fails or error.count("\n") == 1
        return error if fails else out

    return run


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setitem(indexing._SHARD_RESIDUES, "sequence", 2000)
