import io
from itertools import pairwise

import numpy as np
import pytest
from Bio import SearchIO
from scipy.stats import poisson
from support import EXAMPLES, GLOBINS, PROTEINS, QUERY, UNRELATED, fasta, mutated, random_protein

from bio_ctxscore import InputError, InputWarning, ProfileScorer, SettingError, load_scorer, search
from bio_ctxscore.formats.a3m import a3m_rows

FILES = EXAMPLES / "query.fa", EXAMPLES / "proteins.fa"


def test_the_example_finds_globins_and_nothing_else():
    (hits,) = search(*FILES, evalue=0.01)
    assert len(hits) >= 2
    assert {hit.target for hit in hits} <= set(GLOBINS)
    assert [hit.evalue for hit in hits] == sorted(hit.evalue for hit in hits)


def test_a_pvalue_depends_on_the_pair_alone(request):
    queries = [QUERY, *PROTEINS[:3]]
    together = list(search(queries, PROTEINS, evalue=1e9, threads=1))
    assert [(hits.query, len(hits)) for hits in together] == [(query, len(PROTEINS)) for query in queries]
    for hit in together[1][::10]:
        ((alone,),) = search([hit.query], [hit.target])
        assert (alone.log_pvalue, alone.bits, alone.query_span) == (hit.log_pvalue, hit.bits, hit.query_span)
        assert hit.evalue == pytest.approx(alone.evalue * len(PROTEINS))
    request.getfixturevalue("small_shards")
    assert list(search(iter(queries), iter(PROTEINS), evalue=1e9, threads=3)) == together


def test_the_threshold_only_cuts_the_list():
    (everything,), (some,), (top,) = (search(*FILES, **options) for options in ({"evalue": 1e9}, {}, {"max_hits": 2}))
    assert list(some) == [hit for hit in everything if hit.evalue <= 10]
    assert list(top) == list(everything[:2])
    assert next(search(*FILES, database_size=1e6))[0].evalue == pytest.approx(1e6 * everything[0].pvalue)


def test_scores_past_a_byte_are_exact():
    targets = [QUERY.letters[:stop] for stop in range(20, 140, 3)]
    bits = [hit.bits for hit in sorted(next(search(QUERY, targets)), key=lambda hit: hit.target_index)]
    assert len(bits) == len(targets)
    assert all(a < b for a, b in pairwise(bits))
    assert bits[-1] > 150


