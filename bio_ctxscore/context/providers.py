"""What a provider is, and finding one by name or path."""

import os
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.matrices import SubstitutionMatrix, matrix_names
from bio_ctxscore.context.mixture import CRF, ContextLibrary
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats import context_models
from bio_ctxscore.formats.arrays import read_model
from bio_ctxscore.formats.files import PathLike, suffix_of
from bio_ctxscore.inputs import is_instance
from bio_ctxscore.profiles import Profile

WEIGHTS = Path(__file__).parent / "weights"
BUNDLED = {"context": "crf", "crf": "crf", "library": "library"}
HALF_NEFF = 12.0


class Provider(Protocol):
    """Says which amino acids each position would accept. May have an `admixture` that suits it."""

    def predict(self, query: Any, /) -> Floats:
        """Return (length, 20) probabilities in ACDE... order. We pass a `str`, or a `Profile` for an alignment."""
        ...


def read_provider(path: PathLike) -> CRF | ContextLibrary:
    if suffix_of(path) == ".crf":
        return CRF(*context_models.read_crf(path))
    if suffix_of(path) == ".lib":
        return ContextLibrary(*context_models.read_library(path))
    kind, arrays = read_model(path)
    if kind == "crf":
        return CRF(arrays["bias"], arrays["context_weights"], arrays["emission_weights"])
    if kind == "library":
        return ContextLibrary(arrays["priors"], np.square(arrays["root_probabilities"], dtype=np.float32))
    raise InputError(f"{path}: the file holds a {kind}, not a context model")


@cache
def _bundled(name: str) -> Provider:
    return read_provider(WEIGHTS / f"{name}.npz")


@lru_cache(maxsize=4)
def _from_file(path: str, _version: tuple[int, int, int]) -> Provider:
    return read_provider(path)


def registered(group: str, name: str) -> Any:
    """Return what another package registered under this name, called if it is a class or function."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=f"bio_ctxscore.{group}", name=name):
        found = entry.load()
        return found() if callable(found) else found
    return None


def load_provider(provider: Any = "context") -> Provider:
    """Return the provider for a name, a model file's path, a Biopython matrix or a provider."""
    if is_instance(provider, "Bio.Align.substitution_matrices", "Array"):
        return SubstitutionMatrix(provider)
    if not isinstance(provider, str | os.PathLike):
        if not callable(getattr(provider, "predict", None)):
            raise TypeError(f"expected a name, a path or an object with predict(), not {type(provider).__name__}")
        return provider
    if isinstance(provider, str):
        if provider.lower() in BUNDLED:
            return _bundled(BUNDLED[provider.lower()])
        if provider.upper() in matrix_names():
            return SubstitutionMatrix(provider)
        if (found := registered("providers", provider)) is not None:
            return found
    if not os.path.exists(provider):
        raise SettingError(
            f"'{provider}' is neither a model file nor a known name; use {', '.join(BUNDLED)} or a matrix "
            "such as blosum62"
        )
    status = os.stat(provider)
    return _from_file(os.path.abspath(provider), (status.st_ino, status.st_mtime_ns, status.st_size))


def predict(provider: Provider, profile: Profile) -> Floats:
    """Ask any provider, and check its answer."""
    predicted = np.asarray(provider.predict(profile.letters if profile.is_single_sequence else profile), float)
    if predicted.shape != (len(profile), 20) or not (predicted.min() >= 0 and abs(predicted.sum(1) - 1).max() < 1e-2):
        raise SettingError(f"{provider!r} must predict ({len(profile)}, 20) probabilities whose rows sum to 1")
    return predicted


def add_pseudocounts(
    profile: Profile, provider: Provider, admixture: float | None = None, half_neff: float = HALF_NEFF
) -> Floats:
    """Return the profile's frequencies mixed with the provider's prediction, unless they already are."""
    if profile.has_pseudocounts:
        return profile.frequencies
    share = getattr(provider, "admixture", 0.9) if admixture is None else admixture
    return profile.admix(predict(provider, profile), share, half_neff)
