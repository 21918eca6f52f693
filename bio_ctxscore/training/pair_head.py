"""Train the vectors of a two-sided scorer, and the network under them, through the Forward score.

The score's gradient with respect to a cell's score is that cell's posterior, so torch needs only those from the kernel.
With s = score / _TEMPERATURE, each related pair has the loss softplus(logsumexp(s of all unrelated pairs) - s).
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import BACKGROUND, Floats, Integers
from bio_ctxscore.context.network import Network
from bio_ctxscore.context.neural import LOG_ODDS_FLOOR, OUTPUTS, RESIDUES, NeuralProvider
from bio_ctxscore.scoring.forward import ForwardQuery
from bio_ctxscore.scoring.pair_head import BASE_SCORE, CENTRING_REACH, PairHead
from bio_ctxscore.scoring.sides import LARGEST_BYTE, Side, Sides
from bio_ctxscore.training.batches import Batch, Batches, Member
from bio_ctxscore.training.modules import (
    Layout,
    NetworkModule,
    as_array,
    fit_module,
    on_device,
    random_network,
    take_step,
    torch,
)
from bio_ctxscore.training.two_sided import GAP_SCORES, Recipe

BATCHES_AN_EPOCH = 100
_NATS = math.log(2) / 2  # In a half-bit.
_TEMPERATURE = 1.5
_SOFT_LIMIT = 4.0  # The loss is L ln(1 + loss / L), so that hopeless pairs pull less.
_LEAST_GRADIENT = 0.03  # Of the many pairs with less, a sample stands for all.
_SPREADS = 12.0  # Standard deviations of a component that fit in a byte. Those of C and W lie far out.


class _Model(torch.nn.Module):
    """The head sees features that are standardised as in the `sample`."""

    def __init__(self, trunk: Network, head: Network, sample: Floats) -> None:
        super().__init__()
        spreads = sample.std(axis=0)
        self.means, self.scales = on_device(sample.mean(axis=0)), on_device(1 / (spreads + 0.3 * spreads.mean()))
        self.trunk, self.head, outputs = NetworkModule(trunk), NetworkModule(head), head.layers[-1].shape[1]
        self.centring = torch.nn.Parameter(on_device(np.full(outputs, 0.5, np.float32)))
        self.signs = np.where(np.arange(outputs) % 5, 1, -1).astype(np.float32)  # So that like may also repel like.

    def features(self, inputs: Any, layout: Layout) -> tuple[Any, Any]:
        """Return what `Reading.features` holds, and the log probabilities of the provider's outputs."""
        hidden = self.trunk.last_hidden(inputs, layout)
        logits = self.trunk.read_out(hidden)
        logs = torch.cat([logits[:, group].log_softmax(1) for group in OUTPUTS], 1)
        log_odds = (logs[:, RESIDUES].exp() / on_device(BACKGROUND).float() + LOG_ODDS_FLOOR).log()
        parts = inputs, hidden, logs[:, : RESIDUES.start].exp(), log_odds
        return torch.cat([part.to(hidden.dtype) for part in parts], 1), logs

    def head_network(self) -> Network:
        """The head, on features as they are."""
        first, *others = self.head.network().layers
        weights = first[:-1] * as_array(self.scales)[:, None]
        return Network([np.vstack([weights, first[-1] - as_array(self.means) @ weights]), *others], 0, ())

    def vectors(self, features: Any, layout: Layout, dropout: float, rng: np.random.Generator) -> Any:
        standardised = layout.dropped((features - self.means) * self.scales, dropout, rng)
        outputs, rows = self.head(standardised, layout), np.arange(layout.size)
        first, stop = rows.copy(), rows + 1
        for part in layout.parts:
            first[part] = np.maximum(rows[part] - CENTRING_REACH, part.start)
            stop[part] = np.minimum(rows[part] + CENTRING_REACH + 1, part.stop)
        sums = torch.nn.functional.pad(outputs.cumsum(0), (0, 0, 1, 0))
        totals = sums.index_select(0, on_device(stop)) - sums.index_select(0, on_device(first))
        return outputs - self.centring * totals / on_device(stop - first)[:, None]


def _sides(vectors: Sequence[Floats], signs: Floats) -> tuple[list[ForwardQuery], Sides]:
    """Round the targets to bytes, as a search does. The last component is the base score."""
    step = max(float(np.abs(each).max()) for each in vectors) / LARGEST_BYTE + 1e-9
    queries, targets, padding = [], [], ((0, 0), (0, 4 - len(signs) % 4))
    for each in vectors:
        query, target = np.pad(each * (signs * np.float32(step)), padding), np.pad(np.rint(each / step), padding)
        query[:, -1], target[:, -1] = BASE_SCORE / LARGEST_BYTE, LARGEST_BYTE
        queries.append(ForwardQuery(Side(query), 0.5, *GAP_SCORES))
        targets.append(Side(target.astype(np.int8)))
    return queries, Sides.of(targets)


def _ranking_gradients(scores: Floats, kinship: Floats) -> tuple[float, Floats]:
    """Return the mean loss of the related pairs, and the gradient of their sum with respect to every pair's score."""
    if not (kinship > 0).any() or not (kinship == 0).any():
        return 0.0, np.zeros_like(scores)
    given, weights = torch.tensor(scores, requires_grad=True), torch.tensor(kinship[kinship > 0])
    margins = torch.logsumexp(given[kinship == 0] / _TEMPERATURE, 0) - given[kinship > 0] / _TEMPERATURE
    loss = weights @ (_SOFT_LIMIT * torch.log1p(torch.nn.functional.softplus(margins) / _SOFT_LIMIT))
    loss.backward()
    return loss.item() / weights.sum().item(), given.grad.numpy()


