import io
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from Bio import Align
from numpy.testing import assert_allclose
from support import EXAMPLES, GLOBINS, QUERY, STRUCTURES, family, fasta, program

from bio_ctxscore import ContextAligner, load_provider
from bio_ctxscore.scoring.two_sided import TwoSidedScorer

QUERY_FILE, TARGETS = EXAMPLES / "query.fa", EXAMPLES / "proteins.fa"


@pytest.mark.parametrize("mode", ["local", "global"])
def test_align_equals_the_aligner(tmp_path, ctxscore, mode):
    command = "align", fasta(tmp_path / "t.fa", GLOBINS[:1]), QUERY_FILE, "--mode", mode, "--open-gap-score", -9
    expected = ContextAligner(mode=mode, open_internal_gap_score=-9).align(GLOBINS[0], QUERY)[0]
    assert list(Align.read(io.StringIO(ctxscore(*command, "--format", "fasta")), "fasta")) == list(expected)
    assert f"Score: {expected.score:g}\n" in ctxscore(*command)
    assert "Expected correct pairs" in ctxscore(*command, "--precision", 0.5)
    for name in "clustal", "phylip", "sam", "psl":
        assert ctxscore(*command, "--format", name).count("\n") >= 1


@pytest.mark.parametrize("scorer", ["crf", "blosum62"])
def test_a_gap_option_keeps_an_indexs_scorer(tmp_path, ctxscore, scorer):
    ctxscore("index", TARGETS, "-o", tmp_path / "db", "--scorer", scorer)
    search, option = ("search", QUERY_FILE), ("--open-gap-score", -16)
    found = ctxscore(*search, tmp_path / "db", *option)
    assert found == ctxscore(*search, TARGETS, "--scorer", scorer, *option)
    assert found not in (ctxscore(*search, tmp_path / "db"), ctxscore(*search, TARGETS, *option))


def test_a_gap_option_keeps_threading(tmp_path, ctxscore):
    structure, option = STRUCTURES / "1A8O.cif.gz", ("--open-gap-score", -16)
    ctxscore("index", structure, "-o", tmp_path / "db")
    for command in (
        ("search", QUERY_FILE, structure),
        ("search", QUERY_FILE, tmp_path / "db"),
        ("align", structure, QUERY_FILE, "--mode", "local"),
    ):
        assert ctxscore(*command, *option) == ctxscore(*command, *option, "--scorer", "threading")
        assert ctxscore(*command, *option) != ctxscore(*command, *option, "--scorer", "context")
    assert "leave them unset" in ctxscore("align", structure, QUERY_FILE, *option, fails=True)


@pytest.mark.parametrize("command", ["search", "align", "index"])
def test_threads_reach_torch(tmp_path, ctxscore, monkeypatch, command):
    counts, seen, vectors = [8], set(), TwoSidedScorer.vectors
    torch = SimpleNamespace(set_num_threads=counts.append, get_num_threads=lambda: counts[-1])
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(TwoSidedScorer, "vectors", lambda *given: seen.add(counts[-1]) or vectors(*given))
    ctxscore(command, *[QUERY_FILE] * (1 if command == "index" else 2), "--threads", 1, "-o", tmp_path / "out")
    assert (seen, counts[-1]) == ({1}, 8)


def test_npy_holds_the_prediction(tmp_path, ctxscore):
    ctxscore("profile", QUERY_FILE, "--provider", "crf", "--format", "npy", "-o", tmp_path / "q.npy")
    assert_allclose(np.load(tmp_path / "q.npy"), load_provider("crf").predict(QUERY), atol=1e-6)


def test_many_sequences_get_a_safe_file_each(tmp_path, ctxscore):
    source = fasta(tmp_path / "in.fa", [QUERY._replace(id=name) for name in ("../x", "a|b", "a|b", "A|B")])
    assert "-o FOLDER/" in ctxscore("profile", source, "--format", "pssm", fails=True)
    ctxscore("profile", source, "--format", "pssm", "-o", f"{tmp_path}/out/")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"_._x.pssm", "a_b.pssm", "a_b_2.pssm", "A_B_3.pssm"}


def test_psiblast_starts_from_our_asn_and_prints_our_matrix(rng, tmp_path, ctxscore):
    source = tmp_path / "in.a3m"
    source.write_text(family(rng, QUERY.letters, 1).replace("master", 'quo"ted'))
    ctxscore("profile", source, "--format", "asn", "-o", tmp_path / "q.asn")
    program("makeblastdb", "-in", TARGETS, "-dbtype", "prot", "-out", tmp_path / "db")
    start = "-in_pssm", tmp_path / "q.asn", "-db", tmp_path / "db", "-comp_based_stats", 1, "-outfmt", 6
    found = program("psiblast", *start, "-evalue", 0.01, "-out_ascii_pssm", tmp_path / "theirs.pssm").splitlines()
    assert found
    assert {line.split()[1] for line in found} <= {record.id for record in GLOBINS}
    ours, theirs = (
        ctxscore("profile", source, "--format", "pssm").split("\n"),
        (tmp_path / "theirs.pssm").read_text().split("\n"),
    )
    assert all(line.startswith(shorter) for line, shorter in zip(ours[:3], theirs[:3], strict=True))
    rows = slice(3, 3 + len(QUERY.letters))
    assert [line[:8] for line in ours[rows]] == [line[:8] for line in theirs[rows]]
    scores = [np.array([line.split()[2:22] for line in lines[rows]], float).ravel() for lines in (ours, theirs)]
    assert np.corrcoef(scores)[0, 1] > 0.9  # PSI-BLAST has its own background and scale.


def test_a_mistake_gives_one_line_and_loses_nothing(tmp_path, ctxscore):
    (output := tmp_path / "hits.tsv").write_text("earlier")
    (gapped := tmp_path / "aligned.fasta").write_text(">a\nMK-TAYW\n>b\nMKSTAYW\n")
    assert "aligned.fasta, record 'a'" in ctxscore("search", gapped, TARGETS, "-o", output, fails=True)
    assert "missing.fa: No such file" in ctxscore(
        "search", QUERY_FILE, tmp_path / "missing.fa", "-o", output, fails=True
    )
    assert "an input too" in ctxscore("search", QUERY_FILE, gapped, "-o", gapped, fails=True)
    assert "blosum62" in ctxscore("align", QUERY_FILE, QUERY_FILE, "--scorer", "nope", fails=True)
    assert output.read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2
    assert ctxscore("search", gapped, TARGETS, "--query-type", "alignment", "--evalue", 1000).startswith("a\t")


def test_a_closed_pipe_ends_quietly():
    command = [sys.executable, "-m", "bio_ctxscore", "search", TARGETS, TARGETS, "--format", "text"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
