"""Without an extra, the message gives the command that installs it."""

import importlib
import sys

import pytest
from support import EXAMPLES

from bio_ctxscore import SettingError


def test_plots_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "bio_ctxscore.plot", raising=False)
    with pytest.raises(SettingError, match=r'pip install "\.\[plot\]"'):
        importlib.import_module("bio_ctxscore.plot")


def test_a_scheduler_without_dask(monkeypatch, ctxscore):
    monkeypatch.setitem(sys.modules, "distributed", None)
    command = "search", EXAMPLES / "query.fa", EXAMPLES / "proteins.fa", "--scheduler", "unused"
    assert 'pip install ".[dask]"' in ctxscore(*command, fails=True)
