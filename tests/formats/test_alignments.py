import io
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from Bio import Align, AlignIO
from numpy.testing import assert_allclose, assert_array_equal
from pyhmmer.easel import Alphabet, MSAFile, TextMSA, TextSequence
from skbio import Protein, TabularMSA
from support import GLOBINS, QUERY, family, hhmake, program, random_protein

from bio_ctxscore import (
    ContextAligner,
    InputError,
    InputWarning,
    Profile,
    ProfileHMM,
    SettingError,
    load_provider,
    search,
)
from bio_ctxscore.alphabet import decode
from bio_ctxscore.formats.a3m import a3m_rows, parse_a3m, write_a3m
from bio_ctxscore.formats.alignments import read_alignments, write_alignment
from bio_ctxscore.inputs import as_alignment

A3M = ">q first\nMKTAYW\n>b\nM-SggAFW\n>c\n-RTAY-\n"
ROWS = ["MKTAYW", "M-SggAFW", "-RTAY-"]
ALIGNED = {"q": "MKT--AYW", "b": "M-SGGAFW", "c": "-RT--AY-"}
FASTA = "".join(f">{name}\n{row}\n" for name, row in ALIGNED.items())
STOCKHOLM = "# STOCKHOLM 1.0\n#=GS b DE text\n\nq MKT.\nb M-Sg\n#=GR b PP 9999\nc -RT.\n#=GC RF xxx.\n"
STOCKHOLM += "\nq .AYW\nb gAFW\nc .AY-\n#=GC RF .xxx\n//\n"
CLUSTAL = "CLUSTAL W (1.83)\n\nq  MKT- 3\nb  M-SG 3\nc  -RT- 2\n    : \n\nq  -AYW\nb  GAFW\nc  -AY-\n    *: \n"
MSF = " x.msf  MSF: 8  Type: P  Check: 0 ..\n\n" + "".join(f" Name: {n} Len: 8 Check: 0 Weight: 1.0\n" for n in ALIGNED)
MSF += "\n//\n\n" + "".join(f"{name}  {row[:5]} {row[5:]}\n".replace("-", ".") for name, row in ALIGNED.items())
OTHER = ">p\nWWHHCC\n>d\nWWHH-C\n"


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
        ("x.a3m", A3M + "\0"),
        ("x.a3m", "\0" + A3M + "\0\n\0"),
        ("x.a3m", ">ss_conf2\n99\n>sa_pred\nBBEEBB\n" + A3M),
        ("x.a3m", "# a remark\n" + A3M.replace(">c", "! another\n>c")),
        ("x.a3m", A3M.replace(">c", ">b")),
        ("x.a3m", ">ss_dssp\nCPHHHC\n>sa_dssp\nAABBCC\n>ss_pred x\nCCHHHC\n>ss_conf\n998765\n" + A3M),
        ("x.a2m", A3M.replace("TA", "T..A")),
        ("x.a2m", FASTA.lower()),
        ("x.afa", ">q\nMKT..AYW\n>b\nM-SggAFW\n>c\n-RT..AY-\n"),
        ("x.msf", MSF),
        ("x.msf", "!!AA_MULTIPLE_ALIGNMENT 1.0\n" + MSF.replace("-", "~")),
        ("x.phy", "3 8\n" + "".join(f"{name:10}{row}\n" for name, row in ALIGNED.items())),
        ("x.pir", "".join(f">P1;{name}\nsequence:{name}:::::::0.00: 0.00\n{row}*\n" for name, row in ALIGNED.items())),
        ("x.txt", A3M),
        ("x.afa", FASTA),
        ("x.afa", FASTA.lower()),
        ("x.sto", STOCKHOLM),
        ("x.sto", STOCKHOLM.replace("\nc ", "\nb ")),
        ("x.aln", CLUSTAL),
        ("x.aln", CLUSTAL.replace("q  MKT", "ss_pred CCH-\nq  MKT").replace("q  -A", "ss_pred -HHC\nq  -A")),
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
        ("x.sto", STOCKHOLM[:-3] + STOCKHOLM, "before it has no closing"),
        ("x.sto", STOCKHOLM.replace("RF .xxx", "RF .x"), "RF line has 6 columns, but the rows have 8"),
        ("x.a3m", A3M.replace("\n>c", ">c"), "a line break is missing"),
        ("x.a3m", "#3,3\t1,1\n>101\nMKT---\n", "no row has residues of the chain 'x_2'"),
        ("x.msf", MSF[:-12], "not valid MSF"),
        ("x.afa", ">a\nGATCCGTTAGC-AATGCA\n>b\nGATCCGTTAGCTAATGCA\n", "translate it first"),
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


