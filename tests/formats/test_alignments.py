import io

import numpy as np
import pytest
from Bio import Align, AlignIO
from numpy.testing import assert_allclose, assert_array_equal
from pyhmmer.easel import Alphabet, TextMSA, TextSequence
from skbio import Protein, TabularMSA
from support import GLOBINS, QUERY, family, hhmake

from bio_ctxscore import ContextAligner, InputError, Profile, load_provider, search
from bio_ctxscore.formats.a3m import a3m_rows, parse_a3m, write_a3m
from bio_ctxscore.formats.alignments import read_alignments
from bio_ctxscore.inputs import as_alignment

A3M = ">q first\nMKTAYW\n>b\nM-SggAFW\n>c\n-RTAY-\n"
ROWS = ["MKTAYW", "M-SggAFW", "-RTAY-"]
ALIGNED = {"q": "MKT--AYW", "b": "M-SGGAFW", "c": "-RT--AY-"}
FASTA = "".join(f">{name}\n{row}\n" for name, row in ALIGNED.items())
STOCKHOLM = "# STOCKHOLM 1.0\n#=GS b DE text\n\nq MKT.\nb M-Sg\n#=GR b PP 9999\nc -RT.\n#=GC RF xxx.\n"
STOCKHOLM += "\nq .AYW\nb gAFW\nc .AY-\n//\n"
CLUSTAL = "CLUSTAL W (1.83)\n\nq  MKT- 3\nb  M-SG 3\nc  -RT- 2\n    : \n\nq  -AYW\nb  GAFW\nc  -AY-\n    *: \n"


def read(tmp_path, name, text):
    (tmp_path / name).write_text(text, newline="")
    return list(read_alignments(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.a3m", A3M.replace("Sgg", "Sg\ng")),
        ("x.a3m", "#A3M#\n" + A3M),
        ("x.a3m", "#6\t1\n" + A3M),
        ("x.a3m", "\ufeff" + A3M.replace("\n", "\r\n")),
        ("x.a3m", A3M.replace(">b", "\0>b") + "\0"),
        ("x.a3m", A3M.replace(">c", ">b")),
        ("x.a3m", ">ss_dssp\nCPHHHC\n>sa_dssp\nAABBCC\n>ss_pred x\nCCHHHC\n>ss_conf\n998765\n" + A3M),
        ("x.a2m", A3M.replace("TA", "T..A")),
        ("x.a2m", FASTA),
        ("x.a2m", ">q\nMKtAYW\n>b\nM-sGGAFW\n>c\n-RtAY-\n".replace("tA", "t--A")),
        ("x.txt", A3M),
        ("x.afa", FASTA),
        ("x.afa", FASTA.lower()),
        ("x.sto", STOCKHOLM),
        ("x.sto", STOCKHOLM.replace("\nc ", "\nb ")),
        ("x.aln", CLUSTAL),
    ],
)
def test_every_file_form_gives_the_same_rows(tmp_path, name, text):
    assert [a3m_rows(msa) for msa in read(tmp_path, name, text)] == [ROWS]


def test_annotations_and_names(tmp_path):
    assert read(tmp_path, "x.a3m", ">ss_pred\nCCHHHC\n" + A3M)[0].annotations == {"ss_pred": "CCHHHC"}
    named = STOCKHOLM.replace("#=GS", "#=GF ID kinase\n#=GS")
    assert [msa.id for msa in read(tmp_path, "x.sto", STOCKHOLM + named)] == ["x_1", "kinase"]
    assert read(tmp_path, "x.sto", STOCKHOLM)[0].id == "x"


def test_a_consensus_gives_columns_but_no_counts(tmp_path):
    (msa,) = read(tmp_path, "x.a3m", ">fam_consensus\nCCCCCC\n" + A3M)
    assert (msa.id, msa.letters) == ("fam", "CCCCCC")
    assert_allclose(
        Profile.from_alignment(msa).frequencies, Profile.from_alignment(read(tmp_path, "y.a3m", A3M)[0]).frequencies
    )