def vector_gradients(
    batch: Batch, vectors: Sequence[Floats], signs: Floats, alignment_weight: float, rng: np.random.Generator
) -> tuple[float, list[Floats]]:
    """Return the mean ranking loss, and the gradient of the whole loss with respect to each member's vectors."""
    (queries, targets), lengths = _sides(vectors, signs), np.array([len(each) for each in vectors])
    later, earlier = np.tril_indices(len(vectors), -1)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        scores = np.concatenate(list(pool.map(lambda k: queries[k].scores(targets, np.arange(k)), range(len(queries)))))
    loss, by_score = _ranking_gradients(
        scores - np.log(lengths[later] * lengths[earlier]), batch.kinship()[later, earlier]
    )
    sampled = np.abs(by_score) > _LEAST_GRADIENT * rng.random(len(by_score))
    weights = np.zeros((len(vectors), len(vectors)))
    weights[later, earlier] = sampled * np.sign(by_score) * np.maximum(np.abs(by_score), _LEAST_GRADIENT)
    references: dict[tuple[int, int], Integers] = {(2 * k + 1, 2 * k): rows for k, rows in enumerate(batch.alignments)}
    for pair in references:
        weights[pair] += alignment_weight  # ln P(reference) = its own score - ln(the sum over all alignments)
    gradients = [np.zeros_like(each) for each in vectors]
    for query, target in np.argwhere(weights).tolist():
        by_cell = np.float32(weights[query, target]) * queries[query].posteriors(targets.side(target))
        if (rows := references.get((query, target))) is not None:
            by_cell[rows[0], rows[1]] -= alignment_weight
        gradients[target] += by_cell @ vectors[query]
        gradients[query] += by_cell.T @ vectors[target]
    return loss, [gradient * (np.float32(_NATS) * signs) for gradient in gradients]


def _quantised(model: _Model, vectors: Floats) -> PairHead:
    """Turn the vectors, leaving their scores alone, so that the components are uncorrelated and fill a byte each."""
    spreads, axes = np.linalg.eigh(vectors.T.astype(float) @ vectors / len(vectors))
    roots = np.sqrt(np.maximum(spreads, 1e-9))
    strengths, turn = np.linalg.eigh((axes * roots).T @ (model.signs[:, None] * axes * roots))
    order, scale = np.argsort(-np.abs(strengths)), LARGEST_BYTE / _SPREADS
    projection = np.pad((axes / roots @ turn)[:, order] * scale, ((0, 1), (0, 0)))
    centring = as_array(model.centring)
    return PairHead.of_learned(model.head_network(), centring, projection, strengths[order] / scale**2)


def fit_pair_head(
    provider: NeuralProvider, batches: Batches, inputs_of: Callable[[Member], Floats], recipe: Recipe, *, epochs: int,
    seed: int, **run: Any,
) -> tuple[Network, PairHead]:  # fmt: skip
    """Return the provider's network as it ends, and the head. `inputs_of` gives a member's inputs to that network."""
    rng = np.random.default_rng(seed)
    sample = [member for _ in range(4) for member in batches.draw(rng).members]
    features = np.vstack([provider.read_inputs(inputs_of(member)).features for member in sample[::2]])
    head = random_network(features.shape[1], recipe.width, recipe.components - 1, 0, (), rng)
    model = _Model(provider.network, head, features)
    adam = torch.optim.AdamW
    of_head = adam([*model.head.parameters(), model.centring], recipe.learning_rate, weight_decay=recipe.decay)
    of_trunk = adam(model.trunk.parameters(), recipe.trunk_rate, weight_decay=0)
    total, frozen = epochs * BATCHES_AN_EPOCH, (epochs - int(recipe.trunk_share * epochs)) * BATCHES_AN_EPOCH

    def step(number: int, rng: np.random.Generator) -> float:
        batch = batches.draw(rng)
        inputs = [inputs_of(member) for member in batch.members]
        layout, is_tuning = Layout(list(map(len, inputs)), model.trunk.gap), number >= frozen
        with torch.set_grad_enabled(is_tuning):
            seen, logs = model.features(layout.joined(inputs), layout)
        vectors = model.vectors(seen, layout, recipe.dropout, rng)
        parts = list(map(as_array(vectors).__getitem__, layout.parts))
        loss, gradients = vector_gradients(batch, parts, model.signs, recipe.alignment_weight, rng)
        total_loss = (vectors * layout.joined(gradients)).sum()
        if is_tuning:
            before = layout.joined([provider.read_inputs(each).probabilities for each in inputs])
            total_loss = total_loss - recipe.prediction_weight * (logs * before).sum()
        total_loss.backward()
        take_step([of_head], min((number + 1) / 30, 1 - number / total))
        take_step([of_trunk], max(min((number + 1 - frozen) / 30, (total - number) / (total - frozen + 1)), 0))
        return loss

    def run_epoch(epoch: int, rng: np.random.Generator) -> float:
        return float(np.mean([step(epoch * BATCHES_AN_EPOCH + k, rng) for k in range(BATCHES_AN_EPOCH)]))

    fit_module(model, [of_head, of_trunk], run_epoch, epochs=epochs, seed=seed, **run)
    with torch.no_grad():
        inputs = [inputs_of(member) for member in sample]
        layout = Layout(list(map(len, inputs)), model.trunk.gap)
        vectors = model.vectors(model.features(layout.joined(inputs), layout)[0], layout, 0, rng)
    return model.trunk.network(), _quantised(model, as_array(vectors)[layout.inside])
