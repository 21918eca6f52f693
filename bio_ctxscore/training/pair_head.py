"""Train the vectors of a two-sided scorer through the alignments that they give.

The global head maximises the probability of reference alignments among all global ones. The local head adds how
well the best local score tells the relatives in a batch from the unrelated proteins.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.context.network import Network, bounds
from bio_ctxscore.errors import InputError
from bio_ctxscore.homology.vectors import VectorQuery, VectorTargets
from bio_ctxscore.kernels.adam import adam_step
from bio_ctxscore.kernels.network import window_means
from bio_ctxscore.scoring.pairwise import Gaps, Query, Target, aligned_pairs
from bio_ctxscore.scoring.sides import Side
from bio_ctxscore.scoring.two_sided import CENTRING_REACH, EXTEND_GAP_SCORE, OPEN_GAP_SCORE, WIDTH, PairHead, as_steps
from bio_ctxscore.training.network import backward, batch_forward, climb
from bio_ctxscore.training.null_model import fold_of
from bio_ctxscore.training.proteins import Reference
from bio_ctxscore.training.rounds import State, run_rounds

_LEARNED = WIDTH - 1
_SIGNS = np.where(np.arange(_LEARNED) % 5, 1, -1).astype(np.float32)  # Some negative, so that like may repel like.
_GAPS = Gaps.with_free_ends(OPEN_GAP_SCORE, EXTEND_GAP_SCORE)
_NATS = np.log(2) / 2  # In a half-bit.
_ALIGNED, _RELATED, _DECOYS = 14, 10, 8  # Pairs, pairs and proteins in a batch.
_LONGEST = 320  # Residues. Of a longer protein, a batch holds a stretch.
_USUAL_CELLS = 150.0**2
_STEPS_A_ROUND = 100
_LEAST_PULL = 0.05
_SEARCH_WEIGHT = 28.0  # Of telling relatives from the unrelated, beside the alignments' likelihood.
_SAME_FOLD = 0.5  # What a pair from two superfamilies weighs as relatives.
_HOPELESS = 0.03  # A probability of kinship under which relatives pull less and less.
_LEAST_LINK = 0.1  # The weight of the score in that probability. Below 0, nothing would pull it back.
_DROPOUT = 0.1
_LINEAR_RATES, _HIDDEN_RATES = (2e-3, 0.3), (6e-3, 0.03)  # Of learning, and of weight decay.
_GAINS = 1.0, 1.4, 2.0, 2.8
_MODES = "local", "global"
_MOST_GLOBAL_ROUNDS = 8  # After that it learns the references by heart.


class _Member(NamedTuple):
    """The stretch of a protein that a batch holds."""

    letters: str
    start: int
    label: str  # Its SCOP class, or '' for a decoy.


def _member(protein: Any, rng: np.random.Generator, around: float | None = None, is_decoy: bool = False) -> _Member:
    spare = max(len(protein.letters) - _LONGEST, 0)
    start = rng.integers(spare + 1) if around is None else np.clip(around - _LONGEST / 2, 0, spare)
    is_known = fold_of(protein.description) and not is_decoy
    return _Member(protein.letters, int(start), protein.description.split(" ")[0] if is_known else "")


def _signed(vectors: Floats, constant: float = -1) -> Floats:
    return np.column_stack([vectors * _SIGNS, np.full(len(vectors), constant, np.float32)])


def _pair(target: Floats, query: Floats, offset: float) -> tuple[Query, Target]:
    ones = np.column_stack([target, np.ones(len(target), np.float32)])
    return Query(Side("X" * len(query), _signed(query, offset - 1)), _GAPS), Target(Side("X" * len(target), ones))


def _alignment_slopes(target: Floats, query: Floats, offset: float, pairs: Integers) -> Floats:
    """The slope of the reference's log probability with respect to each pair's score."""
    prepared, other = _pair(target, query, offset)
    slopes = -prepared.posteriors(other, False, 0.5)
    slopes[pairs[0], pairs[1]] += 1
    return (slopes * _NATS).astype(np.float32)


def _kinship(members: Sequence[_Member]) -> Floats:
    """The weight of each pair as relatives, 0 for unrelated ones, and NaN where that is unknown."""
    labels = [member.label for member in members]
    group, fold, superfamily, protein = (
        np.equal.outer(names, names)
        for names in (
            [fold_of(label) for label in labels],
            [label.rsplit(".", 2)[0] for label in labels],
            [label.rsplit(".", 1)[0] for label in labels],
            [member.letters for member in members],
        )
    )
    decoys = np.array([not label for label in labels])
    kinds = protein, np.outer(decoys, decoys), superfamily, fold, group
    return np.select(kinds, [np.nan, 0, 1, _SAME_FOLD, np.nan], 0)


def _add_search_slopes(
    members: Sequence[_Member],
    vectors: Sequence[Floats],
    slopes: Sequence[Floats],
    link: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Add the slopes of a logistic model of kinship, and return those of its three parameters `link`."""
    steps = [
        as_steps(each, member.letters[member.start :][:_LONGEST]) for member, each in zip(members, vectors, strict=True)
    ]
    targets, kinship, link_slopes = VectorTargets.of(steps), _kinship(members), np.zeros(3)
    for k in range(len(members)):
        query = VectorQuery(steps[k] * np.append(-1, _SIGNS), OPEN_GAP_SCORE, EXTEND_GAP_SCORE)
        sizes = np.log(len(steps[k]) * np.diff(targets.offsets) / _USUAL_CELLS)
        inputs = np.column_stack([query.scores(targets) / 2 - 7.5, -2.5 * sizes, np.full(len(sizes), -25.0)])
        believed = 1 / (1 + np.exp(-np.clip(inputs @ link, -30, 30)))
        # Some relatives are past finding and some decoys are relatives, so neither pulls without limit.
        raised = kinship[k] * (1 - believed) * believed / (believed + _HOPELESS)
        pulls = np.where(kinship[k] == 0, -believed * (1 - believed) / (1.002 - believed), np.nan_to_num(raised))
        link_slopes += pulls @ inputs
        # Of the many slight pulls, a sample stands for all.
        chosen = np.flatnonzero(np.abs(pulls[:k]) > _LEAST_PULL * rng.random(k))
        pulls = np.sign(pulls) * np.maximum(np.abs(pulls), _LEAST_PULL)
        for other, corners in zip(chosen.tolist(), query.paths(targets, chosen), strict=True):
            (theirs, own), pull = aligned_pairs(corners), _SEARCH_WEIGHT * pulls[other] / 8 * _SIGNS
            slopes[k][own] += pull * vectors[other][theirs]
            slopes[other][theirs] += pull * vectors[k][own]
    return link_slopes