@pytest.mark.parametrize("scorer", ["context", "crf", "blosum62"])
@pytest.mark.parametrize("length", [30, 200, 1500])
def test_evalues_hold_on_random_targets(rng, scorer, length):
    targets = [random_protein(rng, length) for _ in range(min(400, 90_000 // length))]
    assert sum(map(len, search(PROTEINS[:40], targets, scorer=scorer, evalue=5))) / 40 < 5 * 1.5


@pytest.mark.parametrize("scorer", ["context", "crf", "blosum62"])
def test_evalues_hold_on_real_unrelated_proteins(scorer):
    """A pair scores about alike both ways, so each counts once. The bounds allow for Poisson noise at 1%."""
    found = search(UNRELATED, UNRELATED, scorer=scorer, evalue=1)
    evalues = np.array([hit.evalue for k, hits in enumerate(found) for hit in hits if hit.target_index < k])
    queries = (len(UNRELATED) - 1) / 2
    for evalue in 0.01, 0.1, 1:
        assert (evalues <= evalue).sum() <= poisson.ppf(0.99, 2 * evalue * queries)
    assert len(evalues) >= poisson.ppf(0.01, queries / 3) > 0


@pytest.mark.parametrize("size", [8, 12, 30])
def test_evalues_hold_for_peptides(size):
    sources = [record for record in UNRELATED if len(record.letters) > 130][:20]
    peptides = [record.letters[start : start + size] for record in sources for start in (20, 60, 100)]
    found = search(peptides, [record for record in UNRELATED if record not in sources], evalue=1)
    evalues = np.array([hit.evalue for hits in found for hit in hits])
    for evalue in 0.01, 0.1, 1:
        assert (evalues <= evalue).sum() <= poisson.ppf(0.99, 2 * evalue * len(peptides))


def _biased(rng, kind):
    if kind == "coiled coil":
        return "".join(
            random_protein(rng, 1, letters) for letters in ("LLIV", "EKAQ", "EKAQ", "LLLA", "EEKQ", "KRAD", "EKKQ") * 20
        )
    if kind == "collagen":
        return "".join(random_protein(rng, 1, letters) for letters in ("G", "PPPAELD", "PPPAKRQ") * 45)
    return random_protein(
        rng, 120, {"low complexity": "QQQQPS", "cysteine": "CCCCCCGKSTPDEANR", "membrane": "LLLIIVVFFAAGSTMW"}[kind]
    )


@pytest.mark.parametrize("kind", ["low complexity", "cysteine", "coiled coil", "collagen", "membrane"])
def test_biased_queries_do_not_flood_the_list(rng, kind):
    def protein():
        return random_protein(rng, 60) + _biased(rng, kind) + random_protein(rng, 60)

    query = protein()
    (hits,) = search([query], [mutated(rng, query, 0.3)] + [protein() for _ in range(200)], evalue=0.001)
    assert hits[0].target_index == 0
    assert len(hits) <= 3


def test_repeated_ids_are_searched_and_empty_records_skipped():
    with pytest.warns(InputWarning, match="target_2"):
        (hits,) = search([QUERY], [QUERY, "", QUERY])
    assert [(hit.target.id, hit.target_index) for hit in hits] == [(QUERY.id, 0), (QUERY.id, 1)]
    assert [len(hits) for hits in search(["XXXX", "W"], [QUERY])] == [0, 1]


def test_tabular_output_agrees_with_the_alignments(ctxscore):
    (parsed,) = SearchIO.parse(io.StringIO(ctxscore("search", *FILES)), "blast-tab")
    (hits,) = search(*FILES)
    for hsp, hit in zip(parsed.hsps, hits, strict=True):
        counts = hit.alignment.counts()
        assert (hsp.hit_id, hsp.query_range, hsp.hit_range) == (hit.target.id, hit.query_span, hit.target_span)
        assert (hsp.aln_span, hsp.mismatch_num, hsp.gapopen_num) == (
            hit.alignment.length,
            counts.mismatches,
            counts.open_gaps,
        )
        assert hsp.evalue == pytest.approx(hit.evalue, rel=0.01)


def test_text_output_shows_the_alignments(ctxscore):
    text, best = ctxscore("search", *FILES, "--format", "text"), next(search(*FILES))[0]
    assert f">{best.target.id} {best.target.description}\n" in text
    assert f"query     {best.query_span[0] + 1:6} {best.alignment[1][:60]} " in text


def test_mistakes(tmp_path):
    with pytest.raises(InputError, match="put it in a list"):
        search("MKTAYIAKQR", FILES[1])
    with pytest.raises(InputError, match="no targets"):
        search([QUERY], [])
    for options in {"evalue": 0}, {"iterations": 0}, {"threads": -1}, {"scorer": ProfileScorer(open_gap_score=-2)}:
        with pytest.raises(SettingError):
            list(search(*FILES, **options))


@pytest.mark.parametrize("score", [3, np.nan])
def test_a_gap_score_that_is_no_cost_is_refused(score):
    with pytest.raises(SettingError, match="negative"):
        load_scorer("context", open_gap_score=score)


@pytest.fixture
def drifting(rng):
    """Each protein descends from the one before, so that only iteration reaches the last."""
    chain = [QUERY.letters]
    for _ in range(7):
        letters = mutated(rng, chain[-1], 0.33)
        chain.append(letters[:40] + letters[42:90] + "GS" + letters[90:])
    return [QUERY._replace(id=f"step{k}", letters=letters) for k, letters in enumerate(chain[1:])]


def test_iteration_reaches_further_and_converges(drifting):
    targets = drifting + [record for record in PROTEINS if record not in GLOBINS]
    (once,), (often,) = (search(QUERY, targets, iterations=n, evalue=1e-3) for n in (1, 20))
    assert len(once) < len(often)
    assert {hit.target for hit in often} == set(drifting)
    assert (once.converged, often.converged) == (False, True)
    assert often.iterations < 20
    rows = a3m_rows(often.to_alignment())[1:]
    assert [row.replace("-", "").upper() for row in rows] == [h.target.letters[slice(*h.target_span)] for h in often]


def test_a_saved_alignment_continues_the_search(drifting, tmp_path, ctxscore):
    targets = fasta(tmp_path / "targets.fa", drifting)
    ctxscore("search", FILES[0], targets, "--save-alignment", tmp_path / "saved.a3m")
    assert ctxscore("search", tmp_path / "saved.a3m", targets) == ctxscore(
        "search", FILES[0], targets, "--iterations", 2
    )
    ctxscore("search", targets, targets, "--save-alignment", f"{tmp_path}/each/")
    assert np.array_equal(sorted(path.stem for path in (tmp_path / "each").iterdir()), [r.id for r in drifting])


@pytest.mark.parametrize("side", ["query", "target"])
def test_a_bad_sequence_in_a_list_costs_only_itself(side):
    def found(given):
        sides = (given, GLOBINS) if side == "query" else ([QUERY], given)
        return [[(hit.target.id, hit.evalue) for hit in hits] for hits in search(*sides, scorer="blosum62")]

    with pytest.warns(InputWarning) as caught:
        assert found(["MK?LV", *GLOBINS]) == found(GLOBINS)
    assert f"'{side}_1': '?' at position 3" in str(caught[0].message)
    assert f"skipped 1 of {len(GLOBINS) + 1} records" in str(caught[1].message)
    for mostly_bad in ["MK?LV"], ["MK?LV", "M?", QUERY]:
        with pytest.raises(InputError, match="at position 3"):
            found(mostly_bad)
