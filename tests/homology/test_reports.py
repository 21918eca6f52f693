"""The .hhr report beside hhsearch's own, and a file a query."""

import io
import re
from dataclasses import replace

import numpy as np
import pytest
from Bio import Align, SearchIO
from support import GLOBINS, family, fasta, mutated, program, random_protein

from bio_ctxscore import ProfileHMM, SettingError, search
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.homology.reports.hhr import hhr

ROW = re.compile(r"[QT] .{14} [ \d]{4} ([A-Za-z~-]+) [ \d]{4} \(\d+\)")


@pytest.fixture
def files(tmp_path, rng):
    """A query, and a database of two relatives that each lack four of its columns and have three more."""
    master = random_protein(rng, 130)
    (tmp_path / "q.a3m").write_text(family(rng, master, 5, 0.2).replace("master", "q"))
    (tmp_path / "entries").mkdir()
    for name, title in ("a", "1abc_A a name and\ta description"), ("b", "a_bare_name_of_many_letters"):
        text = family(rng, mutated(rng, f"{master[:40]}{master[44:100]}WWG{master[100:]}", 0.1), 4, 0.2)
        (tmp_path / "entries" / name).write_text(text.replace("master", title))
    for part in "a3m", "cs219":  # hhsearch takes only names and lengths from the second.
        program(
            "ffindex_build", "-s", *(tmp_path / f"db_{part}.ff{end}" for end in ("data", "index")), tmp_path / "entries"
        )
    return tmp_path / "q.a3m", tmp_path / "db"


def blocks_of(text):
    """Each hit's lines, by its name."""
    blocks = [block.removesuffix("Done!\n").splitlines()[1:] for block in re.split(r"(?m)^No ", text)[1:]]
    return {block[0].split()[0][1:]: block for block in reversed(blocks)}


def pairs_of(block):
    """The confidence of each pair of positions, read from fixed columns as AlphaFold reads the rows."""
    pairs = {}
    for k in range(3, len(block), 8):
        query, _, _, _, target, confidence = block[k : k + 6]
        rows, (i, j) = [ROW.fullmatch(line)[1] for line in (query, target)], (int(query[17:21]), int(target[17:21]))
        assert confidence[:22] == "Confidence".ljust(22)
        for a, b, digit in zip(*rows, confidence[22:], strict=True):
            assert (digit == " ") == ("-" in (a, b))
            pairs |= {} if digit == " " else {(i, j): int(digit)}
            i, j = i + (a != "-"), j + (b != "-")
        assert i - 1 == int(query.split()[-2])
    return pairs


def test_hhr_is_laid_out_as_hhsearchs(files, ctxscore, tmp_path):
    program("hhsearch", "-i", files[0], "-d", files[1], "-o", tmp_path / "theirs.hhr", "-cpu", 1, "-v", 0)
    texts = ctxscore("search", *files, "--format", "hhr"), (tmp_path / "theirs.hhr").read_text()
    heads = [text.splitlines() for text in texts]
    assert heads[0][:2] == heads[1][:2]
    assert [line[:14] for line in heads[0][:8]] == [line[:14] for line in heads[1][:8]]
    assert heads[0][8] == heads[1][8]
    assert len(heads[0][9]) == len(heads[1][9])
    ours, theirs = map(blocks_of, texts)
    assert ours.keys() == theirs.keys() == {"1abc_A", "a_bare_name_of_many_letters"}
    for name, block in ours.items():
        assert block[0].split() == theirs[name][0].split()
        assert [line[:17] for line in block[2:]] == [line[:17] for line in theirs[name][2:]]
        fields = [dict(word.split("=") for word in each[1].split("  ")) for each in (block, theirs[name])]
        assert list(fields[0]) == list(fields[1])
        assert float(fields[0]["Sum_probs"]) == pytest.approx(float(fields[1]["Sum_probs"]), rel=0.1)
        assert len(pairs_of(block).keys() & pairs_of(theirs[name]).keys()) > 110
    assert ours["a_bare_name_of_many_letters"][0] == ">a_bare_name_of_many_letters"


def test_confidence_and_sum_probs_are_the_posteriors(files):
    (hits,) = search(*files)
    blocks = blocks_of(hhr(hits))
    assert len(hits) == 2
    for hit in hits:
        block, posteriors = blocks[hit.target.id], hit.details.posteriors
        assert list(pairs_of(block).values()) == np.minimum(10 * posteriors, 9).astype(int).tolist()
        assert f"Sum_probs={posteriors.sum():.1f} " in block[1]
    hits[0].domains[0].details = hits[0].details._replace(posteriors=None, expected_pairs=None)
    with pytest.raises(SettingError, match="too long"):
        hhr(hits)


def test_biopython_reads_hhr(files):
    (hits,) = search(*files)
    (parsed,) = SearchIO.parse(io.StringIO(hhr(hits)), "hhsuite3-text")
    assert [(hsp.hit_id, hsp.hit_range, hsp.query_range) for hsp in parsed.hsps] == [
        (domain.target.id, domain.target_span, domain.query_span) for _, domain in hits.rows()
    ]
    # Bio.Align needs a description, in hhsearch's files too.
    hits = replace(hits, hits=tuple(hit for hit in hits if hit.target.description))
    (alignment,) = Align.parse(io.StringIO(hhr(hits)), "hhr")
    assert list(alignment) == list(hits[0].alignment)
    assert alignment.annotations["Sum_probs"] == pytest.approx(hits[0].details.expected_pairs, abs=0.06)
    assert len(alignment.column_annotations["Confidence"].replace(" ", "")) == len(hits[0].details.posteriors)


def test_hhr_rows_are_never_taken_for_annotation():
    letters = f"{GLOBINS[0].letters[:50]}*{GLOBINS[0].letters[51:]}"
    query = SequenceRecord("Consensus", "", letters)
    (hits,) = search(query, [ProfileHMM.from_sequence(SequenceRecord("ss_pred", "text", letters))])
    (alignment,) = Align.parse(io.StringIO(hhr(hits)), "hhr")
    assert list(alignment) == [row.replace("*", "X") for row in hits[0].alignment]


def test_several_queries_get_a_file_each(files, ctxscore, tmp_path):
    queries = fasta(tmp_path / "queries.fa", [record._replace(id="../x") for record in GLOBINS[:2]])
    command = "search", queries, files[1], "--format"
    assert "-o FOLDER/" in ctxscore(*command, "hhr", "-o", tmp_path / "all.hhr", fails=True)
    assert not (tmp_path / "all.hhr").exists()
    for name in "hhr", "domains":
        ctxscore(*command, name, "-o", f"{tmp_path}/out/", "--save-alignment", f"{tmp_path}/out/")
    paths = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in paths] == [f"_._x{n}.{end}" for n in ("", "_2") for end in ("a3m", "hhr", "tsv")]
    for path, record in zip(paths[1::3], GLOBINS, strict=False):
        assert re.findall(r"Match_columns (\d+)", path.read_text()) == [str(len(record.letters))]
    assert all(path.read_text().startswith("protein\t") for path in paths[2::3])
