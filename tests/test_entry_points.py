"""Every form of an input gives its clean twin's result, through every way in."""

import bz2
import gzip
import lzma
import os
import threading
from contextlib import suppress
from itertools import product

import numpy as np
import pytest
import skbio
from Bio import AlignIO
from Bio.Align import Alignment, MultipleSeqAlignment
from Bio.PDB import MMCIFParser
from Bio.Seq import MutableSeq, Seq
from Bio.SeqRecord import SeqRecord
from pyhmmer.easel import Alphabet, TextMSA, TextSequence
from support import GLOBINS, QUERY, STRUCTURES, fasta

from bio_ctxscore import (
    ContextAligner,
    InputError,
    Profile,
    ProfileHMM,
    Template,
    index,
    load_provider,
    predict_structure,
    search,
)
from bio_ctxscore.plugins.skbio import distance_matrix, pair_align

AMINO, OTHER = Alphabet.amino(), GLOBINS[0].letters
LETTERS = QUERY.letters[:60] + "BZX*" + QUERY.letters[60:]
ROWS = ["MKT-AYIAKQRQISFVKSHF", "MKTWAYVAK-RQLSFVRSHF", "-RT-AWIAEQRNISYIKAHF"]
ALIGNED = MultipleSeqAlignment(SeqRecord(Seq(row), f"r{k}", description="") for k, row in enumerate(ROWS))
SUFFIXES = "fa", "a3m", "afa", "sto", "aln", "hhm", "hmm", "pdb", "cif"


def clean_file(path):
    suffix = path.suffix[1:]
    if suffix in ("pdb", "cif"):
        path.write_bytes(gzip.decompress((STRUCTURES / f"1A8O.{suffix}.gz").read_bytes()))
    elif suffix in ("hhm", "hmm"):
        ProfileHMM.from_alignment(ALIGNED).save(path)
    elif suffix == "a3m":
        path.write_text(">r0\nMKTAYIAKQRQISFVKSHF\n>r1\nMKTwAYVAK-RQLSFVRSHF\n")
    elif suffix == "fa":
        fasta(path, [QUERY])
    else:
        AlignIO.write(ALIGNED, path, {"afa": "fasta", "sto": "stockholm", "aln": "clustal"}[suffix])
    return path


def through_a_pipe(path, data):
    def feed():
        with suppress(BrokenPipeError):
            path.write_bytes(data)

    path.unlink(missing_ok=True)
    os.mkfifo(path)
    threading.Thread(target=feed, daemon=True).start()
    return path


def twins(clean):
    (folder := clean.parent / "twins").mkdir(exist_ok=True)
    data, path = clean.read_bytes(), folder / clean.name
    path.unlink(missing_ok=True)
    path.write_bytes(b"\xef\xbb\xbf" + data.rstrip().replace(b"\n", b"\r\n"))
    yield path
    yield through_a_pipe(path, gzip.compress(data))
    for suffix, module in ("gz", gzip), ("bz2", bz2), ("XZ", lzma):
        (packed := folder / f"{clean.name}.{suffix}").write_bytes(module.compress(data))
        yield packed


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_command_takes_every_form_of_a_file(ctxscore, tmp_path, suffix):
    clean, other = clean_file(tmp_path / f"x.{suffix}"), fasta(tmp_path / "other.fa", [QUERY])
    as_query = ("--scorer", "structure") * (suffix in ("pdb", "cif"))
    ways = [
        lambda path: ctxscore("search", path, other, *as_query),
        lambda path: ctxscore("search", other, path),
        lambda path: ctxscore("align", path, other),
        lambda path: ctxscore("align", other, path, *as_query),
        lambda path: ctxscore("profile", path, "--format", "pssm"),
        lambda path: ctxscore("index", path, "-o", tmp_path / "db") + ctxscore("search", other, tmp_path / "db"),
    ]
    for way in ways:
        assert (expected := way(clean))
        for twin in twins(clean):
            assert way(twin) == expected, twin


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_reader_takes_every_form_of_a_file(tmp_path, suffix):
    clean = clean_file(tmp_path / f"x.{suffix}")
    kinds = {"pdb": [Template], "cif": [Template], "hhm": [ProfileHMM], "hmm": [ProfileHMM]}
    for kind in kinds.get(suffix, [Profile, ProfileHMM]):
        expected = load_provider().predict(kind.from_file(clean))
        for twin in twins(clean):
            assert np.array_equal(load_provider().predict(kind.from_file(twin)), expected)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_empty_file_is_named_by_every_command(ctxscore, tmp_path, suffix):
    (empty := tmp_path / f"x.{suffix}").touch()
    other = fasta(tmp_path / "other.fa", [QUERY])
    cause = "there is no protein chain" if suffix in ("pdb", "cif") else "the file is empty"
    commands = [(command, *files) for command in ("search", "align") for files in ((empty, other), (other, empty))]
    for words in *commands, ("profile", empty, "--format", "hmm"), ("index", empty, "-o", tmp_path / "db"):
        assert f"{empty}: {cause}" in ctxscore(*words, fails=True)
    assert len(os.listdir(tmp_path)) == 2


def _bits(queries, targets):
    return [hit.bits for hits in search([queries], [targets]) for hit in hits]


