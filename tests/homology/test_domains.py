"""A row for every domain, and the filters and columns that describe it."""

import numpy as np
import pytest
from support import EXAMPLES, GLOBINS, PROTEINS, QUERY, STRUCTURES, fasta, mutated, program, random_protein

from bio_ctxscore import ContextAligner, ProfileHMM, SettingError, Template, search
from bio_ctxscore.formats.a3m import a3m_rows
from bio_ctxscore.formats.alignments import read_alignments

FILE, LETTERS = EXAMPLES / "query.fa", QUERY.letters


@pytest.fixture
def targets(rng, tmp_path):
    """The two copies in 'twice' rank on either side of 'between'."""
    letters = {
        "twice": mutated(rng, LETTERS, 0.55) + random_protein(rng, 30) + LETTERS,
        "between": mutated(rng, LETTERS, 0.25),
        "piece": LETTERS[30:60],
    }
    return fasta(tmp_path / "t.fa", [QUERY._make((name, "a\ttitle", own)) for name, own in letters.items()])


def table(text):
    return [line.split("\t") for line in text.splitlines()]


def test_every_domain_has_a_row_in_order_of_evalue(targets, ctxscore):
    (hits,) = search(FILE, targets)
    best, second = hits[0].domains
    assert (hits[0].bits, hits[0].evalue, hits[0].target_span) == (best.bits, best.evalue, (170, 310))
    assert second.target_span == pytest.approx((0, 140), abs=10)
    domains = sorted((domain for hit in hits for domain in hit.domains), key=lambda domain: domain.evalue)
    assert [domain.target.id for domain in domains[:2]] == ["twice", "between"]
    expected = [(domain.target.id, *domain.target_span) for domain in domains]
    assert len(expected) == 4
    assert [(row[1], int(row[8]) - 1, int(row[9])) for row in table(ctxscore("search", FILE, targets))] == expected
    frame = hits.to_dataframe()
    assert list(zip(frame.target, frame.target_start, frame.target_stop, strict=True)) == expected
    assert frame.iloc[0][["query_length", "target_length"]].tolist() == [140, 310]
    assert frame.iloc[0][["query_coverage", "target_coverage"]].tolist() == [1, 140 / 310]
    text = ctxscore("search", FILE, targets, "--format", "text")
    assert [line.split()[0][1:] for line in text.splitlines() if line.startswith(">")] == [row[0] for row in expected]
    assert all(f"{start + 1}-{stop}  {name}" in text for name, start, stop in expected)


def test_evalues_that_tie_at_zero_come_in_order_of_score():
    letters = "".join(protein.letters for protein in PROTEINS[:8])
    (hits,) = search([letters], [letters[:800], letters[:1000], letters[:900]])
    assert [(hit.evalue, hit.target_index) for hit in hits] == [(0, 1), (0, 2), (0, 0)]
    assert hits[0].bits > hits[1].bits > hits[2].bits


def test_outfmt_gives_blasts_columns(tmp_path, ctxscore):
    query = fasta(tmp_path / "q.fa", [QUERY._make(("q", "", LETTERS))])
    subject = fasta(tmp_path / "s.fa", [QUERY._make(("s", "a title", LETTERS[20:70] + LETTERS[75:120]))])
    program("makeblastdb", "-in", subject, "-dbtype", "prot", "-out", tmp_path / "db")
    outfmt = "6 std qlen slen qcovhsp stitle nident gaps qcovs qseq sseq"
    (ours,) = table(ctxscore("search", query, subject, "--outfmt", outfmt))
    theirs = table(program("blastp", "-query", query, "-db", tmp_path / "db", "-outfmt", outfmt))[0]
    assert ours[:10] + ours[12:-1] == theirs[:10] + theirs[12:-1]  # Scores differ, and a gap may have two places.
    assert ours[-1].replace("-", "") == theirs[-1].replace("-", "")
    for words, options in ("no column 'qlength'", ["6 qlength"]), ("with 6", ["7"]), ("out", ["6", "--format", "text"]):
        assert words in ctxscore("search", query, subject, "--outfmt", *options, fails=True)


@pytest.mark.parametrize(
    ("name", "least", "kept"),
    [
        ("identity", 0.95, ["piece", "twice"]),
        ("query-coverage", 0.5, ["between", "twice", "twice"]),
        ("target-coverage", 0.8, ["between", "piece"]),
    ],
)
def test_filters_apply_to_the_rows_and_to_a_saved_alignment(targets, tmp_path, ctxscore, name, least, kept):
    rows = table(ctxscore("search", FILE, targets, f"--min-{name}", least, "--save-alignment", tmp_path / "x.a3m"))
    assert sorted(row[1] for row in rows) == kept
    assert rows == [row for row in table(ctxscore("search", FILE, targets)) if row in rows]
    (saved,) = read_alignments(tmp_path / "x.a3m")
    assert {header.split()[0] for header in saved.headers[1:]} == {f"{row[1]}/{row[8]}-{row[9]}" for row in rows}
    assert len(a3m_rows(saved)) == 1 + len(kept)
    with pytest.raises(SettingError, match="from 0 to 1"):
        search(FILE, targets, **{f"min_{name}".replace("-", "_"): 30})


@pytest.mark.parametrize(
    ("kind", "scorer"),
    [("sequence", None), ("sequence", "crf"), ("sequence", "blosum62"), ("model", None), ("structure", None)],
)
def test_the_local_aligner_gives_a_hits_alignment(rng, kind, scorer):
    query, targets = QUERY, [*GLOBINS, *PROTEINS[:12], mutated(rng, LETTERS, 0.5) + LETTERS, LETTERS[50:62]]
    if kind == "model":
        targets = list(map(ProfileHMM.from_sequence, targets))
    elif kind == "structure":
        targets = [Template.from_file(STRUCTURES / f"{name}.cif.gz") for name in ("1A7G", "1A8O", "1LCD")]
        query = mutated(rng, targets[0].letters, 0.6)
    (hits,), aligner = search([query], targets, scorer=scorer, evalue=1e9), ContextAligner(scorer=scorer, mode="local")
    assert len(hits) == len(targets)
    for hit in hits:
        alignment = aligner.align(targets[hit.target_index], query)[0]
        assert np.array_equal(alignment.coordinates, hit.coordinates), hit
        assert aligner.score(targets[hit.target_index], query) == alignment.score
