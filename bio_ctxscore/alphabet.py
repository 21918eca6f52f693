"""Residue codes and background frequencies."""

from collections.abc import Iterable, Sized
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.uint8]
Floats = NDArray[np.floating]
Integers = NDArray[np.integer]

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
LETTERS = AMINO_ACIDS + "XBZJUO*"
UNKNOWN = LETTERS.index("X")
GAP = len(LETTERS)
INVALID = 255
MAX_LENGTH = 100_000

# HH-suite's context models and NCBI's matrices list residues in this order.
NCBI_ORDER = "ARNDCQEGHILKMFPSTWYV"
FROM_NCBI = np.array([NCBI_ORDER.index(letter) for letter in AMINO_ACIDS])
TO_NCBI = np.argsort(FROM_NCBI)

# The amino acids that each ambiguous or rare letter may stand for.
MEANINGS = {"B": "DN", "Z": "EQ", "J": "IL", "U": "C", "O": "K"}

# The frequencies of Gonnet et al. (1992), which .hhm files carry as their NULL line.
BACKGROUND = np.array([
    0.07663, 0.01887, 0.054, 0.05979, 0.03494, 0.07542, 0.03683, 0.05049, 0.05958, 0.09993,
    0.02196, 0.04011, 0.04531, 0.03264, 0.0513, 0.04662, 0.07105, 0.07264, 0.01247, 0.03942,
])  # fmt: skip
BACKGROUND /= BACKGROUND.sum()

CODE_OF_BYTE = np.full(256, INVALID, np.uint8)
for _code, _letter in enumerate(LETTERS + "-"):
    CODE_OF_BYTE[[ord(_letter), ord(_letter.lower())]] = _code
CODE_OF_BYTE[ord(".")] = GAP
BYTE_OF_CODE = np.frombuffer((LETTERS + "-").encode(), np.uint8)
_TRANSLATION = CODE_OF_BYTE.tobytes()

# Counting and prediction know 20 residues, X and the gap, and read the rest as HH-suite does.
PLAIN_CODE = np.array([*range(UNKNOWN), *map(LETTERS.index, "XDEXCXX"), GAP], np.uint8)


def encode(letters: str | bytes) -> Codes:
    """Return one code a character, INVALID for any that is neither a residue nor a gap."""
    data = letters.encode("ascii", "replace") if isinstance(letters, str) else letters
    return np.frombuffer(bytearray(data).translate(_TRANSLATION), np.uint8)


def decode(codes: Integers) -> str:
    """Return the upper-case letters of `codes`."""
    return BYTE_OF_CODE[codes].tobytes().decode()


def offsets_of(items: Iterable[Sized]) -> NDArray[np.int64]:
    """Return where each item starts if they lie end to end, and then where the last one stops."""
    return np.fromiter(accumulate(map(len, items), initial=0), np.int64)