def _indexed_bits(target, path):
    index([target], path)
    return [hit.bits for hit in next(search([OTHER], path))]


def results_of(value, path):
    return {
        "predict": load_provider().predict(value).tolist(),
        "predict_structure": predict_structure(value).states.tolist(),
        "Profile": Profile.from_alignment(value).frequencies.tolist(),
        "ProfileHMM": ProfileHMM.from_alignment(value).transitions.tolist(),
        "score": [ContextAligner().score(*pair) for pair in ((OTHER, value), (value, OTHER))],
        "align": [list(ContextAligner().align(*pair)[0]) for pair in ((OTHER, value), (value, OTHER))],
        "align_accurately": list(ContextAligner().align_accurately(OTHER, value)),
        "pair_align": list(map(str, pair_align(OTHER, value).msa)),
        "search": [_bits(value, OTHER), _bits(OTHER, value)],
        "index": _indexed_bits(value, path),
    }


SEQUENCES = {
    "bytes": LETTERS.encode(),
    "pasted": f" 1 {LETTERS[:10].lower()} {LETTERS[10:20]}\r\n21 {LETTERS[20:]}*\n",
    "Seq": Seq(LETTERS.lower() + "*"),
    "MutableSeq": MutableSeq(LETTERS),
    "SeqRecord": SeqRecord(Seq(LETTERS), "β"),
    "Protein": skbio.Protein(LETTERS),
    "text": TextSequence(name="a", sequence=LETTERS),
    "digital": TextSequence(name="a", sequence=LETTERS).digitize(AMINO),
}
_TEXT_MSA = TextMSA(name="a", sequences=[TextSequence(name=f"r{k}", sequence=row) for k, row in enumerate(ROWS)])
_RESIDUES, _COORDINATES = Alignment.parse_printed_alignment([row.encode() for row in ROWS])
ALIGNMENTS = {
    "Alignment": Alignment([Seq(each) for each in _RESIDUES], _COORDINATES),
    "TabularMSA": skbio.TabularMSA(map(skbio.Protein, ROWS)),
    "text": _TEXT_MSA,
    "digital": _TEXT_MSA.digitize(AMINO),
}


@pytest.mark.parametrize("form", SEQUENCES)
def test_every_function_takes_every_form_of_a_sequence(tmp_path, form):
    value = SEQUENCES[form]
    assert results_of(value, tmp_path / "db") == results_of(LETTERS, tmp_path / "db")
    assert pair_align(value, OTHER).score == pair_align(LETTERS, OTHER).score
    assert distance_matrix([value, OTHER])[0, 1] == distance_matrix([LETTERS, OTHER])[0, 1] > 0


@pytest.mark.parametrize("form", ALIGNMENTS)
def test_every_function_takes_every_form_of_an_alignment(tmp_path, form):
    assert results_of(ALIGNMENTS[form], tmp_path / "db") == results_of(ALIGNED, tmp_path / "db")


def test_every_function_takes_every_level_of_a_biopython_structure(tmp_path):
    structure = MMCIFParser(QUIET=True).get_structure("x", path := clean_file(tmp_path / "x.cif"))

    def results(value):
        score, predicted = ContextAligner().score(value, OTHER), load_provider("structure").predict(value)
        return score, predicted.tolist(), _bits(OTHER, value), _indexed_bits(value, tmp_path / "db")

    for level in structure, structure[0], structure[0]["A"]:
        assert results(level) == results(Template.from_file(path))


@pytest.mark.parametrize(("bad", "cause"), [("MK-TA", "gap"), ("MK?TA", "amino acid"), ("A" * 100_001, "limit")])
def test_every_function_refuses_a_bad_sequence(bad, cause):
    aligner = ContextAligner()
    takers = load_provider().predict, predict_structure, ProfileHMM.from_sequence, lambda s: distance_matrix([s])
    for function in takers:
        with pytest.raises(InputError, match=cause):
            function(bad)
    for function in aligner.score, aligner.posteriors, pair_align, _bits:
        for pair in (bad, OTHER), (OTHER, bad):
            with pytest.raises(InputError, match=cause):
                function(*pair)


def test_the_shortest_inputs_work_in_every_pairing(ctxscore, tmp_path):
    (sequences := tmp_path / "x.fa").write_text(">a\nM\n>b\nXXXX\n>c\nWK\n")
    (rows := tmp_path / "x.a3m").write_text(">a\nM\n>b\nK\n")
    peptides = [Template.from_annotation(letters, "C" * len(letters)) for letters in ("A", "GS", "MKTAY")]
    assert min(hit.pvalue for hits in search(sequences, peptides) for hit in hits) > 0.01
    for query, target in product([sequences, rows], [sequences, rows, STRUCTURES / "1A8O.cif.gz"]):
        table = ctxscore("search", query, target, "--iterations", 2, "--inclusion-evalue", 10)
        assert all(0.01 < float(line.split("\t")[10]) <= 3 for line in table.splitlines())
        pairs = 3 ** [query, target].count(sequences)
        assert ctxscore("align", target, query, "--mode", "local").count("Target:") == pairs
        assert ctxscore("align", target, query, "--format", "psl").count("\n") <= pairs
