"""What any protein aligner or search gets right, the default must too."""

import numpy as np
import pytest
from support import PROTEINS, UNRELATED, mutated, random_protein

from bio_ctxscore import ContextAligner, search

LONG = [record.letters for record in UNRELATED if len(record.letters) >= 140 and "X" not in record.letters][:24]
HIS_TAG = "MGSSHHHHHHSS"
SIGNAL_PEPTIDES = "MKYLLPTAAAGLLLLAAQPAMA", "MKWVTFISLLFLFSSAYS"  # PelB's and serum albumin's.


@pytest.mark.parametrize("mode", ["local", "global"])
def test_an_isoform_has_its_one_deletion(rng, mode):
    for letters in LONG:
        start, size = rng.integers(40, 70), rng.integers(3, 30)
        counts = ContextAligner(mode=mode).align(letters, letters[:start] + letters[start + size :])[0].counts()
        assert (counts.identities, counts.open_gaps, counts.gaps) == (len(letters) - size, 1, size)


@pytest.mark.parametrize("mode", ["local", "global"])
def test_an_exact_fragment_aligns_whole_where_it_came_from(rng, mode):
    for letters in LONG:
        start, size = int(rng.integers(1, 70)), int(rng.integers(12, 60))
        alignment = ContextAligner(mode=mode).align(letters, letters[start : start + size])[0]
        assert alignment.aligned.tolist() == [[[start, start + size]], [[0, size]]]


@pytest.mark.parametrize("mode", ["local", "global"])
def test_point_mutants_align_without_gaps(rng, mode):
    for letters in LONG:
        assert ContextAligner(mode=mode).align(letters, mutated(rng, letters, 0.1))[0].counts().gaps == 0


def test_a_short_relative_outscores_long_strangers_in_global_mode(rng):
    aligner, query = ContextAligner(), LONG[0]
    strangers = ["".join(LONG[k : k + 4]) for k in range(1, 20, 4)]
    assert aligner.score(mutated(rng, query[30:100], 0.4), query) > max(aligner.score(s, query) for s in strangers)


@pytest.mark.parametrize("prefilter", [False, True])
@pytest.mark.parametrize("size", [8, 10, 12])
def test_an_exact_peptide_is_found_whole(rng, size, prefilter):
    starts = rng.integers(0, 120, len(LONG)).tolist()
    peptides = [letters[start : start + size] for letters, start in zip(LONG, starts, strict=True)]
    found = search(peptides, PROTEINS, prefilter=prefilter, database_size=20_000)
    for letters, peptide, hits in zip(LONG, peptides, found, strict=True):
        assert [(hit.identities, hit.columns) for hit in hits if hit.target.letters == letters] == [(size, size)], (
            peptide
        )


@pytest.mark.parametrize("scorer", ["context", "crf", "blosum62"])
def test_tandem_and_swapped_domains_each_get_a_row(rng, scorer):
    for first, second in zip(LONG[:6], LONG[6:], strict=False):
        first, second = first[:100], second[:100]
        tandem = "".join(mutated(rng, first, 0.3) + random_protein(rng, 20) for _ in range(3))
        ((hit,),) = search([first], [tandem], scorer=scorer, evalue=1e-3)
        spans = sorted(domain.target_span for domain in hit.domains)
        np.testing.assert_allclose(spans, [(0, 100), (120, 220), (240, 340)], atol=20)
        ((hit,),) = search([first + second], [mutated(rng, second + first, 0.3)], scorer=scorer, evalue=1e-3)
        spans = sorted(domain.query_span + domain.target_span for domain in hit.domains)
        np.testing.assert_allclose(spans, [(0, 100, 100, 200), (100, 200, 0, 100)], atol=20)


def false_hits(queries, targets, evalue):
    return [hit for hits in search(queries, targets, evalue=evalue) for hit in hits]


def test_a_shared_his_tag_is_no_hit():
    tagged = [HIS_TAG + letters for letters in LONG]
    assert len(false_hits(tagged[:12], tagged[12:], 0.01)) <= 1  # Chance gives 0.12.


def test_signal_peptides_are_no_hit(rng):
    """Those of unrelated proteins share a pattern and little else."""
    queries, targets = (
        [mutated(rng, peptide, 0.1) + letters for letters in own]
        for peptide, own in zip(SIGNAL_PEPTIDES, (LONG[:12], LONG[12:]), strict=True)
    )
    assert len(false_hits(queries, targets, 0.01)) <= 1
    assert len(false_hits(queries, targets, 1)) <= 2 * len(queries)


@pytest.mark.parametrize("prefilter", [False, True])
@pytest.mark.parametrize("repeat", ["Q" * 60, "GPP" * 30, "PTTTPS" * 15, "YSPTSPS" * 12, "GGGGS" * 10])
def test_a_low_complexity_repeat_finds_itself(repeat, prefilter):
    (hits,) = search([repeat], [*PROTEINS, repeat], evalue=1e-3, prefilter=prefilter)
    assert (hits[0].target.letters, hits[0].identities) == (repeat, len(repeat))
