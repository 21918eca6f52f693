"""No output replaces an input, falls short in silence, or leaves a draft behind."""

import os
import resource
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from support import GLOBINS, QUERY, fasta, require

from bio_ctxscore import ProfileHMM, SettingError, index, read_hmms, search
from bio_ctxscore.formats.a3m import a3m_rows
from bio_ctxscore.formats.alignments import read_alignments
from bio_ctxscore.formats.files import write_atomically
from bio_ctxscore.plugins.exports import EXPORTS

COMMAND = sys.executable, "-m", "bio_ctxscore"
FAST = "--scorer", "blosum62"
PSSM = "--provider", "blosum62", "--format", "pssm"


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """Work in a folder of inputs, none of which may change."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "queries/more").mkdir(parents=True)
    fasta(tmp_path / "t.fa", GLOBINS[:3])
    fasta(tmp_path / "queries/more/q.fa", [QUERY])
    fasta(tmp_path / "queries/fam.a3m", [QUERY._replace(id="fam")])
    (tmp_path / "queries/linked.fa").symlink_to(fasta(tmp_path / "outside.fa", [QUERY]))
    (tmp_path / "link.fa").symlink_to("t.fa")
    (tmp_path / "hard.fa").hardlink_to("t.fa")
    (tmp_path / "db_a3m.ffdata").write_text(">a\nMKT\n\0")
    (tmp_path / "db_a3m.ffindex").write_text("a\t0\t8\n")
    ProfileHMM.from_sequence(QUERY._replace(id="m")).save(tmp_path / "queries/m.hhm")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    yield tmp_path
    assert {path: path.read_bytes() for path in before} == before
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize(
    "command",
    [
        "index t.fa -o t.fa",
        "index t.fa -o link.fa",
        "index link.fa -o hard.fa",
        "index db -o db_a3m.ffdata",
        "search t.fa db_a3m.ffdata -o db_a3m.ffindex",
        "search queries/ t.fa -o queries/more/q.fa",
        "search queries t.fa -o outside.fa",
        "search queries t.fa --scorer blosum62 --save-alignment queries/",
        "search t.fa queries --save-alignment queries/fam.a3m",
        "align t.fa queries -o queries/fam.a3m",
        "profile queries --provider blosum62 --format hhm -o queries/",
    ],
)
def test_no_command_replaces_an_input(inputs, ctxscore, command):
    assert "this is an input too" in ctxscore(*command.split(), fails=True)


def test_no_function_replaces_an_input(inputs, monkeypatch):
    (hits,) = search([QUERY], "t.fa", scorer="blosum62")
    for write in (
        lambda: index("t.fa", "t.fa"),
        lambda: index([inputs / "t.fa"], "link.fa"),
        lambda: index("queries/more", "queries/more/q.fa"),
        lambda: hits.save_alignment("t.fa"),
        lambda: next(read_hmms("queries/m.hhm")).save("queries/m.hhm"),
        lambda: write_atomically("t.fa", "w", [None, QUERY, "t.fa"]).__enter__(),
    ):
        with pytest.raises(SettingError, match="an input too"):
            write()
    with open("t.fa") as file, pytest.raises(SettingError, match="an input too"):
        monkeypatch.setattr(sys, "stdin", file)
        index("-", "t.fa")


def test_a_new_file_may_join_an_input_folder_and_an_old_output_is_replaced(inputs, ctxscore):
    for name in "queries/more/hits.tsv", "hits.tsv", "hits.tsv":
        ctxscore("search", "queries/more", "t.fa", *FAST, "-o", name)
        assert (inputs / name).read_text().count("\n") == 3


def test_a_files_format_follows_its_name(inputs, ctxscore):
    expected = a3m_rows(next(search("outside.fa", "t.fa", scorer="blosum62")).to_alignment())
    for name, opening in ("x.sto", "# STOCKHOLM"), ("x.aln", "CLUSTAL"), ("x.afa", ">"), ("x.a3m", ">"):
        ctxscore("search", "outside.fa", "t.fa", *FAST, "--save-alignment", name)
        assert (inputs / name).read_text().startswith(opening)
        assert a3m_rows(next(read_alignments(name))) == expected != expected[:1]
    assert len({len(row) for row in (inputs / "x.afa").read_text().splitlines()[1::2]}) == 1
    assert "cannot be written" in ctxscore("search", "outside.fa", "t.fa", "--save-alignment", "x.pdb", fails=True)
    assert "the name says hmm" in ctxscore("profile", "outside.fa", "--format", "hhm", "-o", "x.hmm", fails=True)
    assert "give --format" in ctxscore("profile", "outside.fa", fails=True)
    with pytest.raises(SettingError, match="cannot be written"):
        ProfileHMM.from_sequence(QUERY).save("x.a3m")


def test_the_run_ends_with_a_count_of_what_was_skipped(inputs):
    (inputs / "odd.fa").write_text(f">odd\nMK?\n>q\n{QUERY.letters}\n")
    (inputs / "hollow.fa").write_text(f">hollow\n>t\n{QUERY.letters}\n")
    done = subprocess.run(
        [*COMMAND, "search", "odd.fa", "hollow.fa", *FAST], capture_output=True, text=True, check=True
    )
    assert [line.endswith("skipped 1 of 2 records") for line in done.stderr.splitlines()] == [False, False, True, True]


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("output", ["standard output", "x.pssm"])
def test_a_write_that_falls_short_is_an_error(inputs, ctxscore, unbuffered, output):
    assert len(ctxscore("profile", "outside.fa", *PSSM)) > 9000  # This also fills the kernels' cache.
    with open("printed", "w") as file:
        done = subprocess.run(
            [*COMMAND, "profile", "outside.fa", *PSSM, *("-o", output) * output.endswith("pssm")],
            stdout=file,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
        )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert done.stderr.startswith(f"ctxscore: {output}: File too large; raise the limit")
    assert not os.path.exists("x.pssm")


def test_a_full_disk_is_called_one(inputs, ctxscore):
    require(os.path.exists("/dev/full"), "/dev/full")
    message = ctxscore("profile", "outside.fa", *PSSM, "-o", "/dev/full", fails=True)
    assert "/dev/full: No space left on device; free some space" in message


def test_a_pipe_that_closes_within_an_unbuffered_write_is_noticed(inputs):
    source = fasta(inputs / "long.fa", [QUERY._replace(letters=QUERY.letters * 30)])
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen([*COMMAND, "profile", source, *PSSM], stdout=subprocess.PIPE, env=environment) as process:
        process.stdout.read(1)
        process.stdout.close()
    assert process.returncode == 141


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_draft(inputs, number):
    with subprocess.Popen(
        [*COMMAND, "search", "-", "t.fa", "-o", "hits.tsv"],
        stdin=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        while not list(inputs.glob(".*")) and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.2)
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert not (inputs / "hits.tsv").exists()


def test_profile_holds_torch_to_its_threads(ctxscore, tmp_path, monkeypatch):
    counts, seen = [8], []
    torch = SimpleNamespace(set_num_threads=counts.append, get_num_threads=lambda: counts[-1])
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(EXPORTS, "pssm", lambda *_: seen.append(counts[-1]) or b"")
    fasta(tmp_path / "q.fa", [QUERY])
    ctxscore("profile", tmp_path / "q.fa", *PSSM, "--threads", 1)
    assert (seen, counts[-1]) == ([1], 8)
