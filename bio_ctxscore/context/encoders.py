"""What an encoder is, finding one by name, and checking what it returns."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.esm import ESM2_PREFIX, ESM2Encoder
from bio_ctxscore.context.registry import registered
from bio_ctxscore.errors import SettingError

_LARGEST = float(np.finfo(np.float16).max)  # Training holds embeddings in half precision.


class Encoder(Protocol):
    """Turns sequences into per-residue features, for heads to be trained on.

    These three members are all that we use, and plain attributes do for the first two. `embed` may be called from
    several threads at once. Only work that is sent to other processes needs an encoder that can be pickled.
    """

    @property
    def name(self) -> str:
        """What a model file records, and what stored embeddings are filed under. Other weights need another name.

        A file opens by itself if this is the name of an entry point in the group `bio_ctxscore.encoders`, which
        is a class or function that makes the encoder without arguments. Names that begin `esm2:` are ESM-2's.
        """
        ...

    @property
    def batch_residues(self) -> int:
        """How many residues a search hands to `embed` at a time: enough to batch, and few enough to be interrupted."""
        ...

    def embed(self, sequences: Sequence[str], /) -> list[Floats]:
        """Return a (length, width) array for each sequence, in order, with no rows for start or end tokens.

        Sequences are in upper case, of any length, and may hold any of XBZJUO*. Training hands over tens of
        thousands of residues at once, so divide them as memory requires. The width never changes, values are finite
        and best near unit size, and a sequence's array does not depend on the others.
        """
        ...


def load_encoder(encoder: str | Encoder) -> Encoder:
    """Return the encoder for `esm2:` and a hub name or folder, for a registered name, or for an encoder."""
    if not isinstance(encoder, str):
        if not (isinstance(encoder.name, str) and encoder.name):
            raise SettingError(f"an encoder's name is text for model files to record, not {encoder.name!r}")
        return encoder
    if encoder.startswith(ESM2_PREFIX):
        return ESM2Encoder(encoder.removeprefix(ESM2_PREFIX))
    if (found := registered("encoders", encoder)) is None:
        raise SettingError(
            f"no encoder is registered as '{encoder}'; install the package that has it, or pass the object as "
            f"encoder= (ESM-2's names begin '{ESM2_PREFIX}')"
        )
    return load_encoder(found)


def embed(encoder: Encoder, sequences: Sequence[str], width: int | None = None) -> list[Floats]:
    """Ask any encoder about sequences, and check its answer. `width` is what trained heads expect."""
    embeddings = [np.asarray(each) for each in encoder.embed(sequences)] if sequences else []
    culprit = f"the encoder '{encoder.name}'"
    if len(embeddings) != len(sequences):
        raise SettingError(f"{culprit} returned {len(embeddings)} arrays for {len(sequences)} sequences")
    for letters, embedding in zip(sequences, embeddings, strict=True):
        if width is None and embedding.ndim == 2:
            width = embedding.shape[1]
        if embedding.shape != (len(letters), width):
            raise SettingError(
                f"{culprit} returned the shape {embedding.shape} for {len(letters)} residues, "
                f"where ({len(letters)}, {width or 'width'}) is needed"
            )
        if embedding.dtype.kind not in "biuf":
            raise SettingError(f"{culprit} returned an array of {embedding.dtype}, not of real numbers")
        if not -_LARGEST <= float(embedding.min(initial=0)) <= float(embedding.max(initial=0)) <= _LARGEST:
            raise SettingError(f"{culprit} returned NaN, or values beyond the {_LARGEST:.0f} of half precision")
    return embeddings
