"""A sequence, alignment, HMM or template as another program's profile file."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.providers import add_pseudocounts, default_provider
from bio_ctxscore.formats import psiblast
from bio_ctxscore.formats.hmmer import write_hmmer
from bio_ctxscore.hmm.comparison import FiveStateModel
from bio_ctxscore.hmm.model import ProfileHMM, as_hmm
from bio_ctxscore.profiles import as_profile, karlin_altschul

_PSIBLAST_SHARES = {"admixture": 0.9}  # BLAST finds too few seed words in a softer profile.
_HHM_SHARES = {"admixture": FiveStateModel.admixture, "half_neff": FiveStateModel.half_neff}


def _mixed(source: Any, provider: Any, shares: dict[str, float]) -> Floats:
    return add_pseudocounts(source, provider or default_provider(source), **shares)


def _npy(source: Any, provider: Any, shares: dict[str, float]) -> bytes:
    np.save(data := io.BytesIO(), _mixed(source, provider, shares).astype(np.float32))
    return data.getvalue()


def _asn(source: Any, provider: Any, shares: dict[str, float]) -> bytes:
    psiblast.write_asn(
        text := io.StringIO(), source.id, source.letters, _mixed(source, provider, _PSIBLAST_SHARES | shares)
    )
    return text.getvalue().encode()


def _pssm(source: Any, provider: Any, shares: dict[str, float]) -> bytes:
    profile, probabilities = as_profile(source), _mixed(source, provider, _PSIBLAST_SHARES | shares)
    standard = karlin_altschul.ungapped(karlin_altschul.blosum62_rows(source.letters))
    own = karlin_altschul.ungapped(psiblast.half_bit_scores(probabilities))
    statistics = standard, karlin_altschul.BLOSUM62_GAPPED, own, karlin_altschul.gapped(own)
    psiblast.write_ascii_matrix(
        text := io.StringIO(), source.letters, probabilities, profile.frequencies, profile.neff, statistics
    )
    return text.getvalue().encode()


def _hhm(source: Any, provider: Any, shares: dict[str, float]) -> bytes:
    as_hmm(source).with_emissions(_mixed(source, provider, _HHM_SHARES | shares)).write(text := io.StringIO())
    return text.getvalue().encode()


def _hmm(source: Any, provider: Any, shares: dict[str, Any]) -> bytes:
    from pyhmmer.easel import Alphabet
    from pyhmmer.plan7 import Background

    from bio_ctxscore.plugins.pyhmmer import ContextBuilder

    if isinstance(source, ProfileHMM):
        hmm = source.with_emissions(_mixed(source, provider, shares)).to_pyhmmer()
    else:
        builder = ContextBuilder(Alphabet.amino(), provider=provider, **shares)
        build = builder.build if as_profile(source).alignment is None else builder.build_msa
        hmm = build(source, Background(Alphabet.amino()))[0]
    write_hmmer(data := io.BytesIO(), hmm)
    return data.getvalue()


# Each takes the source, a provider or None for the default, and any admixture and half_neff.
EXPORTS: dict[str, Callable[[Any, Any, dict[str, Any]], bytes]] = {
    "hmm": _hmm,
    "hhm": _hhm,
    "pssm": _pssm,
    "asn": _asn,
    "npy": _npy,
}
