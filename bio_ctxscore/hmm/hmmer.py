"""Reading and marking pyhmmer's HMMs."""

from typing import Any

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS
from bio_ctxscore.errors import InputError
from bio_ctxscore.profiles import Profile

# On the COM line, which is the one free field that HMMER's programs keep.
MARK = "bio_ctxscore: context-specific pseudocounts"
_MOST_NEFF = 3.0


def is_marked(hmm: Any) -> bool:
    return MARK in (hmm.command_line or "")


def mark(hmm: Any) -> None:
    if not is_marked(hmm):
        hmm.command_line = "\n".join(filter(None, [hmm.command_line, MARK]))


def emissions_of(hmm: Any) -> Profile:
    """Return a model's match emissions. They hold a prior, so Neff is a guess from the sequences counted."""
    if not hmm.alphabet.is_amino():
        raise InputError(f"'{hmm.name}' is a nucleotide HMM; give a protein model")
    emissions = np.asarray(hmm.match_emissions)[1:].astype(float)
    emissions /= emissions.sum(axis=1, keepdims=True)
    letters = (hmm.consensus or "".join(AMINO_ACIDS[code] for code in emissions.argmax(axis=1))).upper()
    neff = np.full(hmm.M, min(1 + np.log(max(hmm.nseq or 1, 1)), _MOST_NEFF))
    name = "_".join(hmm.name.split())
    return Profile(
        name, hmm.description or "", letters, emissions, neff, has_pseudocounts=is_marked(hmm), has_prior=True
    )
