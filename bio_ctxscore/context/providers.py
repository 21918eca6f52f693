"""What a provider is, and finding one by name or path."""

import json
import os
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.encoders import Encoder, load_encoder
from bio_ctxscore.context.environment import StructureProvider
from bio_ctxscore.context.matrices import SubstitutionMatrix, is_matrix_name, named_matrix
from bio_ctxscore.context.mixture import CRF, ContextLibrary
from bio_ctxscore.context.network import Network
from bio_ctxscore.context.neural import NeuralProvider
from bio_ctxscore.context.registry import registered
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats import context_models
from bio_ctxscore.formats.arrays import read_model
from bio_ctxscore.formats.files import PathLike, suffix_of
from bio_ctxscore.inputs import is_instance
from bio_ctxscore.profiles import as_profile
from bio_ctxscore.structure.template import as_template

WEIGHTS = Path(__file__).parent / "weights"
BUNDLED = ("context", "crf", "library", "structure", "esm2", "esm2-8m", "esm2-150m")
_HEADS_OF_MODEL = {
    "facebook/esm2_t6_8m_ur50d": "esm2-8m",
    "facebook/esm2_t12_35m_ur50d": "esm2",
    "facebook/esm2_t30_150m_ur50d": "esm2-150m",
}
_HEADS_OF_SHAPE = {(6, 320): "esm2-8m", (12, 480): "esm2", (30, 640): "esm2-150m"}  # Layers and width.
_NAMES: dict[int, tuple[str, Any]] = {}  # Of the bundled providers in use, which this keeps alive.
HALF_NEFF = 12.0
PRIOR_ADMIXTURE = 0.3  # What suits emissions that hold HMMER's prior already.


class Provider(Protocol):
    """Says which amino acids each position would accept. May have an `admixture` that suits it."""

    def predict(self, query: Any, /) -> Floats:
        """Return (length, 20) probabilities in ACDE... order. We pass a `str`, or a `Profile` for an alignment.

        A provider with `takes_templates` set gets a `Template` as it is.
        """
        ...


def read_provider(path: PathLike, encoder: Encoder | None = None) -> Provider:
    if suffix_of(path) == ".crf":
        return CRF(*context_models.read_crf(path))
    if suffix_of(path) == ".lib":
        return ContextLibrary(*context_models.read_library(path))
    kind, arrays = read_model(path)
    if kind == "crf":
        return CRF(arrays["bias"], arrays["context_weights"], arrays["emission_weights"])
    if kind == "library":
        return ContextLibrary(arrays["priors"], np.square(arrays["root_probabilities"], dtype=np.float32))
    if kind == "network":
        return NeuralProvider.from_arrays(arrays, _bundled("crf"), encoder)
    if kind == "structure":
        return StructureProvider(Network.from_arrays(arrays), _bundled("crf"))
    raise InputError(f"{path}: the file holds a {kind}, not a context model")


@cache
def _bundled(name: str) -> Provider:
    provider = read_provider(WEIGHTS / f"{name}.npz")
    _NAMES[id(provider)] = name, provider
    return provider


def bundled_name(value: Any) -> str | None:
    return _NAMES.get(id(value), (None,))[0]


@lru_cache(maxsize=2)
def _heads_on_folder(folder: str) -> Provider:
    try:
        with open(os.path.join(folder, "config.json"), "rb") as file:
            config = json.load(file)
        heads: Any = _bundled(_HEADS_OF_SHAPE[config["num_hidden_layers"], config["hidden_size"]])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SettingError(
            f"{folder}: a folder must hold ESM-2's 8M, 35M or 150M model with its config.json"
        ) from error
    return heads.on(folder)


@lru_cache(maxsize=4)
def _from_file(path: str, _version: tuple[int, int, int]) -> Provider:
    return read_provider(path)


def load_provider(provider: Any = "context", *, encoder: str | Encoder | None = None) -> Provider:
    """Return the provider for a name, a model file, ESM-2's folder, a Biopython matrix or a provider.

    Heads run on `encoder`, if it is given, in place of the one that their file names.
    """
    if encoder is None:
        return _find_provider(provider, None)
    heads = _find_provider(provider, encoder := load_encoder(encoder))
    if not isinstance(heads, NeuralProvider) or heads.encoder is None:
        raise SettingError(f"encoder= is for heads that were trained on an encoder, not for {heads!r}")
    return heads.with_encoder(encoder)


def _find_provider(provider: Any, encoder: Encoder | None) -> Provider:
    if is_instance(provider, "Bio.Align.substitution_matrices", "Array"):
        return SubstitutionMatrix(provider)
    if not isinstance(provider, str | os.PathLike):
        if not callable(getattr(provider, "predict", None)):
            raise TypeError(f"expected a name, a path or an object with predict(), not {type(provider).__name__}")
        return provider
    if isinstance(provider, str):
        if (name := _HEADS_OF_MODEL.get(provider.lower(), provider.lower())) in BUNDLED:
            return _bundled(name)
        if is_matrix_name(provider):
            return named_matrix(provider)
        if (found := registered("providers", provider)) is not None:
            return found
    if not os.path.exists(provider):
        raise SettingError(
            f"'{provider}' is neither a model file nor a known name; use {', '.join(BUNDLED)} or a matrix "
            "such as blosum62"
        )
    if os.path.isdir(provider):
        return _heads_on_folder(os.path.abspath(provider))
    if encoder is not None:
        return read_provider(provider, encoder)
    status = os.stat(provider)
    return _from_file(os.path.abspath(provider), (status.st_ino, status.st_mtime_ns, status.st_size))


def predict(provider: Provider, query: Any) -> Floats:
    """Ask any provider about a profile or a template, and check its answer."""
    profile = as_profile(query)
    if query is profile or not getattr(provider, "takes_templates", False):
        query = profile.letters if profile.is_single_sequence else profile
    predicted = np.asarray(provider.predict(query), float)
    if predicted.shape != (len(profile), 20) or not (predicted.min() >= 0 and abs(predicted.sum(1) - 1).max() < 1e-2):
        raise SettingError(f"{provider!r} must predict ({len(profile)}, 20) probabilities whose rows sum to 1")
    return predicted


def add_pseudocounts(
    query: Any, provider: Provider, admixture: float | None = None, half_neff: float = HALF_NEFF
) -> Floats:
    """Return a profile's or template's frequencies mixed with the provider's prediction, unless they already are."""
    profile = as_profile(query)
    if profile.has_pseudocounts:
        return profile.frequencies
    share = getattr(provider, "admixture", 0.9) if admixture is None else admixture
    if profile.has_prior:
        share *= PRIOR_ADMIXTURE
        return (1 - share) * profile.frequencies + share * predict(provider, query)
    return profile.admix(predict(provider, query), share, half_neff)


def counted(query: Any) -> Any:
    """Return a template as one, and anything else as its profile."""
    return as_template(query) or as_profile(query)


def default_provider(query: Any) -> Provider:
    return _bundled("context" if as_template(query) is None else "structure")
