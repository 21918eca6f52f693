"""Embeddings of training proteins, which on a CPU take far longer than the training."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.encoders import Encoder, embed, load_encoder
from bio_ctxscore.context.esm import ESM2_PREFIX
from bio_ctxscore.formats.files import PathLike, write_atomically
from bio_ctxscore.formats.progress import progress
from bio_ctxscore.portions import portions

_BATCH_PROTEINS = 32
_PORTION_RESIDUES = 30_000


def half_embeddings(encoder: Encoder, sequences: Iterable[str]) -> dict[str, Floats]:
    """Return each sequence's embedding in half precision."""
    from bio_ctxscore.training.modules import torch  # Converts ten times as fast as numpy.

    found = {}
    for portion in portions(sorted(set(sequences), key=lambda s: (len(s), s)), len, _PORTION_RESIDUES):
        for letters, embedding in zip(portion, embed(encoder, portion), strict=True):
            found[letters] = torch.tensor(embedding, dtype=torch.half).numpy()
    return found


class StoringEncoder:
    """Keeps what `encoder` makes of each protein in `folder`, in half precision, and asks only for what it lacks."""

    def __init__(self, encoder: str | Encoder, folder: PathLike) -> None:
        self.encoder, self.folder = load_encoder(encoder), Path(folder)
        self.name = self.encoder.name
        self.folder.mkdir(parents=True, exist_ok=True)

    @property
    def batch_residues(self) -> int:
        return self.encoder.batch_residues

    def _path(self, letters: str) -> Path:
        key = f"{self.name.removeprefix(ESM2_PREFIX)} {letters}"  # Existing stores have ESM-2 under its bare name.
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.npy"

    def embed(self, sequences: Sequence[str]) -> list[Floats]:
        missing = sorted(
            {letters for letters in sequences if not self._path(letters).exists()}, key=lambda s: (len(s), s)
        )
        for start in progress(range(0, len(missing), _BATCH_PROTEINS), "embedding", "batches"):
            batch = missing[start : start + _BATCH_PROTEINS]
            for letters, embedding in zip(batch, embed(self.encoder, batch), strict=True):
                with write_atomically(self._path(letters), "wb") as file:
                    np.save(file, embedding.astype(np.float16))
        return [np.load(self._path(letters)) for letters in sequences]