def named_rows(alignments):
    return [(msa.id, a3m_rows(msa)) for msa in alignments]


@pytest.mark.parametrize("name", ["x.a3m", "x.txt"])
def test_nul_bytes_part_queries_but_not_the_sources_of_one(tmp_path, name):
    text = f"{A3M}\0>q\nMKTAYW\n>e\nMKTAFF\n\0{OTHER}\0>twin\nWWHHCC\n\0"
    expected = [("q", [*ROWS, "MKTAYW", "MKTAFF"]), ("p", ["WWHHCC", "WWHH-C"]), ("twin", ["WWHHCC"])]
    assert named_rows(read(tmp_path, name, text)) == expected


def test_alignments_that_straddle_blocks(tmp_path, monkeypatch):
    for size in range(1, 9):
        monkeypatch.setattr("bio_ctxscore.formats.alignments._BLOCK", size)
        assert [len(msa.matches) for msa in read(tmp_path, "x.a3m", f"{A3M}\0{OTHER}\0")] == [3, 2]


def test_a_hash_line_names_a_family_also_in_concatenated_files(tmp_path):
    first, second = read(tmp_path, "x.a3m", f"#fam7 made up\n{A3M}#fam8\n{OTHER}")
    assert (first.id, first.description, a3m_rows(first), second.id) == ("fam7", "made up", ROWS, "fam8")
    assert [read(tmp_path, "x.a3m", line + A3M)[0].id for line in ("#A3M#\n", "#6\t1\n", "# remark\n")] == ["q"] * 3


@pytest.mark.parametrize("joint", ["", "\0"])
def test_a_complex_without_paired_rows(tmp_path, joint):
    text = f"#3,2\t1,2\n>101\nMKT--\n>u\nLKS--\n{joint}>102\n---AY\n>v\n---GW\n"
    assert named_rows(read(tmp_path, "job.a3m", text)) == [("job_1", ["MKT", "LKS"]), ("job_2", ["AY", "GW"])]


@pytest.mark.parametrize(
    ("name", "text"),
    [("x.a3m", f"{A3M}\0>bad\nMK\n>short\nM\n\0{A3M}"), ("x.sto", f"{STOCKHOLM}bad MK\nshort M\n//\n{STOCKHOLM}")],
)
def test_a_bad_alignment_among_several_costs_only_itself(tmp_path, name, text):
    with pytest.warns(InputWarning) as caught:
        assert [a3m_rows(msa) for msa in read(tmp_path, name, text)] == [ROWS, ROWS]
    assert "alignment 2, row 'short'" in str(caught[0].message)
    assert str(caught[1].message).endswith("skipped 1 of 3 alignments")


def test_a_protein_named_like_annotation_is_not_dropped_in_silence(tmp_path):
    with pytest.warns(InputWarning, match="'sa_0012'.*rename"):
        assert len(read(tmp_path, "x.a3m", f">q\n{QUERY.letters}\n>sa_0012\n{QUERY.letters}\n")[0].matches) == 1


