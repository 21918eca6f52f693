import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import GLOBINS, PROTEINS, QUERY, mutated, random_protein

from bio_ctxscore import ContextAligner, ProfileScorer, index, load_provider, load_scorer, search
from bio_ctxscore.scoring.pairwise import aligned_pairs
from bio_ctxscore.scoring.sides import Comparison


@pytest.mark.parametrize("mode", ["local", "global"])
def test_scores_are_symmetric_and_sum_along_the_path(mode):
    aligner, (first, second) = ContextAligner(mode=mode, gap_score=-7), GLOBINS[:2]
    alignment = aligner.align(first, second)[0]
    assert aligner.score(second, first) == pytest.approx(alignment.score, abs=1e-3)
    matches = aligner.match_scores(first, second)[aligned_pairs(alignment.coordinates.T)].sum()
    assert matches - 7 * alignment.counts().gaps == pytest.approx(alignment.score, abs=1e-3)


@pytest.mark.parametrize("mode", ["local", "global"])
def test_x_scores_minus_one_against_everything_in_a_remote_pair(mode):
    scores = ContextAligner(mode=mode).match_scores(GLOBINS[-1].letters + "*X", "X" + GLOBINS[0].letters)
    assert_allclose([*scores[-2:].ravel(), *scores[:, 0]], -1)


def test_a_pair_has_about_one_hit_whichever_is_the_query():
    (forwards,), (backwards,) = next(search(QUERY, GLOBINS[:1])), next(search(GLOBINS[0], [QUERY]))
    assert forwards.query_span == pytest.approx(backwards.target_span, abs=5)
    assert forwards.log_pvalue == pytest.approx(backwards.log_pvalue, rel=0.2)


def test_profile_settings_make_a_scorer_one_sided():
    assert isinstance(load_scorer("context", admixture=0.8), ProfileScorer)


def test_gap_settings_keep_a_scorer_two_sided():
    usual, dear = (load_scorer(**gaps).channels(Comparison()) for gaps in ({}, {"open_gap_score": -15}))
    assert [channel.name for channel in dear] == [channel.name for channel in usual]
    assert {channel.open_gap_score for channel in dear if not channel.aligned_by} == {-15}


class Forwarding:
    def __init__(self, inner):
        self._inner = inner

    def __getattr__(self, name):
        return getattr(self._inner, name)


def test_an_object_that_only_forwards_attributes_gets_identical_results(tmp_path):
    outsider, queries = Forwarding(load_scorer("context")), [QUERY, *PROTEINS[:3]]
    for options in {}, {"prefilter": True, "evalue": 0.01}, {"iterations": 2}:
        assert list(search(queries, PROTEINS, scorer=outsider, **options)) == list(search(queries, PROTEINS, **options))
    index(PROTEINS, tmp_path / "db", scorer=outsider)
    assert list(search(queries, tmp_path / "db", scorer=outsider)) == list(search(queries, PROTEINS))
    theirs, ours = (ContextAligner(scorer=scorer).align(GLOBINS[0], QUERY)[0] for scorer in (outsider, None))
    assert (theirs.score, list(theirs)) == (ours.score, list(ours))


def test_a_provider_may_have_attributes_of_any_name():
    own = SimpleNamespace(predict=load_provider("crf").predict, admixture=load_provider("crf").admixture)
    own.encoder = own.network = own.pair_arrays = "the user's own"
    assert list(search(QUERY, PROTEINS, scorer=own)) == list(search(QUERY, PROTEINS, scorer="crf"))


def test_a_saved_or_pickled_model_scores_the_same(tmp_path):
    load_provider().save(tmp_path / "copy.npz")
    expected = list(search(QUERY, PROTEINS[:20]))
    for scorer in tmp_path / "copy.npz", pickle.loads(pickle.dumps(load_scorer())):
        assert list(search(QUERY, PROTEINS[:20], scorer=scorer)) == expected


def test_close_homologues_and_fragments_align_on_their_true_diagonal(rng):
    for protein in [protein for protein in PROTEINS if len(protein.letters) > 120][:12]:
        fragment = mutated(rng, protein.letters[40:100], 0.3)
        for mode in "local", "global":
            in_target, in_query = aligned_pairs(ContextAligner(mode=mode).align(protein, fragment)[0].coordinates.T)
            assert (in_target - in_query == 40).sum() >= 45


def test_a_local_alignment_stops_at_unrelated_neighbours(rng):
    others, aligner, overruns = (
        [protein.letters for protein in PROTEINS if protein not in GLOBINS],
        ContextAligner(mode="local"),
        [],
    )
    for first, second in zip(others[:20], others[40:], strict=False):
        end = aligner.align(QUERY.letters + first, mutated(rng, QUERY.letters, 0.3) + second)[0].coordinates[0, -1]
        overruns.append(max(end - len(QUERY.letters), 0))
    assert np.median(overruns) <= 10


def test_a_long_chance_alignment_grows_slowly(rng):
    aligner = ContextAligner(mode="local")
    short, long = (aligner.score(random_protein(rng, length), random_protein(rng, length)) for length in (400, 4000))
    assert long < short + 40
