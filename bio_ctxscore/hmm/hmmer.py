"""Reading and marking pyhmmer's HMMs, and carrying their header lines across."""

from typing import Any, NamedTuple, Self

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS, BACKGROUND
from bio_ctxscore.errors import InputError
from bio_ctxscore.profiles import Profile

# On the COM line, which is the one free field that HMMER's programs keep.
MARK = "bio_ctxscore: context-specific pseudocounts"
_MOST_NEFF = 3.0
# pyhmmer can set most of these only through an HMM's pickled state.
_PROVENANCE = ("map", "checksum", "nseq", "eff_nseq", "reference", "model_mask", "consensus_structure")
_PROVENANCE_FLAGS = 1 << 8 | 1 << 15 | 1 << 2 | 1 << 17 | 1 << 3  # HMMER's p7H_MAP, CHKSUM, RF, MMASK and CS.


class Provenance(NamedTuple):
    """What a HMMER model records of its alignment: the MAP, CKSUM, NSEQ, EFFN, RF, MM and CS lines."""

    fields: dict[str, Any]
    flags: int

    @classmethod
    def of(cls, hmm: Any) -> Self:
        (hmm := hmm.copy()).creation_time = None  # A date in another form would raise.
        state = hmm.__getstate__()
        return cls({name: state.get(name) for name in _PROVENANCE}, state["flags"] & _PROVENANCE_FLAGS)

    def restore(self, hmm: Any, background: Any) -> None:
        """Write it into a model of the same length. Masked columns emit the background, as HMMER builds them."""
        state = hmm.copy().__getstate__()
        hmm.__setstate__(state | self.fields | {"flags": state["flags"] & ~_PROVENANCE_FLAGS | self.flags})
        masked = [column for column, mark in enumerate(hmm.model_mask or "", 1) if mark == "m"]
        np.asarray(hmm.match_emissions)[masked] = np.asarray(background.residue_frequencies)


def is_marked(hmm: Any) -> bool:
    return MARK in (hmm.command_line or "")


def mark(hmm: Any) -> None:
    if not is_marked(hmm):
        hmm.command_line = "\n".join(filter(None, [hmm.command_line, MARK]))


def emissions_of(hmm: Any) -> Profile:
    """Return a model's match emissions. They hold a prior, so Neff is a guess from the sequences counted."""
    if not hmm.alphabet.is_amino():
        raise InputError(f"'{hmm.name}' is a nucleotide HMM; give a protein model")
    emissions, moves = np.array(hmm.match_emissions)[1:], np.asarray(hmm.transition_probabilities)
    # The stock builder gives a stop a column that emits nothing.
    stops = [k for k, letter in enumerate(hmm.consensus or "") if letter == "*" and (emissions[k] == 0).all()]
    emissions[stops] = BACKGROUND
    if not (all(((each >= 0) & (each <= 1.001)).all() for each in (emissions, moves)) and emissions.any(axis=1).all()):
        raise InputError(f"'{hmm.name}' holds numbers that are not probabilities; fetch it again")
    emissions = emissions.astype(float)
    emissions /= emissions.sum(axis=1, keepdims=True)
    letters = (hmm.consensus or "".join(AMINO_ACIDS[code] for code in emissions.argmax(axis=1))).upper()
    letters = letters.replace("*", "X")  # A final stop would be cleaned away, and its column left without a letter.
    neff = np.full(hmm.M, min(1 + np.log(max(hmm.nseq or 1, 1)), _MOST_NEFF))
    name = "_".join(hmm.name.split())
    fields = name, hmm.description or "", letters, emissions, neff
    return Profile(*fields, has_pseudocounts=is_marked(hmm), has_prior=True, accession=hmm.accession or "")