def test_declared_columns_hold_whatever_the_first_row_has(tmp_path):
    rows = {"q": "MK--AyW", "b": "MKTSA.W", "c": "MRTSAfW"}
    stockholm = "# STOCKHOLM 1.0\n#=GF AC PF1.2\n" + "".join(f"{n} {row}\n" for n, row in rows.items())
    (a3m,) = read(tmp_path, "x.a3m", "".join(f">{name}\n{row}\n" for name, row in rows.items()))
    (sto,) = read(tmp_path, "x.sto", stockholm + "#=GC RF xxxxx.x\n//\n")
    with MSAFile(tmp_path / "x.sto") as file:
        hosts = [sto, file.read(), Align.read(tmp_path / "x.sto", "stockholm")]
    for msa in a3m, *map(as_alignment, [*hosts, AlignIO.read(tmp_path / "x.sto", "stockholm")]):
        assert (msa.letters, a3m_rows(msa)) == ("MKTSAW", ["MK--AyW", "MKTSAW", "MRTSAfW"])
    for host in hosts:
        assert Profile.from_alignment(host).accession == ProfileHMM.from_alignment(host).accession == "PF1.2"
    tabular = TabularMSA([Protein(row.upper()) for row in rows.values()], positional_metadata={"RF": list("xxxxx.x")})
    assert a3m_rows(as_alignment(tabular)) == a3m_rows(a3m)


def test_a_master_with_gaps_is_counted_as_by_hhmake(rng, tmp_path):
    text = family(rng, master := random_protein(rng, 80), 8)
    (path := tmp_path / "x.a3m").write_text(text.replace(master, master[:20] + "-" * 30 + master[50:], 1))
    ours = Profile.from_file(path, max_identity=1)
    assert_allclose(ours.frequencies, hhmake(path, "-id", 100, "-diff", 0)[0], atol=1e-3)
    program("hhmake", "-i", path, "-o", tmp_path / "x.hhm", "-id", 100, "-diff", 0)
    theirs = ProfileHMM.from_file(tmp_path / "x.hhm")
    assert (len(theirs), theirs.letters[:20], theirs.letters[50:]) == (80, master[:20], master[50:])
    (hit,) = next(search(path, [master[20:50]], evalue=1e-6))
    assert hit.query_span == (hit.target_span[0] + 20, hit.target_span[1] + 20)


@pytest.mark.parametrize("others", [1, 5])
@pytest.mark.parametrize(
    ("start", "stop", "columns"), [(25, 80, 80), (0, 12, 80), (20, 60, 80), (0, 4, 76), (30, 42, 68)]
)
def test_undeclared_columns_are_the_first_rows_unless_it_is_a_fragment(rng, tmp_path, others, start, stop, columns):
    whole = random_protein(rng, 80)
    rows = [whole[:start] + "-" * (stop - start) + whole[stop:], *[whole] * others]
    (msa,) = read(tmp_path, "x.afa", "".join(f">r\n{row}\n" for row in rows))
    assert msa.letters == (whole if columns == 80 else rows[0].replace("-", ""))


def test_a_gap_in_the_first_row_costs_no_memory():
    rows = "".join(f">r\n{'A' * (k % 100)}{'g' * 200 * (k < 100)}{'W' * (100 - k % 100)}\n" for k in range(5000))
    peaks = []
    for first in "M" * 100, "-" + "M" * 99:
        tracemalloc.start()
        assert parse_a3m(f">q\n{first}\n{rows}", "text", "")[0].matches.shape == (5001, 100)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0] < 20 * len(rows)


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("x.a3m", "a2m"),
        ("x.a2m", "a2m"),
        ("x.sto", "stockholm"),
        ("x.afa", "afa"),
        ("x.fa", "afa"),
        ("x.aln", "clustal"),
    ],
)
def test_what_we_write_follows_the_name_and_is_read_back(rng, tmp_path, name, format):
    (msa,) = parse_a3m(family(rng, random_protein(rng, 130), 9), "text", "")
    write_alignment(tmp_path / name, msa)
    write_alignment(tmp_path / f"{name}.gz", msa)
    for path in tmp_path / name, tmp_path / f"{name}.gz":
        assert named_rows(read_alignments(path)) == named_rows([msa])
    with MSAFile(tmp_path / name, format=format, digital=True, alphabet=Alphabet.amino()) as file:
        theirs = file.read().textize()
    assert [row.replace("-", "") for row in theirs.alignment] == [row.replace("-", "") for row in msa.gapped_rows()]
    if format in ("stockholm", "clustal"):
        assert [row.upper() for row in Align.read(tmp_path / name, format)] == msa.gapped_rows()


