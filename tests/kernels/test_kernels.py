"""Enumeration checks the readable recurrence, which checks the kernels. Also run on each instruction set."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import Problem, every_path, pairs_of, path_of

from bio_ctxscore.alphabet import offsets_of
from bio_ctxscore.context.mixture import COUNTS_OF_CODE, StateMixture, softmax
from bio_ctxscore.context.network import Network, taps
from bio_ctxscore.homology.filters import LetterScan
from bio_ctxscore.kernels import transformer
from bio_ctxscore.kernels.network import softmax_groups, window_means
from bio_ctxscore.kernels.scan import SATURATED
from bio_ctxscore.scoring.forward import ForwardQuery
from bio_ctxscore.scoring.pairwise import Gaps, PathQuery
from bio_ctxscore.scoring.sides import Covered, Side, Sides

FORMS = ["letters", "vectors"]


def random_pair(rng, n, m, form):
    """Summed lookups with scalar gaps, or dot products with learned gaps. All sums are exact."""
    values = rng.integers(-6, 5, (m, 5)) / 2
    if form == "letters":
        codes, scalars = rng.integers(5, size=(n, 2)).astype(np.uint8), -rng.integers(0, 8, (2, 3, 2)) / 2
        query, target = PathQuery(Side(values), Gaps(*scalars)), Side(codes=codes)
        terms = [
            np.pad(np.repeat(s, [1, k - 1, 1], axis=0), ((0, 0), (0, 2))) for s, k in zip(scalars, (m, n), strict=True)
        ]
        return query, target, Problem(values.T[codes].sum(axis=1), terms[1], terms[0])
    weights, terms = rng.integers(-2, 3, (n, 5)) / 2, [-rng.integers(0, 6, (k + 1, 4)) / 2 for k in (m, n)]
    query = PathQuery(Side(values, gaps=terms[0]), Gaps.with_free_ends(None, None))
    return query, Side(weights, gaps=terms[1]), Problem(weights @ values.T, terms[1], terms[0])


@pytest.mark.parametrize("local", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_recurrence_and_posteriors_equal_enumeration(rng, form, local):
    for n, m in [*rng.integers(1, 5, (12, 2)), (2, 19), (19, 2)]:
        query, target, problem = random_pair(rng, n, m, form)
        paths = every_path(n, m, local)
        scores = np.array([problem.rescore(path) for path in paths])
        assert problem.best(local) == scores.max()
        expected, weights = np.zeros((n, m)), softmax(scores * 0.5 * np.log(2))
        for path, weight in zip(paths, weights, strict=True):
            for cell in pairs_of(path):
                expected[cell] += weight
        assert_allclose(query.posteriors(target, local, 0.5), expected, atol=1e-5)


@pytest.mark.parametrize("local", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_pair_kernels_equal_the_recurrence(rng, form, local):
    for n, m in [*rng.integers(1, 50, (25, 2)), (3, 130), (130, 3), (9, 15), (9, 16), (9, 31), (9, 32)]:
        query, target, problem = random_pair(rng, n, m, form)
        score, corners = query.path(target, local)
        assert query.score(target, local) == score == problem.best(local) == problem.rescore(path_of(corners))
        assert query.rescore(target, corners) == score
        assert local or corners[[0, -1]].tolist() == [[0, 0], [n, m]]


@pytest.mark.parametrize("local", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_paths_through_checkpoints_have_the_best_score(rng, form, local):
    query, target, problem = random_pair(rng, 1500, 1300, form)
    score, corners = query.path(target, local)
    assert query.score(target, local) == score == problem.rescore(path_of(corners))


def random_cover(rng, n, m):
    covered = Covered(rng.random(n) < 0.6, rng.random(m) < 0.6)
    covered.query[rng.integers(m)] = False  # Some pair is left.
    return covered


def without(problem, covered):
    return replace(problem, match=np.where(np.outer(*covered), -np.inf, problem.match))


@pytest.mark.parametrize("form", FORMS)
def test_a_further_path_is_the_best_that_pairs_no_covered_positions(rng, form):
    for n, m in rng.integers(1, 40, (10, 2)):
        (query, target, problem), covered = random_pair(rng, n, m, form), random_cover(rng, n, m)
        score, corners = query.further_path(target, covered)
        assert score == without(problem, covered).best(True) == without(problem, covered).rescore(path_of(corners))


def forward_pair(rng, n, m, form, learned_gaps, gain=0):
    """Sides in half-bits, and their problem in bits. With `gain`, half-bits are added where the two sides agree."""
    kinds = rng.integers(8, size=max(n, m))  # The target is the query rotated, so there are two strong alignments.
    own, theirs = np.eye(8)[kinds[:m]], np.eye(8)[np.roll(kinds, len(kinds) // 3)[:n]]
    values = rng.normal(-1, 2, (m, 8)) + gain * (own - 0.5)
    if form in ("letter", "letters"):
        codes = theirs.argmax(axis=1)[:, None].astype(np.uint8)
        if form == "letters":
            values = np.hstack([values, rng.normal(size=(m, 3))])
            codes = np.column_stack([codes, rng.integers(8, 11, n)]).astype(np.uint32)
        target, match = Side(codes=codes), values.T[codes].sum(axis=1)
    else:
        vectors = (theirs + rng.normal(0, 0.05, (n, 8))).astype(np.float32)
        if form == "bytes":  # The query gets the kernel's rounding, to 127 steps of each position's largest value.
            steps = np.abs(values).max(axis=1, keepdims=True) / 127
            values, vectors = np.rint(values / steps) * steps / 63, np.rint(63 * vectors).clip(-63, 63).astype(np.int8)
        target, match = Side(vectors), vectors @ values.T
    if learned_gaps:
        terms = [-rng.uniform(0.5, 5, (k + 1, 4)) for k in (n, m)]
        query = ForwardQuery(Side(values, gaps=terms[1]), 0.5, None, None, 0.25)
        return query, replace(target, gaps=terms[0]), Problem(match / 2 + 0.25, terms[0] / 2, terms[1] / 2)
    gap = 2**-4 / (1 - 2**-1)  # A gap of any length. Each pair pays for the gaps that may follow it.
    problem = Problem(
        match / 2 + np.log2((1 - gap) / (1 + gap)), *(np.tile([-4, -1, 0, 0], (k + 1, 1)) for k in (n, m))
    )
    return ForwardQuery(Side(values), 0.5, -8, -2), target, problem


@pytest.mark.parametrize("learned_gaps", [False, True])
def test_the_forward_recurrence_equals_enumeration(rng, learned_gaps):
    for n, m in [*rng.integers(1, 6, (10, 2)), (2, 12), (12, 2)]:
        free, paths = forward_pair(rng, n, m, "letter", learned_gaps)[2], every_path(n, m, True)[1:]
        for problem in free, without(free, random_cover(rng, n, m)):
            odds, expected = np.exp2([problem.rescore(path) for path in paths]), np.zeros((n, m))
            for path, share in zip(paths, odds / odds.sum(), strict=True):
                for cell in pairs_of(path):
                    expected[cell] += share
            bits, posteriors = problem.forward_backward()
            assert bits == pytest.approx(np.log2(odds.sum()), abs=1e-9)
            assert_allclose(posteriors, expected, atol=1e-9)


def assert_forward_equals(query, target, problem, covered=None):
    """The kernel's powers and logarithms are short polynomials in single precision, hence the tolerances."""
    bits, posteriors = problem.forward_backward()
    assert query.score(target, covered) / np.log(2) == pytest.approx(bits, abs=2e-3, rel=1e-4)
    assert_allclose(query.posteriors(target, covered), posteriors, rtol=0.01, atol=1e-4)
    return bits


