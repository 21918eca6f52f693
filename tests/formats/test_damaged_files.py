"""Each parser gives back what was written, and answers damage with a result or with one of our errors."""

import gzip
import io
import warnings
from contextlib import suppress

import numpy as np
import pytest
from Bio import SeqIO
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord
from numpy.testing import assert_allclose, assert_array_equal
from support import QUERY, STRUCTURES, family, fasta, program, random_protein

from bio_ctxscore import ContextScoreError, InputWarning, Profile, ProfileHMM, Template, load_provider
from bio_ctxscore.alphabet import LETTERS
from bio_ctxscore.context.mixture import ContextLibrary
from bio_ctxscore.formats.a3m import parse_a3m, write_a3m
from bio_ctxscore.homology.sources import read_records
from bio_ctxscore.training import read_proteins

_JUNK = [b"", b"\n", b" ", b"\0", b"\xff", b"-", b"*", b">", b"#", b"\t", b"//\n", b"9" * 30, b"-1", b"nan", b"1e999"]


def alignment(rng, rows=5):
    return parse_a3m(family(rng, random_protein(rng, rng.integers(30, 70)), rows), "a", "a")[0]


def alignment_text(msa, suffix):
    named = [(f"r{k}", row) for k, row in enumerate(msa.gapped_rows())]
    if suffix == "a3m":
        write_a3m(text := io.StringIO(), msa)
        return text.getvalue()
    if suffix == "afa":
        return "".join(f">{name}\n{row}\n" for name, row in named)
    starts = range(0, len(named[0][1]), 25)
    blocks = "\n".join("".join(f"{name}   {row[k : k + 25]}\n" for name, row in named) for k in starts)
    return f"# STOCKHOLM 1.0\n{blocks}//\n" if suffix == "sto" else f"CLUSTAL W\n\n{blocks}"


def library(rng):
    return ContextLibrary(rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(20), (3, 5)))


def test_fasta_round_trips(rng, tmp_path):
    for _ in range(20):
        lengths = rng.integers(1, 200, rng.integers(1, 9))
        records = [QUERY._make((f"é{n}", f"a > {n}", random_protein(rng, n, LETTERS[:-1]))) for n in lengths]
        assert list(read_records(fasta(tmp_path / "x.fa", records))) == records


@pytest.mark.parametrize("suffix", ["a3m", "afa", "sto", "aln"])
def test_alignments_round_trip(rng, tmp_path, suffix):
    for _ in range(20):
        (path := tmp_path / f"x.{suffix}").write_text(alignment_text(msa := alignment(rng, rng.integers(1, 9)), suffix))
        (read,) = read_records(path)
        assert_array_equal(read.matches, msa.matches)
        assert_array_equal(read.insertions, msa.insertions)


def test_models_round_trip(rng, tmp_path):
    for _ in range(10):
        (model := ProfileHMM.from_alignment(alignment(rng))).save(tmp_path / "x.hhm")
        read = ProfileHMM.from_file(tmp_path / "x.hhm")
        assert_allclose(read.profile.frequencies, model.profile.frequencies, atol=1e-3)
        assert_allclose(read.transitions, model.transitions, atol=1e-3)
        for each, name in (own := library(rng), "x.lib"), (own.crf, "x.crf"):
            each.save(tmp_path / name)
            assert_allclose(load_provider(tmp_path / name).predict(QUERY), each.predict(QUERY), atol=5e-3)


def test_a_hmmer_model_keeps_text_that_is_not_ascii(tmp_path):
    ProfileHMM.from_sequence(QUERY._replace(id="β1", description="Hämoglobin")).save(tmp_path / "x.hmm")
    read = ProfileHMM.from_file(tmp_path / "x.hmm")
    assert (read.id, read.description) == ("β1", "Hämoglobin")


def sample_file(rng, path):
    suffix = path.suffix[1:]
    if suffix in ("a3m", "afa", "sto", "aln"):
        path.write_text(alignment_text(alignment(rng), suffix))
    elif suffix in ("hhm", "hmm"):
        ProfileHMM.from_alignment(alignment(rng)).save(path)
    elif suffix in ("hmm2", "h3m"):
        ProfileHMM.from_alignment(alignment(rng)).save(source := path.with_suffix(".hmm"))
        if suffix == "hmm2":
            path.write_text(program("hmmconvert", "-2", source))
        else:
            with path.open("wb") as file:
                ProfileHMM.from_file(source).to_pyhmmer().write(file, binary=True)
    elif suffix in ("gp", "pir"):
        record = SeqRecord(Seq(QUERY.letters), "a", "a", "some title", annotations={"molecule_type": "protein"})
        SeqIO.write([record] * 2, path, {"gp": "genbank", "pir": "pir"}[suffix])
    elif suffix in ("lib", "crf", "npz"):
        (library(rng).crf if suffix == "crf" else library(rng)).save(path)
    elif suffix in ("pdb", "cif"):
        lines = gzip.decompress((STRUCTURES / f"1A8O.{suffix}.gz").read_bytes()).splitlines(True)
        wanted = (b"data_", b"_atom_site.", b"ATOM")
        kept = [line for line in lines if line.startswith(wanted)][:150]
        path.write_bytes(b"".join([kept[0], b"loop_\n" * (suffix == "cif"), *kept[1:]]))
    elif suffix == "dssp":
        text = program("mkdssp", "--output-format", "dssp", STRUCTURES / "1A8O.pdb.gz")
        path.write_text(text)
    elif suffix == "tsv":
        path.write_text("id\tsequence\tss8\trsa\na\tMKT\tHHC\t1,20,-1\nb\tWW\t-\t-\n")
    elif suffix == "ffindex":
        entry = alignment_text(alignment(rng), "a3m").encode() + b"\0"
        path.with_suffix(".ffdata").write_bytes(entry * 2)
        path.write_text(f"a\t0\t{len(entry)}\nb\t{len(entry)}\t{len(entry)}\n")
    else:
        fasta(path, [QUERY] * 2)
        if suffix == "gz":
            path.write_bytes(gzip.compress(path.read_bytes()))
    return path.read_bytes()


def use(path):
    """Read a file and compute with it, so that nonsense that got past the parser shows."""
    if path.suffix in (".lib", ".crf", ".npz"):
        return [load_provider(path).predict("MKTAYIAKQR")]
    records = read_proteins([path]).values() if path.suffix == ".tsv" else read_records(path)
    profiles = [r.profile if isinstance(r, ProfileHMM | Template) else Profile.from_alignment(r) for r in records]
    return [profile.frequencies for profile in profiles]


_SUFFIXES = "fa gz gp pir a3m afa sto aln hhm hmm hmm2 h3m lib crf npz pdb cif dssp tsv ffindex"


@pytest.mark.parametrize("suffix", _SUFFIXES.split())
def test_damage_gives_a_result_or_one_of_our_errors(rng, tmp_path, suffix):
    whole = sample_file(rng, path := tmp_path / f"x_a3m.{suffix}")
    assert use(path)
    for _ in range(150):
        data = bytearray(whole)
        for _ in range(rng.integers(1, 4)):
            # Headers are short, so they get their own share of the damage.
            start = rng.integers(min(len(data), rng.choice([300, 10**9])) + 1)
            data[start : start + rng.choice([0, 1, 1, 5, 80, 10**9])] = _JUNK[rng.integers(len(_JUNK))]
        path.write_bytes(data)
        with suppress(ContextScoreError), warnings.catch_warnings(action="ignore", category=InputWarning):
            assert all(np.isfinite(values).all() for values in use(path))
