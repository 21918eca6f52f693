import copy
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from Bio.Align import PairwiseAligner, substitution_matrices
from Bio.Seq import MutableSeq, Seq
from Bio.SeqFeature import SeqFeature, SimpleLocation
from Bio.SeqRecord import SeqRecord
from pyhmmer.easel import Alphabet, TextSequence
from reference import every_path, pairs_of, path_of
from skbio import Protein
from support import GLOBINS, QUERY, random_protein

from bio_ctxscore import ContextAligner, InputError, ProfileScorer, SettingError, load_provider
from bio_ctxscore.alphabet import AMINO_ACIDS

BLOSUM62 = substitution_matrices.load("BLOSUM62")
PAM70 = substitution_matrices.load("PAM70")
GAP_NAMES = [
    f"{step}_{place}_{kind}_score"
    for step in ("open", "extend")
    for place in ("left", "internal", "right")
    for kind in ("insertion", "deletion")
]
TARGET = GLOBINS[0].letters


@pytest.mark.parametrize("mode", ["local", "global"])
@pytest.mark.parametrize("choices", [(0, -0.5, -1, -3, -11), (-0.1, -0.7, -2.3, -10.01), (-1, -4, -1e7)])
def test_blosum62_gives_the_stock_scores_and_an_optimal_alignment(rng, mode, choices):
    for _ in range(120):
        gaps = {name: float(rng.choice(choices)) for name in GAP_NAMES}
        target, query = (random_protein(rng, rng.integers(1, 25), "ACDWXBZ") for _ in range(2))
        ours, stock = ContextAligner(scorer="blosum62", mode=mode, **gaps), PairwiseAligner(mode=mode, **gaps)
        stock.substitution_matrix = BLOSUM62
        found, expected = ours.align(target, query), stock.align(target, query)
        assert ours.score(target, query) == found.score == pytest.approx(expected.score, abs=1e-6)
        assert len(found) == min(len(expected), 1)
        assert all(alignment in expected for alignment in found)


def test_an_asymmetric_matrix_keeps_its_orientation():
    matrix = BLOSUM62.copy()
    matrix["A", "W"] = 50
    ours = ContextAligner(scorer="blosum45", substitution_matrix=matrix, gap_score=-20)
    assert (ours.score("A", "W"), ours.score("W", "A")) == (50, -3)


def test_the_blastp_preset_works_with_a_matrix():
    ours, stock = ContextAligner("blastp", scorer="blosum62"), PairwiseAligner("blastp")
    assert ours.score(TARGET, QUERY.letters) == stock.score(TARGET, QUERY.letters)


@pytest.mark.parametrize("mode", ["local", "global"])
def test_the_blastp_preset_brings_its_matrix_and_gap_costs(mode):
    ours, stock = ContextAligner("blastp", mode=mode), PairwiseAligner("blastp", mode=mode)
    assert [getattr(ours, name) for name in GAP_NAMES] == [getattr(stock, name) for name in GAP_NAMES]
    assert np.array_equal(ours.substitution_matrix, stock.substitution_matrix)
    isoform = TARGET[5:60] + TARGET[70:]
    assert ours.score(TARGET, isoform) == stock.score(TARGET, isoform)
    assert ours.align(TARGET, isoform)[0] in stock.align(TARGET, isoform)


def test_a_substitution_matrix_becomes_the_close_channel():
    ours, stock = ContextAligner(mode="local"), PairwiseAligner(mode="local")
    for aligner in ours, stock:
        aligner.substitution_matrix, aligner.open_gap_score, aligner.extend_gap_score = PAM70, -11, -1
    assert ours.score(TARGET, TARGET[20:50]) == stock.score(TARGET, TARGET[20:50])
    plain = ContextAligner(mode="local", open_gap_score=-11, extend_gap_score=-1)
    remote = GLOBINS[0].letters, GLOBINS[-1].letters
    assert ours.score(*remote) == plain.score(*remote) != stock.score(*remote)