FORWARD_FORMS = ["letter", "letters", "floats", "bytes"]


@pytest.mark.parametrize("learned_gaps", [False, True])
@pytest.mark.parametrize("form", FORWARD_FORMS)
def test_forward_and_its_posteriors_equal_the_recurrence(rng, form, learned_gaps):
    for n, m in (1, 1), (1, 20), (20, 1), (4, 15), (5, 16), (7, 17), (3, 48), (9, 49), (30, 33), (6, 100):
        query, target, problem = forward_pair(rng, n, m, form, learned_gaps)
        assert_forward_equals(query, target, problem)
        assert_forward_equals(query, target, without(problem, covered := random_cover(rng, n, m)), covered)


@pytest.mark.parametrize("learned_gaps", [False, True])
@pytest.mark.parametrize("form", FORWARD_FORMS)
def test_forward_holds_sums_far_past_single_precision(rng, form, learned_gaps):
    query, target, problem = forward_pair(rng, 66, 66, form, learned_gaps, gain=40)
    assert assert_forward_equals(query, target, problem) > 300
    covered = Covered(np.arange(66) >= 22, np.arange(66) < 44)  # The stronger of the two alignments.
    assert assert_forward_equals(query, target, without(problem, covered), covered) > 150


def test_forward_holds_a_long_insertion_that_one_target_position_makes_cheap():
    codes, gaps = np.arange(60, dtype=np.uint8)[:, None], np.zeros((61, 4))
    values = np.full((260, 60), -8.0)
    values[[*range(50), *range(250, 260)], range(60)], gaps[50, 1] = 16, 3.9
    query, target = Side(values, gaps=np.zeros((261, 4))), Side(codes=codes, gaps=gaps)
    best, _ = PathQuery(query, Gaps.with_free_ends(-12, -4)).path(target, True)
    assert best == pytest.approx(60 * 16 - 12 - 199 * 0.1, abs=0.01)
    assert ForwardQuery(query, 0.5, -12, -4).score(target) / np.log(2) == pytest.approx(best / 2, abs=4)


