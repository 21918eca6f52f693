"""PSI-BLAST's ASCII matrix, and the ASN.1 that `psiblast -in_pssm` starts from."""

from collections.abc import Sequence
from typing import IO

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS, BACKGROUND, NCBI_ORDER, TO_NCBI, Floats, Integers

_NCBISTDAA = "-ABCDEFGHIKLMNPQRSTVWXYZU*OJ"
_TITLE = (
    "Last position-specific scoring matrix computed, weighted observed percentages rounded down, "
    "information per position, and relative weight of gapless real matches to pseudocounts"
)
_STATISTICS = "Standard Ungapped", "Standard Gapped", "PSI Ungapped", "PSI Gapped"


def _bits(probabilities: Floats) -> Floats:
    return np.log2(np.maximum(probabilities, 1e-9) / BACKGROUND)


def half_bit_scores(probabilities: Floats) -> Integers:
    """Return the scores of the ASCII matrix, in ACDE... order."""
    return np.rint(2 * _bits(probabilities)).astype(int)


def write_ascii_matrix(
    file: IO[str],
    letters: str,
    probabilities: Floats,
    observed: Floats,
    weights: Floats,
    statistics: Sequence[tuple[float, float]],
) -> None:
    """`weights` fills the last column. `statistics` has K and lambda for each of the four closing lines."""
    scores = half_bit_scores(probabilities)[:, TO_NCBI].tolist()
    percentages = np.rint(100 * observed[:, TO_NCBI]).astype(int).tolist()
    information = (probabilities * _bits(probabilities)).sum(axis=1)
    file.write(f"\n{_TITLE}\n{'':9}{''.join(f'{letter:>4}' for letter in NCBI_ORDER * 2)}\n")
    for k, letter in enumerate(letters):
        cells = "".join(f"{score:4d}" for score in scores[k]) + " " + "".join(f"{share:4d}" for share in percentages[k])
        file.write(f"{k + 1:5d} {letter}  {cells}  {information[k]:4.2f} {weights[k]:8.2f}\n")
    file.write(f"\n{'K':>23}{'Lambda':>15}\n")
    for name, (constant, slope) in zip(_STATISTICS, statistics, strict=True):
        file.write(f"{name:<21}{constant:.4f}     {slope:.4f}\n")


def write_asn(file: IO[str], name: str, letters: str, probabilities: Floats) -> None:
    values = np.zeros((len(letters), len(_NCBISTDAA)), np.int64)
    values[:, [_NCBISTDAA.index(acid) for acid in AMINO_ACIDS]] = np.maximum(np.rint(probabilities * 1e9), 1)
    # Despite their name, freqRatios are probabilities.
    ratios = ",\n".join("      " + ", ".join(f"{{ {value}, 10, -9 }}" for value in row) for row in values.tolist())
    visible = name.encode("ascii", "replace").decode().replace('"', '""')
    file.write(
        "PssmWithParameters ::= {\n  pssm {\n"
        f"    isProtein TRUE, numRows {len(_NCBISTDAA)}, numColumns {len(letters)}, byRow FALSE,\n"
        f'    query seq {{\n      id {{ local str "{visible}" }},\n      descr {{ title "{visible}" }},\n'
        f'      inst {{ repr raw, mol aa, length {len(letters)}, seq-data ncbieaa "{letters}" }}\n    }},\n'
        f"    intermediateData {{ freqRatios {{\n{ratios}\n    }} }}\n  }},\n"
        '  params { rpsdbparams { matrixName "BLOSUM62" } }\n}\n'
    )