@pytest.mark.parametrize("scorer", [None, "blosum62"])
def test_a_matrix_edited_in_place_counts_for_its_own_aligner_alone(scorer):
    aligner = ContextAligner("blastp") if scorer is None else ContextAligner(scorer=scorer)
    before = aligner.score(TARGET, TARGET)
    aligner.substitution_matrix["L", "L"] += 1
    assert aligner.score(TARGET, TARGET) == before + TARGET.count("L")
    assert pickle.loads(pickle.dumps(aligner)).score(TARGET, TARGET) == before + TARGET.count("L")
    assert ContextAligner(scorer=scorer).score(TARGET, TARGET) == before


@pytest.mark.parametrize("scorer", [None, "blosum62"])
@pytest.mark.parametrize(
    "gaps",
    [
        {"open_gap_score": -11},
        {"extend_gap_score": -2},
        {"gap_score": -4},
        {"open_gap_score": -11, "extend_gap_score": -0.5},
        {"open_gap_score": -11, "end_gap_score": 0},
        {"open_gap_score": -11, "left_deletion_score": -0.5},
    ],
)
def test_a_gap_score_that_covers_the_ends_prices_them_as_the_stock_class_does(scorer, gaps):
    stock = PairwiseAligner(substitution_matrix=BLOSUM62, open_gap_score=-12, extend_gap_score=-1)
    for name, score in gaps.items():
        setattr(stock, name, score)
    ours, fragment = ContextAligner(scorer=scorer, **gaps), TARGET[12:70] + TARGET[74:-9]
    assert [getattr(ours, name) for name in GAP_NAMES] == [getattr(stock, name) for name in GAP_NAMES]
    for pair in (TARGET, fragment), (fragment, TARGET):
        assert ours.score(*pair) == ours.align(*pair).score == stock.score(*pair)


def test_a_record_that_ends_in_a_stop_keeps_its_annotations():
    record = SeqRecord(Seq(TARGET + "*"), "id", "name", "words", ["PDB:1"], [SeqFeature(SimpleLocation(3, 9), "site")])
    record.annotations["organism"], record.letter_annotations["rank"] = "shark", list(range(len(record)))
    shown = ContextAligner().align(record, QUERY.letters)[0].target
    assert (shown.seq, shown.letter_annotations) == (TARGET, {"rank": list(range(len(TARGET)))})
    for name in "id", "name", "description", "dbxrefs", "features", "annotations":
        assert getattr(shown, name) == getattr(record, name)
    assert record.seq == TARGET + "*"


@pytest.mark.parametrize("mode", ["local", "global"])
def test_a_function_or_an_array_is_a_scorer(mode):
    matrix, query = BLOSUM62.copy(), GLOBINS[1].letters
    matrix["A", "L"] = 2.5  # So that the order of the two sides counts.
    settings = {"mode": mode, "open_gap_score": -7, "extend_gap_score": -1}
    expected = PairwiseAligner(substitution_matrix=matrix, **settings).align(TARGET, query)
    table = {(a, b): matrix[a, b] for a in AMINO_ACIDS for b in AMINO_ACIDS}
    rows = [[table[a, b] for b in query] for a in TARGET]
    for scorer in lambda a, b: table[a, b], np.array(rows), rows:
        found = ContextAligner(scorer=scorer, **settings).align(TARGET, query)
        assert found.score == expected.score
        assert found[0] in expected
    with pytest.raises(InputError, match="target length, query length"):
        ContextAligner(scorer=np.array(rows)).align(TARGET[1:], query)
    with pytest.raises(SettingError, match="finite"):
        ContextAligner(scorer=np.full((3, 3), np.nan))


def test_scores_that_are_not_log_odds_still_align():
    aligner = ContextAligner(scorer=lambda a, b: float(a == b), gap_score=0)
    assert aligner.score(TARGET, GLOBINS[1].letters) == PairwiseAligner(gap_score=0).score(TARGET, GLOBINS[1].letters)
    with pytest.raises(SettingError, match="not log odds"):
        aligner.posteriors("ACD", "ACD")


@pytest.mark.parametrize("name", ["FENG", "RISLER"])
def test_a_matrix_that_is_not_log_odds_gives_the_stock_scores(name):
    settings = {"substitution_matrix": substitution_matrices.load(name), "open_gap_score": -9, "extend_gap_score": -1}
    pair = TARGET, GLOBINS[1].letters
    assert ContextAligner(**settings).score(*pair) == pytest.approx(PairwiseAligner(**settings).score(*pair))