def test_a_colabfold_complex_gives_one_alignment_a_chain(tmp_path):
    text = "#3,2\t1,1\n>101\t102\nMKTAY\n>pair\nMrRTSF\n>101\nMKT--\n>only_first\nLKS--\n"
    text += ">102\n---AY\n>only_second\n---GgW\n"
    first, second = read(tmp_path, "job.a3m", text)
    assert (first.id, a3m_rows(first)) == ("job_1", ["MKT", "MrRT", "MKT", "LKS"])
    assert (second.id, a3m_rows(second)) == ("job_2", ["AY", "SF", "AY", "GgW"])


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("x.a3m", A3M + ">short\nMKT\n", "row 'short': 3 columns, but the first row has 6"),
        ("x.afa", FASTA + ">short\nMKT\n", "row 'short': 3 columns, but the first row has 8"),
        ("x.a3m", A3M + ">odd\nMK?AYW\n", "row 'odd': '.' is neither"),
        ("x.sto", STOCKHOLM[:-3], "cut short"),
        ("x.afa", ">a\n---\n>b\nMKT\n", "no residues"),
        ("x.a3m", "", "empty"),
    ],
)
def test_errors(tmp_path, name, text, words):
    with pytest.raises(InputError, match=f"{name}.*{words}"):
        read(tmp_path, name, text)


def test_every_host_alignment_gives_the_same_rows_and_is_untouched():
    text = TextMSA(name="x", sequences=[TextSequence(name=name, sequence=row) for name, row in ALIGNED.items()])
    tabular = TabularMSA([Protein(row) for row in ALIGNED.values()])
    hosts = Align.read(io.StringIO(FASTA), "fasta"), AlignIO.read(io.StringIO(FASTA), "fasta"), tabular, text
    for alignment in *hosts, text.digitize(Alphabet.amino()):
        assert a3m_rows(as_alignment(alignment)) == ROWS
        assert load_provider().predict(alignment).shape == (6, 20)
        assert ContextAligner().align("MKTAYW", alignment)[0][1] == "MKTAYW"
        assert next(search(alignment, ["MKTAYW"]))[0].query_span == (0, 6)
    assert list(text.alignment) == list(map(str, tabular)) == list(ALIGNED.values())


def test_a3m_survives_writing_and_expanding(rng):
    for _ in range(10):
        text = family(rng, QUERY.letters, 12)
        (msa,) = parse_a3m(text, "text", "stem")
        write_a3m(file := io.StringIO(), msa)
        assert file.getvalue() == text
        assert a3m_rows(type(msa).from_rows(msa.headers, msa.gapped_rows(), "rows")) == a3m_rows(msa)


@pytest.mark.parametrize("identity", [100, 90, 60])
@pytest.mark.parametrize("rows", [2, 9, 150])
def test_frequencies_and_neff_agree_with_hhmake(rng, tmp_path, identity, rows):
    (path := tmp_path / "x.a3m").write_text(family(rng, QUERY.letters, rows))
    frequencies, transitions = hhmake(path, "-id", identity, "-diff", 0)
    profile = Profile.from_file(path, max_identity=identity / 100, depth=None)
    assert_allclose(profile.frequencies, frequencies, atol=1e-3)
    assert_allclose(profile.neff, transitions[:, 7] / 1000, atol=1e-3)


def test_thinning_keeps_rows_for_every_region(rng):
    header, master, *lines = family(rng, QUERY.letters, 600, share=0.9).splitlines()
    left = [row[:50].upper() + "-" * (len(master) - 50) for row in lines[1::2]]
    rare = "-" * 110 + GLOBINS[0].letters[:30].ljust(len(master) - 110, "-")
    text = "".join(f">r\n{row}\n" for row in (master, *left, rare))
    profile = Profile.from_alignment(parse_a3m(text, header, "")[0], depth=20)
    assert 20 <= len(profile.alignment.matches) <= 22
    assert a3m_rows(profile.alignment)[-1] == rare


def test_an_alignment_without_homologues_equals_its_sequence():
    (msa,) = parse_a3m(f">q\n{QUERY.letters}X\n", "text", "")
    assert_array_equal(load_provider().predict(msa), load_provider().predict(QUERY.letters + "X"))
    assert np.all(Profile.from_alignment(msa).neff == pytest.approx(1))