@pytest.mark.parametrize("learned_gaps", [False, True])
@pytest.mark.parametrize("form", FORWARD_FORMS)
def test_batches_equal_single_pairs(rng, form, learned_gaps):
    query, chosen = forward_pair(rng, 5, 40, form, learned_gaps)[0], np.array([3, 1, 2])
    targets = [forward_pair(rng, n, 40, form, learned_gaps)[1] for n in (7, 30, 1, 55)]
    joined = Sides.of(targets)
    assert query.scores(joined, chosen).tolist() == [query.score(joined.side(k)) for k in chosen]
    assert_allclose(query.scores(joined, chosen), [query.score(targets[k]) for k in chosen], atol=1e-4)


@pytest.mark.parametrize("length", [1, 2, 37, 200])
def test_scan_equals_the_pair_kernel_until_it_saturates(rng, length):
    quarter_bits = rng.integers(-14, 9, (length, 27)).astype(float)
    targets = [rng.integers(27, size=n).astype(np.uint8) for n in rng.integers(1, 90, 192)]
    targets[0] = np.resize(quarter_bits.argmax(axis=1), 80).astype(np.uint8)
    query, scan = PathQuery(Side(quarter_bits), Gaps.with_free_ends(-11, -2)), LetterScan(quarter_bits / 4, -2.75, -0.5)
    exact = np.array([query.score(Side(codes=t[:, None]), True) for t in targets])
    found = scan.gapped_bits(np.concatenate(targets), offsets_of(targets), np.arange(len(targets)))
    assert_array_equal(4 * found, np.where(exact < SATURATED, exact, np.inf))
    assert (exact.max() > SATURATED) == (length > 2)