def test_repeats_are_aligned_under_the_gap_scores_that_were_set():
    aligner = ContextAligner(scorer="blosum62", mode="local", gap_score=-30)
    found = aligner.align_repeats(TARGET * 2, QUERY.letters, 2)
    assert [alignment.score for alignment in found] == [aligner.score(TARGET, QUERY.letters)] * 2


def test_forbidden_gaps():
    aligner = ContextAligner(scorer="blosum62", gap_score=-np.inf)
    assert aligner.score("ACDW", "ACDW") == 30
    assert len(aligner.align("ACDW", "ACD")) == 0


def test_unset_gaps_follow_the_scorer_and_set_ones_stay():
    aligner = ContextAligner(extend_internal_gap_score=-2)
    assert (aligner.open_internal_gap_score, aligner.end_gap_score) == (-12, 0)
    aligner.scorer = "crf"
    assert (aligner.open_internal_gap_score, aligner.extend_internal_gap_score) == (-10, -2)


def test_gap_changes_reach_prepared_sequences():
    aligner = ContextAligner()
    before = aligner.score(TARGET, QUERY.letters)
    aligner.gap_score = -30
    assert before > aligner.score(TARGET, QUERY.letters) == ContextAligner(gap_score=-30).score(TARGET, QUERY.letters)


@pytest.mark.parametrize(
    "settings",
    [
        {"scoring": "blastn"},
        {"match_score": 1},
        {"mismatch_score": -1},
        {"wildcard": "X"},
        {"epsilon": 0.1},
        {"mode": "fogsaa"},
        {"insertion_score": lambda position, length: -length},
        {"mode": "local", "open_gap_score": 11},
        {"gap_score": float("nan")},
        {"scorer": "no_such_model"},
    ],
)
def test_a_setting_that_cannot_be_honoured_raises(settings):
    with pytest.raises(SettingError):
        ContextAligner(**settings).score("ACD", "ACD")


def test_other_mistakes():
    with pytest.raises(SettingError, match="strand"):
        ContextAligner().align("ACD", "ACD", strand="-")
    with pytest.raises(AttributeError):
        ContextAligner().open_gap_scor = -1
    for bad, words in (
        ("AC-D", "gap '-' at position 3"),
        ("", "no residues"),
        ("AC?D", "not an amino"),
        ("A" * 100_001, "limit"),
    ):
        with pytest.raises(InputError, match=words):
            ContextAligner().score("ACD", bad)


def test_results_print_count_and_write():
    records = [SeqRecord(Seq(record.letters), record.id) for record in (GLOBINS[0], QUERY)]
    alignment = ContextAligner(mode="local").align(*records)[0]
    assert alignment.target is records[0]
    assert alignment.counts().identities == sum(a == b for a, b in zip(*alignment, strict=True)) > 15
    assert "|" in str(alignment)
    assert alignment.format("fasta").split()[-1] == alignment[1]


@pytest.mark.parametrize(
    "form",
    [
        str.encode,
        str.lower,
        Seq,
        MutableSeq,
        Protein,
        lambda letters: letters + "*",
        lambda letters: f"  1 {letters[:10]} {letters[10:20]}\r\n 21 {letters[20:]}\n",
        lambda letters: SeqRecord(Seq(letters.lower() + "*"), "x"),
        lambda letters: TextSequence(name="x", sequence=letters),
        lambda letters: TextSequence(name="x", sequence=letters).digitize(Alphabet.amino()),
    ],
)
def test_every_form_of_a_sequence_aligns_alike(form):
    clean, other = (ContextAligner().align(f(TARGET), f(QUERY.letters))[0] for f in (str, form))
    assert (other.score, other[0], other[1]) == (clean.score, clean[0], clean[1])


@pytest.mark.parametrize("scorer", ["context", "blosum62"])
def test_rare_letters_come_back_as_given(scorer):
    letters = "MKWBZJUOX*WCHMW"
    assert list(ContextAligner(scorer=scorer).align(letters, letters)[0]) == [letters, letters]