@pytest.mark.parametrize("name", ["x.a3m", "x.afa", "x.sto", "x.aln"])
def test_awkward_names_cost_no_row(tmp_path, name):
    (msa,) = parse_a3m(A3M, "text", "")
    msa = type(msa)("#12", "", ["#12 clone", "ss_pred", "ss_pred"], msa.matches, msa.insertions)
    with pytest.warns(InputWarning, match="is written as"):
        write_alignment(tmp_path / name, msa)
    assert [a3m_rows(each) for each in read_alignments(tmp_path / name)] == [ROWS]
    if name != "x.a3m":
        program("hmmbuild", "--amino", tmp_path / "x.hmm", tmp_path / name)
        assert "NSEQ  3" in (tmp_path / "x.hmm").read_text()


def test_stockholm_keeps_names_and_posteriors(tmp_path):
    (msa,) = read(tmp_path, "in.sto", STOCKHOLM.replace("#=GS", "#=GF ID fam\n#=GF AC PF1\n#=GF DE a family\n#=GS"))
    residues = [np.ones(6), np.array([0.04, 0.06, 0.5, 0.5, 0.94, 0.96, 1]), np.full(4, 0.7)]
    write_alignment(path := tmp_path / "x.sto", msa, residue_posteriors=residues, column_posteriors=np.full(6, 0.8))
    theirs, (ours,) = Align.read(path, "stockholm"), read_alignments(path)
    assert "#=GR b PP 0.1559** " in " ".join(path.read_text().split())
    assert theirs.column_annotations["consensus posterior probability"] == "888..888"
    assert (ours.id, ours.accession, ours.description, ours.headers) == ("fam", "PF1", "a family", ["q", "b text", "c"])
    program("hmmbuild", "--amino", "--hand", tmp_path / "x.hmm", path)
    write_alignment(tmp_path / "x.a3m", msa)
    assert next(read_alignments(tmp_path / "x.a3m")).id == "fam"
    with pytest.raises(SettingError, match=r"cannot be written as \.hmm"):
        write_alignment(tmp_path / "x.hmm", msa)


@pytest.fixture
def masked(tmp_path):
    """The first row has a gap in a match column, and an insertion is not flush left."""
    text = "# STOCKHOLM 1.0\na -K..VL\nb MK.wVL\n#=GC RF xx..xx\n#=GC MM .m..m.\n\n"
    (path := tmp_path / "masked.sto").write_text(text + "a AW\nb A-\n#=GC RF xx\n#=GC MM m.\n//\n")
    return path


def test_the_original_columns_follow_a_subset_and_never_outlive_their_rows(masked):
    (msa,) = read_alignments(masked)
    assert [decode(row) for row in msa.original.codes] == ["-K--VLAW", "MK-WVLA-"]
    assert msa.original.places.tolist() == [0, 1, 4, 5, 6, 7]
    assert replace(msa, id="other").original is msa.original
    assert replace(pickle.loads(pickle.dumps(msa)), id="other").original is not None
    assert [decode(row) for row in msa.subset(np.array([1])).original.codes] == ["MK-WVLA-"]
    assert replace(msa, matches=msa.matches[::-1]).original is None
    assert replace(msa, insertions=msa.insertions[:0]).original is None
    assert parse_a3m(">a\nMKV\n>b\nMKwV\n", "text", "text")[0].original is None


def test_a_stockholm_mask_is_read_written_and_checked(masked, tmp_path):
    (msa,) = read_alignments(masked)
    write_alignment(copy := tmp_path / "copy.sto", msa)
    assert msa.mask == next(read_alignments(copy)).mask == ".mm.m."
    masked.write_text(masked.read_text().replace("MM m.\n", "MM m\n"))
    with pytest.raises(InputError, match="the MM line has 7 columns"):
        list(read_alignments(masked))
