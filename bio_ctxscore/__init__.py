"""Context-specific and structure-aware scores for protein alignment and search."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bio_ctxscore.errors import ContextScoreError, InputError, InputWarning, SettingError

if TYPE_CHECKING:
    from bio_ctxscore.context.providers import load_provider
    from bio_ctxscore.context.structure_prediction import predict_structure
    from bio_ctxscore.hmm.model import ProfileHMM, read_hmms
    from bio_ctxscore.homology.hits import Domain, Hit, Hits
    from bio_ctxscore.homology.indexing import index
    from bio_ctxscore.homology.searching import search
    from bio_ctxscore.multiple.aligning import align_multiple
    from bio_ctxscore.plugins.biopython import ContextAligner
    from bio_ctxscore.plugins.pyhmmer import ContextBuilder, add_context_pseudocounts
    from bio_ctxscore.profiles import Profile
    from bio_ctxscore.scoring.five_state import HMMScorer
    from bio_ctxscore.scoring.one_sided import ProfileScorer
    from bio_ctxscore.scoring.scorers import load_scorer
    from bio_ctxscore.structure import Template

__version__ = "0.1.0"
__all__ = [
    "ContextAligner",
    "ContextBuilder",
    "ContextScoreError",
    "Domain",
    "HMMScorer",
    "Hit",
    "Hits",
    "InputError",
    "InputWarning",
    "Profile",
    "ProfileHMM",
    "ProfileScorer",
    "SettingError",
    "Template",
    "add_context_pseudocounts",
    "align_multiple",
    "index",
    "load_provider",
    "load_scorer",
    "predict_structure",
    "read_hmms",
    "search",
]

# Imported on first use, so that importing the package loads no host library and no kernel.
_HOMES = {
    "ContextAligner": "plugins.biopython",
    "ContextBuilder": "plugins.pyhmmer",
    "add_context_pseudocounts": "plugins.pyhmmer",
    "Domain": "homology.hits",
    "Hit": "homology.hits",
    "Hits": "homology.hits",
    "Profile": "profiles",
    "ProfileScorer": "scoring.one_sided",
    "load_provider": "context.providers",
    "load_scorer": "scoring.scorers",
    "predict_structure": "context.structure_prediction",
    "Template": "structure",
    "HMMScorer": "scoring.five_state",
    "ProfileHMM": "hmm.model",
    "read_hmms": "hmm.model",
    "align_multiple": "multiple.aligning",
    "index": "homology.indexing",
    "search": "homology.searching",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
