import re
import shutil

import pytest
from numpy.testing import assert_allclose
from pyhmmer.plan7 import HMMFile
from support import PYHMMER_DATA, QUERY, family, fasta, program, random_protein

from bio_ctxscore import InputError, InputWarning, ProfileHMM, read_hmms
from bio_ctxscore.formats.a3m import parse_a3m
from bio_ctxscore.formats.alignments import write_alignment
from bio_ctxscore.homology.sources import read_records

MODELS = PYHMMER_DATA / "hmms"
TEXT = (MODELS / "txt/Thioesterase.hmm").read_text()


@pytest.mark.parametrize("name", ["txt2/RREFam.hmm2", "bin/RREFam.h3m", "db/RREFam.hmm.h3f", "db/RREFam.hmm.h3m"])
def test_whatever_hmmsearch_reads(tmp_path, name):
    expected = list(read_hmms(MODELS / "txt/RREFam.hmm"))
    paths = [MODELS / name] + [shutil.copy(MODELS / name, tmp_path / "x.hmm")] * (not name.endswith("h3f"))
    for path in paths:
        assert next(read_records(path)).id == expected[0].id  # A reader may stop early.
        for found, twin in zip(read_records(path), expected, strict=True):
            assert (found.id, found.accession) == (twin.id, twin.accession)
            assert_allclose(found.profile.frequencies, twin.profile.frequencies, atol=2e-3)


@pytest.mark.filterwarnings("error")
def test_pressed_files_are_read_once_with_or_without_their_source(tmp_path):
    for path in (MODELS / "db").glob("Thioesterase*"):
        shutil.copy(path, tmp_path)
    assert [model.id for model in read_records(tmp_path)] == ["Thioesterase"]
    (tmp_path / "Thioesterase.hmm").unlink()
    for path in tmp_path, tmp_path / "Thioesterase.hmm":
        assert [model.id for model in read_records(path)] == ["Thioesterase"]


def test_a_bad_model_costs_only_itself(tmp_path):
    nucleotides = (MODELS / "txt/RF00001.hmm").read_text()
    (path := tmp_path / "x.hmm").write_text(
        f"# a remark\n{TEXT.replace('DATE  ', 'DATE  on ')}{nucleotides}{TEXT[:9000]}\n//\n{TEXT}"
    )
    with pytest.warns(InputWarning) as caught:
        assert len(list(read_hmms(path))) == 2
    for warning, words in zip(caught, ("'5S_rRNA' is a nucleotide", "breaks off", "skipped 2 of 4"), strict=True):
        assert words in str(warning.message)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (TEXT.replace("HMMER3/f", "HMMER4/a").encode(), "newer format"),
        (b"HHsearch 2.0\nNAME x\n//\n", "newer format"),
        ((MODELS / "bin/RREFam.h3m").read_bytes()[:-900], "not a whole"),
        ((MODELS / "bin/RF00001.h3m").read_bytes(), "nucleotide"),
    ],
    ids=range(4),
)
def test_errors(tmp_path, data, words):
    (path := tmp_path / "x.hmm").write_bytes(data)
    with pytest.raises(InputError, match=rf"x\.hmm.*{words}"):
        list(read_hmms(path))


def header_of(path):
    with HMMFile(path) as file:
        hmm = file.read()
    return hmm.accession, hmm.reference, hmm.checksum, hmm.nseq, hmm.nseq_effective, list(hmm.__getstate__()["map"])


def test_a_model_that_passes_through_still_maps_to_its_alignment(rng, tmp_path, ctxscore):
    write_alignment(seed := tmp_path / "seed.sto", parse_a3m(family(rng, QUERY.letters, 9), "text", "")[0])
    seed.write_text(seed.read_text().replace("#=GF ID", "#=GF AC PF99999.1\n#=GF ID"))
    program("hmmbuild", "--hand", stock := tmp_path / "stock.hmm", seed)
    ProfileHMM.from_file(stock).save(tmp_path / "saved.hmm")
    ctxscore("profile", stock, "-o", tmp_path / "made.hmm")
    for path in tmp_path / "saved.hmm", tmp_path / "made.hmm":
        assert header_of(path) == header_of(stock)
        assert "row8" in program("hmmalign", "--mapali", seed, path, fasta(tmp_path / "q.fa", [QUERY]))
    assert "\nACC   PF99999.1\n" in ctxscore("profile", seed, "--format", "hmm")


@pytest.mark.filterwarnings("ignore:.*is written as")
@pytest.mark.parametrize("name", ["#12", "//", "ss_pred", "Consensus", "a_consensus", "β"])
@pytest.mark.parametrize("suffix", ["hmm", "hhm"])
def test_a_model_of_any_name_is_read_back(rng, tmp_path, ctxscore, name, suffix):
    source = fasta(tmp_path / "x.fa", [QUERY._make((name, "# 2 # 181 # ID=1", random_protein(rng, 40)))])
    ctxscore("profile", source, "-o", made := tmp_path / f"made.{suffix}")
    ProfileHMM.from_file(source).save(saved := tmp_path / f"saved.{suffix}")
    assert ProfileHMM.from_file(saved).description.endswith("2 # 181 # ID=1")
    for path in made, saved:
        assert ProfileHMM.from_file(path).id == (re.sub("^(#|//)", "_", name) if suffix == "hmm" else name)
        if suffix == "hmm":
            assert " 40 " in program("hmmstat", path)
        else:
            assert "Aligned_cols=40" in program("hhalign", "-i", path, "-t", path, "-o", "stdout")
