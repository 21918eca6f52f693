"""The two models that mix emission states by how well each fits a window of the sequence."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bio_ctxscore.alphabet import BACKGROUND, GAP, PLAIN_CODE, UNKNOWN, Codes, Floats
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats import context_models
from bio_ctxscore.formats.arrays import write_model
from bio_ctxscore.formats.files import PathLike, suffix_of, write_atomically
from bio_ctxscore.kernels import mixture as kernels
from bio_ctxscore.kernels.host import aligned
from bio_ctxscore.profiles import Profile, as_profile

OUTSIDE = UNKNOWN + 1  # The window code of a position past either end.
WINDOW_CODE = np.where(PLAIN_CODE == GAP, OUTSIDE, PLAIN_CODE).astype(np.uint8)
COUNTS_OF_CODE = np.vstack([np.eye(20), BACKGROUND, np.zeros(20)]).astype(np.float32)
_NEVER = -1e4  # The bias of a padding state.
_DENSE_ROWS = 256  # Positions a matrix product; bounds memory.


def softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def round_up(count: int, block: int) -> int:
    return count + -count % block


class StateMixture:
    """softmax(bias + window . weights) @ emissions, laid out for the kernels.

    `weights` is (window, 20, states) and `emissions` is (states, 20).
    """

    def __init__(self, bias: Floats, weights: Floats, emissions: Floats) -> None:
        self.window, _, states = weights.shape
        padded = round_up(states, kernels.STATE_BLOCK)
        self.bias = np.full(padded, _NEVER, np.float32)
        self.bias[:states] = bias
        self.table = aligned(np.zeros((self.window, OUTSIDE + 1, padded), np.float32))
        self.table[:, :20, :states] = weights
        self.table[:, UNKNOWN] = np.einsum("jak,a->jk", self.table[:, :20], COUNTS_OF_CODE[UNKNOWN])
        self.emissions = aligned(np.zeros((padded, kernels.EMISSION_WIDTH), np.float32))
        self.emissions[:states, :20] = emissions
        self.emissions[:states, 20] = 1

    def predict_windows(self, windows: Codes) -> Floats:
        """Return (n, 20) probabilities for (n, window) letter codes."""
        padded = np.zeros((round_up(len(windows), kernels.POSITION_BLOCK), self.window), np.uint8)
        padded[: len(windows)] = windows
        mixed = np.zeros((len(padded), kernels.EMISSION_WIDTH), np.float32)
        kernels.mix_windows(self.table, self.bias, self.emissions, padded, mixed)
        return mixed[: len(windows), :20] / mixed[: len(windows), 20:21]

    def state_weights(self, counts: Floats) -> Floats:
        """Return (n, states) unnormalised weights for (n, window, 20) counts."""
        logits = counts.reshape(len(counts), -1) @ self._dense_weights
        logits += self.bias
        kernels.exponentiate(logits, logits[:, 0].copy())
        return logits

    @cached_property
    def _dense_weights(self) -> Floats:
        return self.table[:, :20].reshape(self.window * 20, -1)

    def predict(self, profile: Profile) -> Floats:
        reach, length = self.window // 2, len(profile)
        if profile.is_single_sequence:
            codes = np.full(length + 2 * reach, OUTSIDE, np.uint8)
            codes[reach : reach + length] = WINDOW_CODE[profile.codes]
            return self.predict_windows(sliding_window_view(codes, self.window))
        counts = np.zeros((round_up(length, kernels.POSITION_BLOCK) + 2 * reach, 20), np.float32)
        counts[reach : reach + length] = profile.frequencies * profile.neff[:, None]
        windows = sliding_window_view(counts, (self.window, 20))[:, 0]
        mixed = np.empty((len(windows), kernels.EMISSION_WIDTH), np.float32)
        for start in range(0, len(windows), _DENSE_ROWS):
            rows = slice(start, start + _DENSE_ROWS)
            kernels.mix(self.state_weights(np.ascontiguousarray(windows[rows])), self.emissions, mixed[rows])
        return mixed[:length, :20] / mixed[:length, 20:21]


def _check_shapes(per_state: Floats, per_column: Floats) -> None:
    fits = per_column.ndim == 3 and per_state.shape == per_column.shape[:1] and per_column.shape[2] == 20
    if not (fits and per_state.size and per_column.shape[1] % 2):
        raise InputError(f"a context model needs (states, odd window, 20) values, not {per_column.shape}")
    if not (np.isfinite(per_state).all() and np.isfinite(per_column).all()):
        raise InputError("a context model's values must be finite")


def check_model_name(path: PathLike, text_suffix: str) -> None:
    if suffix_of(path) != text_suffix and not str(path).endswith(".npz"):
        raise SettingError(f"{path}: name the model file .npz (ours) or {text_suffix} (HH-suite's)")


class CRF:
    """The discriminative context model of Angermueller, Biegert and Soeding (2012).

    `bias` is (states,), `context_weights` (states, window, 20) and `emission_weights` (states, 20),
    all natural logarithms.
    """

    admixture = 1.0

    def __init__(self, bias: Floats, context_weights: Floats, emission_weights: Floats) -> None:
        _check_shapes(bias, context_weights)
        _check_shapes(bias, emission_weights[:, None])
        self.bias, self.context_weights, self.emission_weights = bias, context_weights, emission_weights

    @cached_property
    def mixture(self) -> StateMixture:
        emissions = softmax(self.emission_weights.astype(np.float64))
        return StateMixture(self.bias, self.context_weights.transpose(1, 2, 0), emissions)

    def predict(self, query: Any) -> Floats:
        """Return (length, 20) substitution probabilities for a sequence, an alignment or a profile."""
        return self.mixture.predict(as_profile(query))

    def save(self, path: PathLike) -> None:
        """Write .npz, or HH-suite's format if the name ends in .crf."""
        check_model_name(path, ".crf")
        if suffix_of(path) == ".crf":
            with write_atomically(path) as file:
                context_models.write_crf(file, self.bias, self.context_weights, self.emission_weights)
        else:
            weights = {"context_weights": self.context_weights, "emission_weights": self.emission_weights}
            write_model(path, "crf", {"bias": self.bias} | {k: v.astype(np.float16) for k, v in weights.items()})

    def __repr__(self) -> str:
        return f"<CRF: {len(self.bias)} states, window {self.context_weights.shape[1]}>"


