"""HMMER's E-value parameters for a model whose probabilities were edited."""

from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.errors import SettingError
from bio_ctxscore.kernels.plan7 import LANES, multihit_odds

MM, MI, MD, IM, II, DM, DD = range(7)
_POOL = 512
# Unrelated real proteins share local motifs with a context profile, and score this much above random ones.
REAL_PROTEIN_BITS = 2.75


class Simulation(NamedTuple):
    """Lengths and numbers of the random sequences, and Forward's tail mass, under HMMER's names."""

    EmL: int = 200
    EmN: int = 200
    EvL: int = 200
    EvN: int = 200
    EfL: int = 100
    EfN: int = 200
    Eft: float = 0.04

    def check(self) -> None:
        if min(self[:6]) < 2 or not 0 < self.Eft < 1:
            raise SettingError(f"calibration needs lengths and counts of 2 or more and a tail below 1, not {self}")


_USUAL = Simulation()


def null_bits(length: int) -> float:
    """What HMMER's null model pays for a sequence's length."""
    return float(length * np.log2(length / (length + 1)) - np.log2(length + 1))


def moves_of(hmm: Any) -> Floats:
    """Return the transitions of the local profile in the order that the kernel takes."""
    transitions = np.asarray(hmm.transition_probabilities)
    occupancy = [float(transitions[0, MM] + transitions[0, MI])]
    for stay, come_back in zip(
        (transitions[1:-1, MM] + transitions[1:-1, MI]).tolist(), transitions[1:-1, DM].tolist(), strict=True
    ):
        occupancy.append(occupancy[-1] * stay + (1 - occupancy[-1]) * come_back)
    entry = np.array(occupancy) / (occupancy @ np.arange(hmm.M, 0, -1.0))
    moves = np.column_stack([entry, transitions[:-1, [MM, IM, DM]], transitions[1:, [MI, II, MD, DD]]])
    return np.ascontiguousarray(moves, np.float32)


def _letter_pool(frequencies: Floats, rng: np.random.Generator) -> Integers:
    """A ring of letters with the background's composition, unrolled far enough to read every lane."""
    ring = rng.permutation(np.searchsorted(np.cumsum(frequencies)[:-1], (np.arange(_POOL) + 0.5) / _POOL))
    return np.append(ring, ring[: LANES - 1]).astype(np.uint8)


def _location(bits: Floats, slope: float) -> float:
    """The most likely location of a Gumbel distribution with a known slope."""
    return float(-np.log(np.mean(np.exp(-slope * bits))) / slope)


def _slope(bits: Floats) -> float:
    """The most likely slope of a Gumbel distribution, by Newton's method."""
    bits = bits - bits.mean()
    slope = np.pi / np.sqrt(6) / max(bits.std(), 0.05)
    for _ in range(8):
        weights = np.exp(-slope * bits)
        mean, square = weights @ bits / weights.sum(), weights @ bits**2 / weights.sum()
        slope = min(max(slope + (1 / slope + mean) / (square - mean**2 + slope**-2), slope / 2), 30)
    return float(slope)


def calibrate(
    hmm: Any, background: Any, seed: int = 42, simulation: Simulation = _USUAL, caution: float = 0
) -> tuple[Any, Any, Any]:
    """Refresh all that follows from a pyhmmer HMM's probabilities. Returns it with its two profiles.

    Curated cutoffs are dropped, because scores have changed. Unrelated proteins are taken to score `caution` bits
    more than usual.
    """
    from pyhmmer.easel import DigitalSequence

    del hmm.cutoffs.gathering, hmm.cutoffs.trusted, hmm.cutoffs.noise
    hmm.renormalize()
    hmm.set_composition()
    rng = np.random.default_rng(seed or None)
    frequencies = np.asarray(background.residue_frequencies)
    pool = _letter_pool(frequencies, rng)
    odds, moves = (np.asarray(hmm.match_emissions)[1:] / frequencies).take(pool, axis=1), moves_of(hmm)
    slope = np.log(2) + 1.44 / max(hmm.M * hmm.mean_match_relative_entropy(background), 0.5)

    def scores(length: int, count: int, summed: bool | None) -> Floats:
        picks = rng.integers(_POOL, size=(-(-count // LANES), length))
        return np.log2(multihit_odds(odds, moves, picks, summed).ravel().astype(float)) - null_bits(length)

    optimized = hmm.to_profile(background, L=simulation.EmL).to_optimized()
    letters = pool[rng.integers(_POOL, size=(simulation.EmN, simulation.EmL))]
    nats = [optimized.msv_filter(DigitalSequence(hmm.alphabet, sequence=row)) for row in letters]
    ungapped = np.minimum(np.array(nats) / np.log(2), 30) - null_bits(simulation.EmL)
    forward = scores(simulation.EfL, simulation.EfN, True)
    forward_slope = _slope(forward)
    tail_start = _location(forward, forward_slope) - np.log(-np.log1p(-simulation.Eft)) / forward_slope

    parameters = hmm.evalue_parameters
    parameters.m_lambda = parameters.v_lambda = parameters.f_lambda = slope
    parameters.m_mu = _location(ungapped, slope)
    parameters.v_mu = _location(scores(simulation.EvL, simulation.EvN, None), slope)
    parameters.f_tau = tail_start + np.log(simulation.Eft) / slope + REAL_PROTEIN_BITS + caution
    profile = hmm.to_profile(background)
    return hmm, profile, profile.to_optimized()
