"""Position-specific scores: log odds of letters, their adjustment for composition, and a model's gap scores."""

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS, BACKGROUND, LETTERS, MEANINGS, Floats, offsets_of
from bio_ctxscore.hmm.model import ProfileHMM
from bio_ctxscore.hmm.transitions import with_transition_pseudocounts
from bio_ctxscore.kernels.network import window_means

# MEMBERS[a, letter] is 1 if the letter may stand for amino acid a.
MEMBERS = np.array([[acid in MEANINGS.get(letter, letter) for letter in LETTERS] for acid in AMINO_ACIDS], float)
IS_UNKNOWN = ~MEMBERS.any(axis=0)
_COMPOSITION_SHARE = 0.7  # How far the null moves to the profile's own composition, in log space.
_COMPOSITION_REACH = 40  # Residues to either side.
_GAP_OPEN, _GAP_EXTEND = 0.02, 0.4  # HMMER's probabilities for a lone sequence.
_STAY = 1 - 2 * _GAP_OPEN
MODEL_GAP_SCORES = 2 * np.log2(_GAP_OPEN * (1 - _GAP_EXTEND) / _STAY).item(), 2 * np.log2(_GAP_EXTEND).item()


def letter_scores(probabilities: Floats, null: Floats) -> Floats:
    """Return log odds in bits for each of LETTERS, from two sets of frequencies of the 20 amino acids."""
    return np.log2((probabilities @ MEMBERS + 1e-9) / (null @ MEMBERS + 1e-9))


def against_own_composition(bits: Floats) -> Floats:
    """Rescore log odds against a null that leans to the profile's local composition."""
    probabilities = BACKGROUND * np.exp2(bits[:, :20])
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    local = window_means(probabilities, offsets_of([bits]), _COMPOSITION_REACH)
    null = BACKGROUND * ((local + 1e-8) / BACKGROUND) ** _COMPOSITION_SHARE
    shift = letter_scores(null / null.sum(axis=1, keepdims=True), BACKGROUND)
    return bits - shift * (bits.max(axis=1, keepdims=True) > 0)  # An X still gains nothing.


def transition_scores(model: ProfileHMM) -> tuple[Floats, Floats]:
    """Return what the transitions add, in half-bits, to each column's matches and to MODEL_GAP_SCORES (`Side.gaps`).

    A match pays for the step to the next one, which a gap that opens there wins back. A gap pays for its own end too.
    """
    moves = with_transition_pseudocounts(model.transitions, model.state_neffs, _GAP_OPEN, _GAP_EXTEND)[1:-1]
    mm, mi, md, im, ii, dm, dd = 2 * np.log2(moves.T)
    gaps, next_dm = np.zeros((len(model) + 1, 4)), np.append(dm, dm[-1:])[1:]
    gaps[1:-1] = np.column_stack([mi + im - mm, ii, md + next_dm - mm, dd + next_dm - dm])
    gaps[1:-1] -= np.tile(MODEL_GAP_SCORES, 2)
    return np.append(mm - 2 * np.log2(_STAY), 0), gaps
