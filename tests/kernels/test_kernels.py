"""Enumeration checks the readable recurrence, which checks the kernels. Also run on each instruction set."""

from statistics import NormalDist

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import Problem, every_path, pairs_of, path_of

from bio_ctxscore.alphabet import offsets_of
from bio_ctxscore.context.mixture import COUNTS_OF_CODE, StateMixture, softmax
from bio_ctxscore.context.network import Network, taps
from bio_ctxscore.homology.lanes import Lanes, VectorLanes, byte_profile
from bio_ctxscore.homology.vectors import ROUGH_WIDTH, VectorTargets
from bio_ctxscore.kernels import dot_scan, transformer, ungapped
from bio_ctxscore.kernels.network import softmax_groups, window_means
from bio_ctxscore.kernels.scan import SATURATED
from bio_ctxscore.scoring.pairwise import Gaps, Query, Target, Targets
from bio_ctxscore.scoring.sides import Side
from bio_ctxscore.scoring.two_sided import WIDTH

FORMS = ["letters", "vectors"]


def random_pair(rng, n, m, form):
    """Summed lookups with scalar gaps, or dot products with learned gaps. All sums are exact."""
    values = rng.integers(-6, 5, (m, 5)) / 2
    if form == "letters":
        codes, scalars = rng.integers(5, size=(n, 2)).astype(np.uint8), -rng.integers(0, 8, (2, 3, 2)) / 2
        query, target = Query(Side("A" * m, values), Gaps(*scalars)), Target(Side("A" * n, codes=codes))
        terms = [
            np.pad(np.repeat(s, [1, k - 1, 1], axis=0), ((0, 0), (0, 2))) for s, k in zip(scalars, (m, n), strict=True)
        ]
        return query, target, Problem(values.T[codes].sum(axis=1), terms[1], terms[0])
    weights, terms = rng.integers(-2, 3, (n, 5)) / 2, [-rng.integers(0, 6, (k + 1, 4)) / 2 for k in (m, n)]
    query = Query(Side("A" * m, values, gaps=terms[0]), Gaps.with_free_ends(None, None))
    return query, Target(Side("A" * n, weights, gaps=terms[1])), Problem(weights @ values.T, terms[1], terms[0])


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
        assert local or corners[[0, -1]].tolist() == [[0, 0], [n, m]]


@pytest.mark.parametrize("local", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_paths_through_checkpoints_have_the_best_score(rng, form, local):
    query, target, problem = random_pair(rng, 1500, 1300, form)
    score, corners = query.path(target, local)
    assert query.score(target, local) == score == problem.rescore(path_of(corners))


def test_batches_equal_single_pairs(rng):
    query = random_pair(rng, 5, 40, "vectors")[0]
    targets = [random_pair(rng, n, 40, "vectors")[1] for n in (7, 30, 1, 55)]
    chosen = np.array([3, 1, 2])
    assert query.local_scores(Targets.of(targets), chosen).tolist() == [query.score(targets[k], True) for k in chosen]
    for k, corners in zip(chosen, query.local_paths(Targets.of(targets), chosen), strict=True):
        assert_array_equal(corners, query.path(targets[k], True)[1])


@pytest.mark.parametrize("length", [1, 2, 37, 200])
def test_scan_equals_the_pair_kernel_until_it_saturates(rng, length):
    steps = rng.integers(-14, 9, (length, 27)).astype(float)
    targets = [rng.integers(27, size=n).astype(np.uint8) for n in rng.integers(1, 90, 150)]
    targets.append(steps.argmax(axis=1).astype(np.uint8)[:80])
    lanes = Lanes.pack(np.concatenate(targets), np.cumsum([0, *map(len, targets)]))
    query = Query(Side("A" * length, steps), Gaps.with_free_ends(-11, -2))
    exact = np.array([query.score(Target(Side("A" * len(t), codes=t[:, None])), True) for t in targets])
    assert len(lanes.order) == len(targets)
    assert_array_equal(lanes.scan(byte_profile(steps), 11, 2), np.minimum(exact, SATURATED))
    assert (exact.max() > SATURATED) == (length > 2)


@pytest.mark.parametrize("states", [3, 64, 700])
def test_mixture_equals_the_equations(rng, states):
    bias, weights = rng.normal(size=states), rng.normal(0, 3, (5, 20, states))
    emissions, windows = softmax(rng.normal(size=(states, 20))), rng.integers(22, size=(41, 5)).astype(np.uint8)
    expected = softmax(bias + np.einsum("pja,jak->pk", COUNTS_OF_CODE[windows], weights)) @ emissions
    assert_allclose(StateMixture(bias, weights, emissions).predict_windows(windows), expected, atol=1e-5)


@pytest.mark.parametrize("width", [ROUGH_WIDTH, WIDTH])
@pytest.mark.parametrize("length", [1, 2, 37, 200])
def test_dot_scan_equals_the_pair_kernel_until_it_saturates(rng, length, width):
    steps = rng.integers(-25, 26, (length, WIDTH)).astype(np.int8)
    steps[0, :2] = dot_scan.LARGEST, -dot_scan.LARGEST
    parts = [rng.integers(-9, 10, (n, WIDTH)).astype(np.int8) for n in rng.integers(1, 90, 100)]
    targets, members = VectorTargets.of([*parts, steps[:80]]), np.arange(1, 101)
    query = Query(Side("A" * length, steps[:, :width]), Gaps.with_free_ends(-2500, -300))
    exact = np.array([query.score(Target(Side("A" * len(t), t[:, :width])), True) for t in [*parts[1:], steps[:80]]])
    found = VectorLanes.pack(targets.vectors, targets.offsets, members, width).scan(steps, 2500, 300)
    assert_array_equal(found, np.minimum(exact, dot_scan.SATURATED))
    assert (exact.max() > dot_scan.SATURATED) == (length > 2)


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
    table, offsets = ungapped.spread(byte_profile(steps)), np.cumsum([0, *map(len, targets)])
    assert ungapped.ungapped_scores(table, np.concatenate(targets), offsets).tolist() == expected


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