@pytest.mark.parametrize("states", [3, 64, 700])
def test_mixture_equals_the_equations(rng, states):
    bias, weights = rng.normal(size=states), rng.normal(0, 3, (5, 20, states))
    emissions, windows = softmax(rng.normal(size=(states, 20))), rng.integers(22, size=(41, 5)).astype(np.uint8)
    expected = softmax(bias + np.einsum("pja,jak->pk", COUNTS_OF_CODE[windows], weights)) @ emissions
    assert_allclose(StateMixture(bias, weights, emissions).predict_windows(windows), expected, atol=1e-5)


@pytest.mark.parametrize("length", [1, 30, 124, 125, 700])
def test_ungapped_scan_finds_the_best_stretch_that_ends_on_an_even_residue(rng, length):
    steps = rng.integers(-9, 7, (length, 27))
    targets = [rng.integers(27, size=n).astype(np.uint8) for n in rng.integers(1, 150, 20)]
    targets += [steps.argmax(axis=1).astype(np.uint8)[start:][:30] for start in rng.integers(length, size=5)]
    expected = []
    for target in targets:
        best, running = 0, np.zeros(length)
        for j, code in enumerate(target[: len(target) // 4 * 4]):
            running = np.maximum(np.append(0, running[:-1]) + steps[:, code], 0)
            best = max(best, running.max() * (j % 2))
        expected.append(best)
    found = LetterScan(steps / 4, -3, -1).ungapped_bits(np.concatenate(targets), offsets_of(targets))
    assert (4 * found).tolist() == expected


def test_attention_and_gelu_equal_their_equations(rng):
    projected, lengths = rng.normal(0, 2, (2, 75, 3, 3, 8)).astype(np.float32), np.array([75, 6])
    transformer.attend(projected, lengths, attended := np.zeros((2, 75, 3, 8), np.float32))
    for own, found, length in zip(projected, attended, lengths, strict=True):
        queries, keys, values = own[:length].transpose(1, 2, 0, 3)
        assert_allclose(found[:length].swapaxes(0, 1), softmax(queries @ keys.mT / 8**0.5) @ values, atol=1e-4)
    points = np.linspace(-12, 12, 160, dtype=np.float32)
    transformer.gelu(values := points.copy())
    assert_allclose(values, [x * NormalDist().cdf(x) for x in points], atol=5e-5)


def plain_network(layers, reach, dilations, inputs):
    hidden = taps(inputs, reach) @ layers[0][:-1].astype(float) + layers[0][-1]
    for layer, dilation in zip(layers[1:-1], dilations, strict=True):
        hidden += taps(np.maximum(hidden, 0), 1, dilation) @ layer[:-1] + layer[-1]
    return np.maximum(hidden, 0) @ layers[-1][:-1] + layers[-1][-1]


@pytest.mark.parametrize(("in_bytes", "tolerance"), [(False, 1e-5), (True, 0.03)])
def test_a_network_reads_each_protein_as_if_it_were_alone(rng, in_bytes, tolerance):
    shapes = (36, 50), (151, 50), (151, 50), (51, 9)
    layers = [rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32) for shape in shapes]
    network, proteins = Network(layers, 2, (1, 6), in_bytes), [rng.normal(size=(n, 7)) for n in (1, 2, 41, 1, 8, 3)]
    together = network.forward(np.vstack(proteins), offsets_of(proteins))
    assert_array_equal(together, np.vstack([network.forward(each) for each in proteins]))
    assert_allclose(together, np.vstack([plain_network(layers, 2, (1, 6), each) for each in proteins]), atol=tolerance)


def test_softmax_groups_and_window_means(rng):
    values = rng.normal(0, 5, (23, 9)).astype(np.float32)
    expected = np.hstack([softmax(values[:, :2]), softmax(values[:, 2:])])
    assert_allclose(softmax_groups(values, np.array([0, 2, 9])), expected, atol=1e-6)
    parts = values[:1], values[1:4], values[4:]
    expected = [part[max(k - 4, 0) : k + 5].mean(axis=0) for part in parts for k in range(len(part))]
    assert_allclose(window_means(values, offsets_of(parts), 4), expected, atol=1e-5)
