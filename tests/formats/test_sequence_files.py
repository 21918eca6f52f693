import bz2
import gzip
import lzma
import os
import subprocess
import sys
import threading

import pytest
from support import EXAMPLES

from bio_ctxscore import InputError, InputWarning
from bio_ctxscore.formats import fasta
from bio_ctxscore.formats.fasta import read_fasta
from bio_ctxscore.formats.files import write_atomically

CLEAN = ">a β-globin > 1\nMKTAYIAKQR\nQISFVK\n>b\nGATTACA\n"
RECORDS = [("a", "β-globin > 1", "MKTAYIAKQRQISFVK"), ("b", "", "GATTACA")]


def read(tmp_path, content, name="input.fa"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_fasta(tmp_path / name))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("MKTAY", "mktay"),
        CLEAN.replace("FVK", "FVK*"),
        CLEAN.replace("MKTAY", "   1 MKT\u00a0AY ").replace("QIS", "  11 QIS"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n\n" + CLEAN.replace("\n", " \n\n"),
        "\ufeff" + CLEAN.replace(">b", "\ufeff>b"),
        "; comment\n" + CLEAN.replace(">b", "; comment\n> b"),
        CLEAN.rstrip(),
        *(module.compress(CLEAN.encode()) for module in (gzip, bz2, lzma)),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == RECORDS


def test_records_that_straddle_blocks(tmp_path, monkeypatch):
    for size in range(1, 12):
        monkeypatch.setattr(fasta, "_BLOCK", size)
        assert read(tmp_path, CLEAN) == RECORDS


def test_a_compressed_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=(gzip.compress(CLEAN.encode()),)).start()
    assert list(read_fasta(pipe)) == RECORDS


def test_standard_input(ctxscore):
    query, targets = EXAMPLES / "query.fa", EXAMPLES / "proteins.fa"
    command = [sys.executable, "-m", "bio_ctxscore", "search", query, "-"]
    piped = subprocess.run(command, input=gzip.compress(targets.read_bytes()), capture_output=True, check=True)
    assert piped.stdout.decode() == ctxscore("search", query, targets)


def test_an_empty_record_is_skipped_by_name(tmp_path):
    with pytest.warns(InputWarning, match="'hollow'"):
        assert read(tmp_path, ">hollow\n" + CLEAN) == RECORDS


def test_a_nameless_entry_takes_the_stem(tmp_path):
    assert read(tmp_path, gzip.compress(b">\nMKT\n"), "my protein.fa.gz")[0].id == "my_protein"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "empty"),
        ("@read\nACGT\n+\nIIII\n", "FASTQ"),
        ("MKTAYIAKQR\n", "'>name' line"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (">gene\n" + "ATGGCCAUUGTNatgggccgctga" * 3, "translate it first"),
        (">a\nMK-TA\n", "record 'a': a gap"),
        (">a\nMKT>b\nAA", "record 'a': '>'"),
        (">a\n" + "MK" * 50_001, "limit"),
        (gzip.compress(CLEAN.encode())[:-12], "truncated"),
        (gzip.compress(CLEAN.encode())[:10] + b"\xff" * 60, "damaged"),
        (bz2.compress(CLEAN.encode())[:-12], "truncated"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, content, words):
    with pytest.raises(InputError, match=f"input.fa.*{words}"):
        read(tmp_path, content)


@pytest.mark.parametrize("letters", ["A" * 80, "GA" * 40, "N" * 80, "GATTACA"])
def test_simple_proteins_are_not_taken_for_dna(tmp_path, letters):
    assert read(tmp_path, f">a\n{letters}")[0].letters == letters


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "out.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as file:
        file.write("new")
        raise KeyboardInterrupt
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("out.txt", "old")]
