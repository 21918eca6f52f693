"""ESM-2's states of training proteins, kept on disk because they take far longer than the training."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.esm import Encoder
from bio_ctxscore.formats.files import PathLike, write_atomically
from bio_ctxscore.formats.progress import progress

_PROTEINS_A_STEP = 32


class StoringEncoder(Encoder):
    """Keeps each protein's states in `folder`, in half precision, and computes only those that it lacks."""

    def __init__(self, model: Any, folder: PathLike) -> None:
        super().__init__(model)
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)

    def _path(self, letters: str) -> Path:
        return self.folder / f"{hashlib.sha256(f'{self.model} {letters}'.encode()).hexdigest()[:24]}.npy"

    def embed(self, sequences: Sequence[str]) -> list[Floats]:
        missing = sorted(
            {letters for letters in sequences if not self._path(letters).exists()}, key=lambda s: (len(s), s)
        )
        for start in progress(range(0, len(missing), _PROTEINS_A_STEP), "embedding", "steps"):
            step = missing[start : start + _PROTEINS_A_STEP]
            for letters, states in zip(step, super().embed(step), strict=True):
                with write_atomically(self._path(letters), "wb") as file:
                    np.save(file, states.astype(np.float16))
        return [np.load(self._path(letters)) for letters in sequences]
