"""What surrounds a domain in a whole protein, and makes unrelated proteins look alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS, BACKGROUND, decode, encode

_WINDOWS = 40_000
_KEPT_SHARE = 0.04
_EXTREMES = 40  # Pieces of a kind.
# Kind: the residues that mark it, and the length of the stretch in which they are counted.
_MARKS = {
    "signal peptide": ("AFILMVW", 14),
    "membrane helix": ("AFILMVW", 21),
    "linker": ("PSGEQT", 35),
    "charged": ("DEKR", 30),
    "coiled coil": ("EKLQRA", 49),
    "cysteine-rich": ("C", 30),
}
_TAGS = "HHHHHH", "HHHHHHHH", "SSGLVPRGS", "ENLYFQG", "DYKDDDDK", "WSHPQFEK", "EQKLISEEDL", "GGGGSGGGGS"
_DRAWN_AGAIN = "any", "signal peptide", "signal peptide", "membrane helix", "coiled coil"
_AT_THE_START = "signal peptide", "tag"


class Flanked(NamedTuple):
    """A domain within `letters`, from `start` on. `kind` is that of the flanks, or '' without any."""

    letters: str
    start: int = 0
    kind: str = ""

    def flank_words(self, domain: str) -> set[str]:
        """Words of four different residues. Flanks that share two may be relatives, unless they are tags."""
        flanks = "" if self.kind == "tag" else self.letters.replace(domain, " ")
        return {word for k in range(len(flanks) - 3) if len(set(word := flanks[k : k + 4])) == 4}


def _richness(piece: str, marks: str, stretch: int) -> float:
    marked = np.isin(encode(piece), encode(marks))
    return float(np.convolve(marked, np.ones(stretch), "same").max())


def _divergence(piece: str) -> float:
    """Of its composition from the background, in nats for the whole piece."""
    counts = np.bincount(encode(piece), minlength=20)[:20] + 1e-9
    return float(counts @ np.log(counts / counts.sum() / BACKGROUND))


def _tag(rng: np.random.Generator) -> str:
    def spacer() -> str:
        return "".join(rng.choice(list("GSSAGS" + AMINO_ACIDS[::3]), rng.integers(4)))

    tags = [_TAGS[0]] * int(rng.random() < 0.6) + list(rng.choice(_TAGS, rng.integers(1, 3)))
    return "M" + "".join(spacer() + tag for tag in tags[: rng.integers(1, 3)]) + spacer()


class Flanks:
    """Pieces of whole proteins by kind. Without proteins there are only tags and random residues."""

    def __init__(self, proteins: Sequence[str], rng: np.random.Generator) -> None:
        self.pieces = {"tag": [_tag(rng) for _ in range(200)]}
        if not proteins:
            self.pieces["any"] = [decode(rng.choice(20, rng.integers(5, 100), p=BACKGROUND)) for _ in range(200)]
            return
        drawn = [proteins[k] for k in rng.integers(len(proteins), size=min(_WINDOWS, 4 * len(proteins)))]
        windows = [letters[rng.integers(max(len(letters) - 40, 1)) :][: rng.integers(25, 90)] for letters in drawn]
        starts = [letters[: rng.integers(18, 40)] for letters in sorted(set(drawn))]
        # Read forwards, they would offer common families' motifs, such as the P-loop, as false hits.
        self.pieces["any"] = [window[::-1] for window in windows]
        for kind, marks in _MARKS.items():
            pool = starts if kind in _AT_THE_START else windows
            self.pieces[kind] = self._highest(pool, [_richness(piece, *marks) for piece in pool])
        self.pieces["low complexity"] = self._highest(windows, [_divergence(piece) for piece in windows])
        for kind in "cysteine-rich", "membrane helix", "low complexity", "linker":
            self.pieces[f"random {kind}"] = self._resampled(self.pieces[kind][-_EXTREMES:], rng)
        del self.pieces["cysteine-rich"]  # Real ones are domains of a few folds, and so each other's relatives.

    @staticmethod
    def _resampled(pieces: Sequence[str], rng: np.random.Generator) -> list[str]:
        """Longer stretches with the composition of one of these pieces, and none of its order."""
        return [
            "".join(rng.choice(list(pieces[k]), rng.integers(40, 130))) for k in rng.integers(len(pieces), size=400)
        ]

    @staticmethod
    def _highest(pieces: Sequence[str], values: Sequence[float]) -> list[str]:
        return [pieces[k] for k in np.argsort(values, kind="stable")[-max(int(_KEPT_SHARE * len(pieces)), 1) :]]

    def around(self, letters: str, rng: np.random.Generator) -> Flanked:
        """Put a piece of a random kind on one side, and often any piece on the other."""
        kind = str(rng.choice([*self.pieces, *(name for name in _DRAWN_AGAIN if name in self.pieces)]))
        own, other = (self.pieces[name][rng.integers(len(self.pieces[name]))] for name in (kind, "any"))
        other = other * int(rng.random() < 0.4)
        before, after = (own, other) if kind in _AT_THE_START or rng.random() < 0.5 else (other, own)
        return Flanked(before + letters + after, len(before), kind)