def test_a_run_of_x_gains_nothing():
    aligner = ContextAligner(mode="local", scorer=ProfileScorer(offset=0.2))
    assert aligner.score("X" * 50, TARGET) == aligner.score(TARGET, "X" * 50) == aligner.score("X" * 9, "X" * 9) == 0
    assert len(aligner.align(TARGET, "X" * 50)) == 0


def test_a_sequence_is_prepared_once_and_an_edited_one_again():
    calls = []

    class Counting:
        def predict(self, query):
            calls.append(query)
            return load_provider().predict(query)

    aligner, query = ContextAligner(scorer=Counting()), MutableSeq(QUERY.letters)
    aligner.score(TARGET, query), aligner.align(QUERY.letters, QUERY.letters)
    aligner.open_gap_score = -8
    aligner.posteriors(TARGET, Seq(QUERY.letters))
    query[0] = "W"
    aligner.score(TARGET, query)
    assert calls == [QUERY.letters, "W" + QUERY.letters[1:]]


@pytest.mark.parametrize("scorer", [None, "pam70", ProfileScorer("library", offset=0.1)])
@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda aligner: pickle.loads(pickle.dumps(aligner))])
def test_copies_keep_every_setting_and_are_independent(scorer, clone):
    aligner = ContextAligner(scorer=scorer, mode="local", open_gap_score=-7)
    expected, twin = aligner.score(TARGET, QUERY.letters), clone(aligner)
    aligner.open_gap_score = -20
    assert (type(twin), twin.score(TARGET, QUERY.letters)) == (ContextAligner, expected)


def test_threads_and_processes():
    aligner, letters = ContextAligner(mode="local"), [record.letters for record in GLOBINS] * 3
    expected = [ContextAligner(mode="local").score(a, b) for a, b in zip(letters, letters[::-1], strict=True)]
    for pool in ThreadPoolExecutor(4), ProcessPoolExecutor(1, get_context("spawn")):
        with pool:
            assert list(pool.map(aligner.score, letters, letters[::-1])) == expected


@pytest.mark.parametrize("mode", ["local", "global"])
@pytest.mark.parametrize("precision", [0, 0.3])
def test_accurate_alignment_maximises_the_posteriors(rng, mode, precision):
    aligner = ContextAligner(mode=mode, gap_score=-2)
    for _ in range(8):
        target, query = random_protein(rng, 5, "WCHA"), random_protein(rng, 4, "WCHA")
        posteriors, found = (
            aligner.posteriors(target, query),
            aligner.align_accurately(target, query, precision=precision),
        )
        best = max(sum(posteriors[cell] - precision for cell in pairs_of(path)) for path in every_path(5, 4, False))
        assert (found.posteriors - precision).sum() == pytest.approx(best)
        assert found.posteriors.tolist() == [posteriors[cell] for cell in pairs_of(path_of(found.coordinates.T))]


def test_posteriors_survive_a_very_long_penalised_gap(rng):
    target = random_protein(rng, 4000) + QUERY.letters
    posteriors = ContextAligner(open_gap_score=-60, extend_gap_score=-1).posteriors(target, QUERY.letters)
    assert np.median(posteriors[4000:].diagonal()) > 0.99


def test_a_titin_sized_protein_aligns_in_under_2_gb():
    script = (
        "import resource, numpy as np; from bio_ctxscore import ContextAligner\n"
        "p = ''.join(np.random.default_rng(0).choice(list('ACDEFGHIKLMNPQRSTVWY'), 35_000))\n"
        "a = ContextAligner(); found = a.align(p, p)[0]\n"
        "assert found.coordinates.tolist() == [[0, 35_000]] * 2 and found.score == a.score(p, p)\n"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    # A process inherits its parent's peak, so a small shell stands between.
    command = "sh", "-c", '"$0" -c "$1"; exit $?', sys.executable, script
    peak = int(subprocess.run(command, capture_output=True, check=True).stdout)
    assert peak * (1 if sys.platform == "darwin" else 1024) < 2e9


def test_ctrl_c_during_a_kernel_is_a_keyboard_interrupt(rng):
    aligner, letters = ContextAligner(scorer="blosum62"), random_protein(rng, 20_000)
    aligner.align("MKT", "MKT")
    aligner.score(letters, letters)
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            while True:
                aligner.align(letters, letters)
    finally:
        signal.signal(signal.SIGALRM, earlier)
