"""Fit a context library by stepwise expectation maximisation."""

from typing import Any

import numpy as np

from bio_ctxscore.alphabet import BACKGROUND
from bio_ctxscore.context.mixture import ContextLibrary
from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.training.columns import MAX_WINDOW, TrainingColumns
from bio_ctxscore.training.epochs import Report, State, require_positive, run_epochs

_BLOCK = 512  # Windows a matrix product.
_PSEUDOCOUNTS = 4.0  # Windows' worth of background in every state.
_MEMORY = 0.4  # The share of the earlier rounds' statistics that a round keeps.


def _library(state: State) -> ContextLibrary:
    counts = state["counts"] + _PSEUDOCOUNTS * BACKGROUND
    members = state["members"] + 1
    return ContextLibrary(members / members.sum(), counts / counts.sum(axis=2, keepdims=True))


def train_library(
    data: Any,
    *,
    states: int = 4000,
    window: int = 13,
    rounds: int = 8,
    samples: int = 400_000,
    sharpness: float = 3.0,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    report: Report | None = None,
) -> ContextLibrary:
    """Cluster windows of profile columns into `states` context profiles.

    `data` is anything that `TrainingColumns.of` takes. A round of EM draws `samples` windows, or fewer from
    little data, and a column counts as `sharpness` residues. An existing `checkpoint` is resumed.
    `report` gets the held-out log2 likelihood a residue after each round.
    """
    require_positive(states=states, window=window, rounds=rounds, samples=samples, sharpness=sharpness)
    if window % 2 == 0 or window > MAX_WINDOW:
        raise SettingError(f"window must be odd and at most {MAX_WINDOW}, not {window}")
    columns = TrainingColumns.of(data)
    samples = min(samples, len(columns.training))

    def start(rng: np.random.Generator) -> State:
        seeds = columns.frequencies[columns.around(columns.sample(states, rng), window)]
        return {"counts": seeds.astype(np.float64) * _PSEUDOCOUNTS, "members": np.ones(states)}

    def advance(state: State, _: int, rng: np.random.Generator) -> float:
        mixture = _library(state).crf.mixture
        counts, members = state["counts"] * _MEMORY, state["members"] * _MEMORY
        for centres in np.array_split(columns.sample(samples, rng), 1 + samples // _BLOCK):
            windows = columns.frequencies[columns.around(centres, window)]
            weights = mixture.state_weights(windows * np.float32(sharpness))[:, :states]
            shares = 1 / weights.sum(axis=1)
            counts += (weights.T @ (windows.reshape(len(centres), -1) * shares[:, None])).reshape(counts.shape)
            members += shares @ weights
        state.update(counts=counts, members=members)
        return columns.held_out_likelihood(_library(state).crf.mixture)

    settings = {"data": columns.fingerprint(), "shape": [states, window], "samples": samples, "sharpness": sharpness}
    return _library(
        run_epochs(start, advance, epochs=rounds, seed=seed, settings=settings, checkpoint=checkpoint, report=report)
    )
