"""Torch's threads and device, and the revision of ESM-2."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
from support import require

from bio_ctxscore import SettingError, load_provider
from bio_ctxscore.context import esm
from bio_ctxscore.context.torch_threads import apply_thread_limit, torch_threads

SMALL = "facebook/esm2_t6_8M_UR50D"


@pytest.fixture
def torch():
    require(find_spec("torch") and find_spec("transformers"), "the extra [esm]")
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield torch
    torch.set_num_threads(before)


def python(script):
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_blocks_nest_and_restore_the_count(torch):
    with pytest.raises(KeyError), torch_threads(2):
        with torch_threads(1), torch_threads(None), torch_threads(0):
            assert torch.get_num_threads() == 1
        assert torch.get_num_threads() == 2
        raise KeyError
    assert torch.get_num_threads() == 3


def test_the_limit_reaches_a_thread_that_has_used_torch(torch):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == 3
        with torch_threads(1):
            pool.submit(apply_thread_limit)
            assert pool.submit(torch.get_num_threads).result() == 1


def test_torch_may_be_imported_within_the_block(torch):
    script = """
import sys
from bio_ctxscore.context.torch_threads import apply_thread_limit, torch_threads
with torch_threads(1):
    print("torch" in sys.modules)
    import torch
    torch.set_num_threads(3)
    apply_thread_limit()
    print(torch.get_num_threads())
print(torch.get_num_threads())
"""
    assert python(script) == ["False", "1", "3"]


def test_the_threads_option_reaches_the_encoder(torch, monkeypatch, tmp_path, ctxscore):
    try:
        load_provider("esm2-8m").encoder.load()
    except SettingError as error:
        require(False, f"a download: {error}")
    counts, forward = set(), esm.ESM2Encoder._forward
    monkeypatch.setattr(
        esm.ESM2Encoder, "_forward", lambda *given: counts.add(torch.get_num_threads()) or forward(*given)
    )
    (tmp_path / "q.fa").write_text(">q\nMKTAYWWIAKQRHH\n")
    ctxscore("align", *[tmp_path / "q.fa"] * 2, "--scorer", "esm2-8m", "--threads", 2)
    assert (counts, torch.get_num_threads()) == ({2}, 3)


@pytest.mark.parametrize("device", ["cuda:99", "gpu", "meta", "xla"])
def test_an_unusable_device_is_named(torch, device):
    with pytest.raises(SettingError, match=f"cannot use the device '{device}'.*device='cpu'"):
        load_provider("esm2-8m").on(device=device)


def test_bytes_are_for_the_cpu():
    with pytest.raises(SettingError, match="for the CPU"):
        esm.ESM2Encoder(SMALL, "cuda", 8)


@pytest.mark.parametrize("name", ["esm2-8m", "esm2", "esm2-150m"])
def test_each_bundled_model_is_asked_for_by_its_commit(torch, monkeypatch, name):
    from transformers import EsmForMaskedLM

    def absent(_model, revision):
        raise OSError(revision)

    monkeypatch.setattr(EsmForMaskedLM, "from_pretrained", absent)
    with pytest.raises(SettingError, match=r": [0-9a-f]{40}$"):
        load_provider(name).on().encoder.load()