class ContextLibrary:
    """The generative context model of Biegert and Soeding (2009).

    `priors` is (states,) and `probabilities` (states, window, 20).
    """

    admixture = 1.0

    def __init__(self, priors: Floats, probabilities: Floats) -> None:
        _check_shapes(priors, probabilities)
        if (priors < 0).any() or (probabilities < 0).any():
            raise InputError("a context library's probabilities cannot be negative")
        self.priors, self.probabilities = priors, probabilities

    @cached_property
    def crf(self) -> CRF:
        """The discriminative model that predicts the same."""
        window = self.probabilities.shape[1]
        column_weights = 1.6 * 0.85 ** np.abs(np.arange(window) - window // 2)  # The .lib format implies these.
        logs = np.log(np.maximum(self.probabilities, 1e-30))
        return CRF(np.log(np.maximum(self.priors, 1e-30)), logs * column_weights[:, None], logs[:, window // 2])

    def predict(self, query: Any) -> Floats:
        """Return (length, 20) substitution probabilities for a sequence, an alignment or a profile."""
        return self.crf.predict(query)

    def save(self, path: PathLike) -> None:
        """Write .npz, or HH-suite's format if the name ends in .lib."""
        check_model_name(path, ".lib")
        if suffix_of(path) == ".lib":
            with write_atomically(path) as file:
                context_models.write_library(file, self.priors, self.probabilities)
        else:
            # Square roots, because half precision would lose the smallest probabilities.
            roots = np.sqrt(self.probabilities).astype(np.float16)
            write_model(path, "library", {"priors": self.priors, "root_probabilities": roots})

    def __repr__(self) -> str:
        return f"<ContextLibrary: {len(self.priors)} states, window {self.probabilities.shape[1]}>"