class _Batches:
    """Draws references, pairs of one fold, and decoys. Small folds come up more often than their size warrants."""

    def __init__(self, references: Sequence[Reference], domains: Sequence[Any], decoys: Sequence[Any]) -> None:
        by_group, by_fold = defaultdict(list), defaultdict(list)
        for reference in references:
            by_group[reference.group or reference.template.letters].append(reference)
        for domain in domains:
            by_fold[domain.description.split(" ")[0].rsplit(".", 2)[0]].append(domain)
        self.groups, self.folds, self.decoys = list(by_group.values()), list(by_fold.values()), decoys
        if len(self.folds) < 2:
            raise InputError("training needs proteins of several folds, with a SCOP class after each id")

    @staticmethod
    def _some(pools: list[list[Any]], count: int, rng: np.random.Generator) -> list[list[Any]]:
        weights = np.sqrt([len(pool) for pool in pools])
        return [pools[k] for k in rng.choice(len(pools), min(count, len(pools)), False, weights / weights.sum())]

    def draw(self, rng: np.random.Generator, for_search: bool) -> tuple[list[_Member], list[Integers]]:
        """Members 2k and 2k + 1 have the aligned positions pairs[k], which is (2, n)."""
        members, pairs = list[_Member](), []
        for group in self._some(self.groups, _ALIGNED if for_search else _ALIGNED * 3 // 2, rng):
            *sides, corners, _ = group[rng.integers(len(group))]
            aligned = np.array(aligned_pairs(corners))
            members += [_member(side, rng, row[len(row) // 2]) for side, row in zip(sides, aligned, strict=True)]
            aligned -= [[members[-2].start], [members[-1].start]]
            pairs.append(aligned[:, ((aligned >= 0) & (aligned < _LONGEST)).all(axis=0)])
        if not for_search:
            return members, pairs
        for fold in self._some(self.folds, _RELATED, rng):
            members += [_member(fold[k], rng) for k in rng.permutation(len(fold))[:2]]
        chosen = rng.permutation(len(self.decoys))[:_DECOYS]
        return members + [_member(self.decoys[k], rng, is_decoy=True) for k in chosen], pairs


def _ordered(head: PairHead, features: Sequence[Floats]) -> PairHead:
    """Turn the vectors, leaving their scores alone, so that the leading components carry most of each score."""
    vectors = np.vstack([head.vectors(each) for each in features])
    spreads, axes = np.linalg.eigh(vectors.T @ vectors / len(vectors))
    roots = np.sqrt(np.maximum(spreads, 1e-9))
    strengths, turn = np.linalg.eigh((axes * roots).T @ (_SIGNS[:, None] * axes * roots))
    order = np.argsort(-np.abs(strengths))
    rotation = (axes / roots @ turn * np.sqrt(np.abs(strengths)))[:, order]
    return replace(
        head, rotation=rotation.astype(np.float32), signs=np.append(-1, np.sign(strengths[order])).astype(np.int8)
    )


def _sharpened(head: PairHead, references: Sequence[Reference], features: Mapping[str, Floats]) -> PairHead:
    """Scale the matches to where the single best path is most accurate. Likelihood leaves gaps too dear for that."""
    found = np.zeros(len(_GAINS))
    for *sides, corners, _ in references[:: 1 + len(references) // 400]:
        target, query = (head.vectors(features[side.letters]).astype(np.float32) for side in sides)
        true = set(zip(*aligned_pairs(corners), strict=True))
        for k, gain in enumerate(_GAINS):
            prepared, other = _pair(target, gain * query * head.signs[1:] * _SIGNS, gain * (head.offset - 1) + 1)
            best = zip(*aligned_pairs(prepared.path(other, False)[1]), strict=True)
            found[k] += len(true.intersection(best)) / max(len(true), 1)
    gain = _GAINS[found.argmax()]
    offset = gain * (head.offset - 1) + 1  # The constant component takes 1 off.
    return replace(head, rotation=head.rotation * np.float32(np.sqrt(gain)), offset=offset, gain=gain)


def _local_means(values: Floats) -> Floats:
    return window_means(values, bounds(values, None), CENTRING_REACH)


def _gradients(
    head: PairHead, members: Sequence[_Member], pairs: Sequence[Integers], inputs: Sequence[Floats],
    link: Floats | None, rng: np.random.Generator,
) -> tuple[list[Floats], Floats, float]:  # fmt: skip
    """Return the gradients of the layers and of the other parameters, and the references' mean probability.

    Without a `link`, only the alignments count.
    """
    outputs, tape, gap = batch_forward(head.network, inputs, _DROPOUT, rng)
    stops = np.cumsum([len(each) + gap for each in inputs]) - gap
    rows = [slice(stop - len(each), stop) for stop, each in zip(stops, inputs, strict=True)]
    means = [_local_means(outputs[part]) for part in rows]
    vectors = [outputs[part] - head.centring * mean for part, mean in zip(rows, means, strict=True)]
    through, own_slopes, found = np.zeros_like(outputs), np.zeros(_LEARNED + 4, np.float32), []
    slopes = [through[part] for part in rows]
    for k, aligned in enumerate(pairs):
        by_pair = _alignment_slopes(vectors[2 * k], vectors[2 * k + 1], head.offset, aligned)
        slopes[2 * k] += by_pair @ vectors[2 * k + 1] * _SIGNS
        slopes[2 * k + 1] += by_pair.T @ vectors[2 * k] * _SIGNS
        own_slopes[_LEARNED] += by_pair.sum()
        found += (1 - by_pair[aligned[0], aligned[1]] / _NATS).tolist()
    if link is not None:
        own_slopes[-3:] = _add_search_slopes(members, vectors, slopes, link, rng)
    for own, mean in zip(slopes, means, strict=True):
        own_slopes[:_LEARNED] -= (own * mean).sum(axis=0)
        before = np.minimum(np.arange(len(own)), CENTRING_REACH)[:, None]
        counts = before + 1 + before[::-1]
        own -= head.centring * counts * _local_means(own / counts)
    return backward(head.network, tape, through), own_slopes, float(np.mean(found))


def fit_pair_heads(
    features: Mapping[str, Floats],
    references: Sequence[Reference],
    domains: Sequence[Any],
    decoys: Sequence[Any],
    *,
    width: int,
    rounds: int,
    **run: Any,
) -> tuple[PairHead, PairHead]:
    """Return the local head and the global one. `features` holds each sequence's, and a `width` of 0 is linear."""
    batches = _Batches(references, domains, decoys)
    sample = [features[domain.letters] for domain in domains[:: 1 + len(domains) // 300]]
    count, (learning_rate, decay) = sample[0].shape[1], _HIDDEN_RATES if width else _LINEAR_RATES
    shapes = [(count + 1, width), (width + 1, _LEARNED)] if width else [(count + 1, _LEARNED)]

    rounds_of = {"local": rounds, "global": min(rounds, _MOST_GLOBAL_ROUNDS)}

    def head_of(state: State, mode: str) -> PairHead:
        network, own = Network([state[f"{mode}{k}"] for k in range(len(shapes))], 0, ()), state[mode]
        return PairHead(network, own[:_LEARNED], np.eye(_LEARNED), np.append(-1, _SIGNS), float(own[_LEARNED]))

    def start(rng: np.random.Generator) -> State:
        state: State = {}
        for mode in _MODES:
            # The centring of each component, the global offset, and the logistic model's three parameters.
            state[mode] = np.array([0, *[0.8] * (_LEARNED - 1), 1, 0.5, 0.4, 0.15], np.float32)
            for k, shape in enumerate(shapes):
                state[f"{mode}{k}"] = rng.normal(0, 0.5 / np.sqrt(shape[0]), shape).astype(np.float32)
        return state | {f"{name}_moments": np.zeros((2, array.size), np.float32) for name, array in state.items()}

    def step(state: State, mode: str, number: int, rng: np.random.Generator) -> float:
        head, (members, pairs) = head_of(state, mode), batches.draw(rng, mode == "local")
        inputs = [features[member.letters][member.start :][:_LONGEST] for member in members]
        layers, own, figure = _gradients(
            head, members, pairs, inputs, state[mode][-3:] if mode == "local" else None, rng
        )
        rate = learning_rate * min((number + 1) / 20, 1 - number / (rounds_of[mode] * _STEPS_A_ROUND))
        for k, gradient in enumerate(layers):
            head.network.layers[k] *= np.float32(1 - rate * decay)
            climb(head.network.layers[k], gradient, state[f"{mode}{k}_moments"], rate, number + 1, True)
        adam_step(state[mode], own, *state[f"{mode}_moments"], 5 * rate, number + 1)
        state[mode][-3] = max(state[mode][-3], _LEAST_LINK)
        return figure

    def advance(state: State, number: int, rng: np.random.Generator) -> float:
        steps = range(number * _STEPS_A_ROUND, (number + 1) * _STEPS_A_ROUND)
        modes = [mode for mode in _MODES if number < rounds_of[mode]]
        figures = {mode: float(np.mean([step(state, mode, k, rng) for k in steps])) for mode in modes}
        return figures["local"]

    digest = hashlib.sha256(
        b"".join([*(each.tobytes() for each in sample), *(r.corners.tobytes() for r in references)])
    )
    state = run_rounds(start, advance, rounds=rounds, settings={"data": digest.hexdigest(), "width": width}, **run)
    local, whole = (_ordered(head_of(state, mode), sample) for mode in _MODES)
    return local, _sharpened(whole, references, features)
