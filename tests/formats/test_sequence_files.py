import bz2
import gzip
import lzma
import os
import subprocess
import sys
import threading

import pytest
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord
from support import EXAMPLES

from bio_ctxscore import ContextAligner, InputError, InputWarning, search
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
        CLEAN.replace(">b", "! comment: a > b\n  # another\n>b"),
        CLEAN.replace("FVK", "FVK."),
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
    with pytest.warns(InputWarning) as caught:
        assert read(tmp_path, ">hollow\n" * 3 + CLEAN) == RECORDS
    assert ["'hollow'" in str(each.message) for each in caught] == [True, True, True, False]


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
        (">a\nMK-T>b x:1\nAA", "record 'a': '>'.*a line break is missing"),
        (">a\nMKSTA\n>b\nMK-TA\n>c\nMKSTA\n", "record 'b'.*this is an alignment"),
        (">a\nMKSTA\n>b\nMK.TA\n", "record 'b'.*this is an alignment"),
        (">a\nMKSTA\n>b\nMKggS-A\n", "record 'b'.*this is an alignment"),
        (">a\nMK?\n>b\nMK\n>c\nM?\n", "record 'a'.*2 of the 3 records"),
        (">a\n>b\n", "no residues"),
        (">chr\n" + "N" * 3000 + "ACGT" * 30_000, "translate it first"),
        ("# STOCKHOLM 1.0\na MKT\n//\n", "type to 'alignment'"),
        ("HHsearch 1.5\nSEQ\n>a\nMKT\n", "type to 'hmm'"),
        ("REMARK\nATOM      1  N   MET A   1\n", "type to 'structure'"),
        (">P1;a\nsome title\nMKT\n", "record 'a'.*terminator"),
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


@pytest.mark.parametrize("body", ["MK-TA", "MK?TA", "MK" * 50_001, "ATGGCCATTGTAATGGGCCGCTGA" * 9], ids=lambda s: s[:5])
def test_a_bad_record_costs_only_itself(tmp_path, body):
    with pytest.warns(InputWarning) as caught:
        assert read(tmp_path, f">odd\n{body}\n{CLEAN}") == RECORDS
    assert "input.fa, record 'odd'" in str(caught[0].message)
    assert str(caught[1].message).endswith("input.fa: skipped 1 of 3 records")


def test_text_before_the_first_record_is_reported(tmp_path):
    with pytest.warns(InputWarning, match="before the first '>': 'Exported"):
        assert read(tmp_path, "Exported on Monday\n\n" + CLEAN) == RECORDS


def test_a_dot_is_a_stop(tmp_path):
    assert read(tmp_path, ">a\nMK.TA*W.\n")[0].letters == "MK*TA*W"


def test_joined_chains_are_a_record_each(tmp_path):
    assert read(tmp_path, ">ab dimer\nMKT:\nWWH*\n>c\nMK:\n") == [
        ("ab_1", "dimer", "MKT"),
        ("ab_2", "dimer", "WWH"),
        ("c", "", "MK"),
    ]
    assert [hits.query.letters for hits in search(["MKT:WWH"], ["MKT"], scorer="blosum62")] == ["MKT", "WWH"]
    with pytest.raises(InputError, match="chains, give each on its own"):
        ContextAligner().score("MKT:WWH", "MKT")


@pytest.mark.parametrize("name", ["x.pir", "x.fa"])
def test_a_pir_title_is_never_residues(tmp_path, name):
    text = ">P1;a\nPutative kinase\nMKTAY\nIAK*\nC;Species: none\n>F1;b\n\nMKT/WW*\n>P1;c\nLYSOZYME\nKVF*\n"
    expected = [("a", "Putative kinase", "MKTAYIAK"), ("b_1", "", "MKT"), ("b_2", "", "WW"), ("c", "LYSOZYME", "KVF")]
    assert read(tmp_path, text, name) == expected
    with pytest.warns(InputWarning):
        assert read(tmp_path, f">P1;open\nalpha-globin\nMKT\n{text}", name) == expected
    assert read(tmp_path, f">P1;a\n{'MKT' * 20}\nWW*\n", name) == [("P1;a", "", "MKT" * 20 + "WW")]


def genpept(name, letters, kind="protein"):
    return SeqRecord(Seq(letters), name, name, "a kinase", annotations={"molecule_type": kind}).format("genbank")


def uniprot(name, letters):
    lines = f"ID   X_HUMAN   Reviewed;   {len(letters)} AA.", f"AC   {name};", "DE   a kinase", "OS   Homo sapiens."
    return "\n".join([*lines, f"SQ   SEQUENCE   {len(letters)} AA;  1 MW;  0 CRC64;", f"     {letters}", "//\n"])


@pytest.mark.parametrize(("entry", "name"), [(genpept, "x.gp"), (uniprot, "x.dat"), (uniprot, "P1.txt")])
def test_flat_files(tmp_path, entry, name):
    text = entry("P1", "MKTAYW") + "\n" + entry("P2", "WWHH")
    expected = [("P1", "a kinase", "MKTAYW"), ("P2", "a kinase", "WWHH")]
    assert read(tmp_path, "\ufeff" + text.replace("\n", "\r\n"), name) == expected
    with pytest.warns(InputWarning) as caught:
        assert read(tmp_path, entry("P0", "MK?") + text, name) == expected
    assert "record 'P0'" in str(caught[0].message)
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path, text[:-8], name)


def test_a_genbank_gene_is_refused(tmp_path):
    with pytest.raises(InputError, match="translate it first"):
        read(tmp_path, genpept("gene", "ATGGCCATTGTAATGGGCCGCTGA" * 3, "DNA"), "x.gb")


def test_plain_fasta_needs_no_biopython():
    script = "import sys, bio_ctxscore.formats.fasta as f; list(f.read_fasta(sys.argv[1])); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, EXAMPLES / "proteins.fa"], capture_output=True, check=True)
    assert b"Bio" not in done.stdout.split()
