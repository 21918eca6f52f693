"""Fit the discriminative context model by stochastic gradients (equations 4 and 5 of the 2012 paper)."""

import hashlib
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import BACKGROUND, UNKNOWN, Codes, Floats, Integers
from bio_ctxscore.context.mixture import CRF, OUTSIDE, ContextLibrary, StateMixture, softmax
from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.kernels import mixture as kernels
from bio_ctxscore.kernels.adam import adam_step
from bio_ctxscore.training.columns import TrainingColumns
from bio_ctxscore.training.epochs import Report, State, require_positive, run_epochs
from bio_ctxscore.training.library import train_library

_BATCH_SIZE = 4096
_BLOCK = 128  # Windows whose state weights are held at once.
_CUT_SHARE = 0.06
_PARAMETERS = ("bias", "context", "emission")  # (states,), (window, 20, states), (states, 20)


def _mixture(state: State) -> StateMixture:
    return StateMixture(state["bias"], state["context"], softmax(state["emission"]))


def likelihood_gradient(state: State, columns: TrainingColumns, centres: Integers, windows: Codes) -> dict[str, Floats]:
    """Return the gradient of sum(frequencies * ln expected) over the columns `centres`."""
    mixture, states = _mixture(state), len(state["bias"])
    table, bias, emissions = map(np.zeros_like, (mixture.table, mixture.bias, mixture.emissions))
    for start in range(0, len(centres), _BLOCK):
        at, codes = centres[start : start + _BLOCK], windows[start : start + _BLOCK]
        weights = np.empty((len(at), len(bias)), np.float32)
        kernels.gather_logits(mixture.table, mixture.bias, codes, 0, weights)
        kernels.exponentiate(weights, weights[:, 0].copy())
        mixed = weights @ mixture.emissions
        total = mixed[:, 20:21]
        predicted = mixed[:, :20] / total
        expected = columns.expected(codes[:, mixture.window // 2], at, predicted)
        # The gradient with respect to `mixed`, whose column 20 is the normaliser.
        gradient = np.zeros_like(mixed)
        gradient[:, :20] = columns.frequencies[at] * columns.divergence[at, None] / (expected * total)
        gradient[:, 20] = -(gradient[:, :20] * predicted).sum(axis=1)
        emissions += weights.T @ gradient
        kernels.scatter_gradient(weights, gradient @ mixture.emissions.T, codes, table, bias)
    probabilities, gradient = mixture.emissions[:states, :20], emissions[:states, :20]
    return {
        "bias": bias[:states],
        "context": table[:, :20, :states] + table[:, UNKNOWN, None, :states] * BACKGROUND[:, None].astype(np.float32),
        "emission": probabilities * (gradient - (gradient * probabilities).sum(axis=1, keepdims=True)),
    }


def _mutated_windows(
    columns: TrainingColumns, centres: Integers, window: int, share: float, rng: np.random.Generator
) -> Codes:
    """Return windows of the sequences, with a share of the residues redrawn from their own columns.

    Some are cut short, because no training column lies near a real end.
    """
    places = columns.around(centres, window)
    codes = columns.codes[places]
    redrawn = (rng.random(places.shape) < share) & (codes < UNKNOWN)
    cumulative = columns.frequencies[places[redrawn]] @ np.triu(np.ones((20, 20), np.float32))
    codes[redrawn] = (cumulative[:, :19] < rng.random((len(cumulative), 1), np.float32)).sum(axis=1)
    side = rng.choice([-1, 0, 1], (len(codes), 1), p=[_CUT_SHARE / 2, 1 - _CUT_SHARE, _CUT_SHARE / 2])
    codes[side * (np.arange(window) - window // 2) > rng.integers(window // 2 + 1, size=side.shape)] = OUTSIDE
    return codes


def train_crf(
    data: Any,
    *,
    start: ContextLibrary | CRF | None = None,
    epochs: int = 30,
    samples: int = 1_000_000,
    learning_rate: float = 0.02,
    prior_width: float = 1.6,
    prior_decay: float = 0.85,
    mutation: float = 0.35,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    report: Report | None = None,
) -> CRF:
    """Maximise the likelihood of profile columns given the sequence around them.

    `data` is anything that `TrainingColumns.of` takes. Training begins at `start`, by default a library
    fitted to the same data. Context weights have a Gaussian prior whose standard deviation is
    `prior_width * prior_decay ** distance from the centre`. A share `mutation` of the context residues is
    redrawn from the profile, as in a homologue. An epoch draws `samples` windows, or fewer from little data.
    An existing `checkpoint` is resumed. `report` gets the held-out log2 likelihood a residue after each epoch.
    """
    require_positive(
        epochs=epochs, samples=samples, learning_rate=learning_rate, prior_width=prior_width, prior_decay=prior_decay
    )
    if not 0 <= mutation <= 1:
        raise SettingError(f"mutation must be from 0 to 1, not {mutation}")
    if not isinstance(start, ContextLibrary | CRF | None):
        raise SettingError(f"training starts from a context library or a CRF, not from {start!r}")
    columns = TrainingColumns.of(data)
    first = start or train_library(columns, seed=seed)
    initial = first.crf if isinstance(first, ContextLibrary) else first
    window = initial.context_weights.shape[1]
    batch = min(_BATCH_SIZE, samples, len(columns.training))
    steps = min(samples, len(columns.training)) // batch

    # The paper counts Neff residues a column. Neff - 1 leaves out the sequence itself, which is the input.
    share_of_data = batch / float((columns.neff[columns.training] - 1).sum(dtype=np.float64))
    widths = prior_width * prior_decay ** np.abs(np.arange(window) - window // 2)
    precisions = {"bias": 1.0, "context": widths[:, None, None] ** -2, "emission": 1.0}
    penalties = {name: np.float32(share_of_data * precision) for name, precision in precisions.items()}
    means = {"bias": np.float32(0), "context": np.float32(0), "emission": np.log(BACKGROUND, dtype=np.float32)}

    def begin(_: np.random.Generator) -> State:
        # Shifts that every state shares change no prediction, so take those that the priors like best.
        context = initial.context_weights.transpose(1, 2, 0).astype(np.float32)
        values = {
            "bias": initial.bias - initial.bias.mean(),
            "context": context - context.mean(axis=2, keepdims=True),
            "emission": np.log(softmax(initial.emission_weights.astype(np.float64))),
        }
        state: State = {name: np.ascontiguousarray(value, np.float32) for name, value in values.items()}
        return state | {f"{name}_moments": np.zeros((2, state[name].size), np.float32) for name in _PARAMETERS}

    def advance(state: State, number: int, rng: np.random.Generator) -> float:
        for step, centres in enumerate(columns.sample(steps * batch, rng).reshape(steps, batch), number * steps):
            windows = _mutated_windows(columns, centres, window, mutation, rng)
            current_rate = learning_rate * (1 - step / (epochs * steps))
            for name, gradient in likelihood_gradient(state, columns, centres, windows).items():
                gradient -= penalties[name] * (state[name] - means[name])
                adam_step(state[name].ravel(), gradient.ravel(), *state[f"{name}_moments"], current_rate, step + 1)
        return columns.held_out_likelihood(_mixture(state))

    settings = {
        "data": columns.fingerprint(),
        "start": hashlib.sha256(initial.context_weights.tobytes()).hexdigest(),
        "options": [samples, learning_rate, prior_width, prior_decay, mutation],
    }
    state = run_epochs(
        begin, advance, epochs=epochs, seed=seed, settings=settings, checkpoint=checkpoint, report=report
    )
    return CRF(state["bias"], state["context"].transpose(2, 0, 1), state["emission"])
