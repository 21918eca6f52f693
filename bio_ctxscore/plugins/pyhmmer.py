"""`ContextBuilder`, a drop-in `pyhmmer.plan7.Builder`, and pseudocounts for existing HMMs."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from pyhmmer.easel import Alphabet, DigitalMSA, DigitalSequence, TextMSA, TextSequence
from pyhmmer.plan7 import Background, Builder

from bio_ctxscore.alphabet import GAP, Floats, Integers, decode, encode
from bio_ctxscore.context.neural import NeuralProvider
from bio_ctxscore.context.providers import (
    HALF_NEFF,
    PRIOR_ADMIXTURE,
    add_pseudocounts,
    counted,
    default_provider,
    load_provider,
    predict,
)
from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.records import MSA
from bio_ctxscore.hmm.calibration import MD, MI, MM, Simulation, calibrate
from bio_ctxscore.hmm.hmmer import emissions_of, is_marked, mark
from bio_ctxscore.inputs import as_alignment
from bio_ctxscore.profiles import Profile, as_profile
from bio_ctxscore.profiles.profile import check_admixture
from bio_ctxscore.structure.template import Template, three_state_codes

Built = tuple[Any, Any, Any]
# We calibrate after editing, so the stock builder's own calibration is cut to nothing.
_TOKEN_SIMULATION = {"EmN": 4, "EvN": 4, "EfN": 10, "EmL": 25, "EvL": 25, "EfL": 25}
_GAP_FACTORS = np.array([0.5, 0.5, 2.0, 1.0])  # On gap opening in helix, strand, coil and unknown.
_EDITABLE = (
    "architecture",
    "weighting",
    "effective_number",
    "prior_scheme",
    "seed",
    "popen",
    "pextend",
    "window_length",
    "window_beta",
)
# The stock defaults of the settings that decide how much information an alignment's model keeps.
_INFORMATION_DEFAULTS = {"effective_number": "entropy", "prior_scheme": "alphabet", "ere": None, "esigma": 45.0}


def _digital_alignment(msa: MSA, alphabet: Any) -> Any:
    """Our alignment with its match columns as the reference line."""
    # hmmalign --mapali checks the rows and columns of the file.
    full, places = (msa.original.codes, msa.original.places) if msa.original else msa.expanded()
    rows = [decode(row).replace("*", "X") for row in full[msa.master_is_consensus :]]
    text = TextMSA(name=msa.id, sequences=[TextSequence(name=str(k), sequence=row) for k, row in enumerate(rows)])
    text.reference = "".join(np.where(np.isin(np.arange(full.shape[1]), places), "x", "."))
    if msa.description:
        text.description = msa.description
    if msa.mask:
        marks = np.full(full.shape[1], ".")
        marks[places] = list(msa.mask)
        text.model_mask = "".join(marks)
    return text.digitize(alphabet)


def _favour_loops(transitions: Floats, template: Template) -> None:
    """Open gaps more readily next to coil, and less within helices and strands."""
    factors = _GAP_FACTORS[three_state_codes(template.secondary_structure)]
    inner = transitions[1:-1]
    inner[:, [MI, MD]] = np.minimum(inner[:, [MI, MD]] * np.maximum(factors[:-1], factors[1:])[:, None], 0.45)
    inner[:, MM] = 1 - inner[:, MI] - inner[:, MD]


def _unmasked(hmm: Any, background: Any) -> Integers:
    """The nodes that no MM line masks. pyhmmer 0.12 shows a mask only on the optimized profile."""
    mask = hmm.to_profile(background).to_optimized().model_mask or "." * hmm.M
    return 1 + np.flatnonzero([flag != "m" for flag in mask])


def _set_emissions(hmm: Any, nodes: Integers, emissions: Floats) -> None:
    np.asarray(hmm.match_emissions)[nodes] = emissions[nodes - 1]


def _match_relative_entropy(hmm: Any, nodes: Integers, stages: list[Floats], background: Any) -> None:
    """Set emissions between two of `stages`, which run from sharp to flat, that keep the mean relative entropy."""
    bits = hmm.mean_match_relative_entropy(background)

    def is_above(emissions: Floats) -> bool:
        _set_emissions(hmm, nodes, emissions)
        return hmm.mean_match_relative_entropy(background) > bits

    sharp, flat = next((pair for pair in pairwise(stages) if not is_above(pair[1])), stages[-2:])
    for _ in range(20):
        middle = (sharp + flat) / 2
        sharp, flat = (middle, flat) if is_above(middle) else (sharp, middle)


def _caution(provider: Any, query: Any) -> float:
    """The bits that unrelated proteins gain on validation, because a network's profile also knows the structure."""
    if not isinstance(provider, NeuralProvider):
        return 0
    return 3.5 if provider.encoder else 1.5 * as_profile(query).is_single_sequence


class ContextBuilder(Builder):
    """A `Builder` whose match emissions get a provider's context-specific pseudocounts.

    The default provider is 'context', or 'structure' for a `Template`.
    `admixture` and `half_neff` set the provider's share. Other keywords are the stock builder's.
    The default architecture, 'hand', follows an alignment's reference line if it has one and is
    otherwise 'fast', so that one builder serves phmmer and jackhmmer. `symfrac` makes 'fast' the default.
    """

    def __init__(
        self,
        alphabet: Any,
        *,
        provider: Any = None,
        admixture: float | None = None,
        half_neff: float = HALF_NEFF,
        **settings: Any,
    ) -> None:
        if not alphabet.is_amino():
            raise SettingError("context-specific scores are for proteins; use Alphabet.amino()")
        check_admixture(1 if admixture is None else admixture, half_neff)
        settings = {"architecture": "fast" if "symfrac" in settings else "hand"} | settings
        super().__init__(alphabet, **settings)
        self.provider = None if provider is None else load_provider(provider)
        self.admixture, self.half_neff = admixture, half_neff
        self._given = settings
        self._simulation = Simulation(**{name: settings[name] for name in Simulation._fields if name in settings})
        self._simulation.check()
        self._settings()

    def _settings(self) -> dict[str, Any]:
        if self.score_matrix != "BLOSUM62":
            raise SettingError(f"the provider replaces score_matrix; use provider={self.score_matrix!r}")
        return self._given | {name: getattr(self, name) for name in _EDITABLE}

    def __reduce__(self) -> tuple[Any, ...]:
        own: dict[str, Any] = {"provider": self.provider, "admixture": self.admixture, "half_neff": self.half_neff}
        return partial(type(self), **own, **self._settings()), (self.alphabet,)

    def copy(self) -> ContextBuilder:
        make, arguments = self.__reduce__()
        return make(*arguments)

    def _stock(self, **changes: Any) -> Any:
        settings: dict[str, Any] = self._settings() | _TOKEN_SIMULATION | changes
        return Builder(self.alphabet, **settings)

    def _finish(self, hmm: Any, query: Any, background: Any, sequence: Any = None) -> Built:
        provider, settings = self.provider or default_provider(query), self._settings()
        emissions = add_pseudocounts(query, provider, self.admixture, self.half_neff)
        nodes = _unmasked(hmm, background)
        null = np.broadcast_to(background.residue_frequencies, (hmm.M, 20))
        if sequence is None and any(
            settings.get(name, usual) != usual for name, usual in _INFORMATION_DEFAULTS.items()
        ):
            _match_relative_entropy(
                hmm, nodes, [query.frequencies, emissions, predict(provider, query), null], background
            )
        else:
            _set_emissions(hmm, nodes, np.vstack([emissions, null[len(emissions) :]]))  # Final stops score 0.
        if isinstance(query, Template):
            _favour_loops(np.asarray(hmm.transition_probabilities), query)
        hmm.set_consensus(sequence)
        mark(hmm)
        return calibrate(hmm, background, self.seed, self._simulation, _caution(provider, query))

    def build(self, sequence: Any, background: Any) -> Built:
        """Return an HMM and its two profiles for a sequence of any host library, or for a `Template`."""
        query = counted(sequence)
        profile = as_profile(query)
        if profile.alignment is not None:
            raise TypeError("build takes a sequence; use build_msa for an alignment")
        letters, accession = profile.letters, profile.accession
        if isinstance(sequence, DigitalSequence | TextSequence):
            given = (sequence.textize() if isinstance(sequence, DigitalSequence) else sequence).sequence
            # jackhmmer aligns the query to its model letter by letter, so a final stop needs a column too.
            letters, accession = letters + given[len(given.rstrip("*")) :], sequence.accession
        text = TextSequence(name=profile.id, description=profile.description, sequence=letters)
        digital = text.digitize(self.alphabet)
        hmm = self._stock().build(digital, background)[0]
        hmm.accession = accession or None
        return self._finish(hmm, query, background, digital)

    def build_msa(self, msa: Any, background: Any) -> Built:
        """Return an HMM and its two profiles for an alignment of any host library, which is left as it is."""
        profile = None
        if isinstance(msa, DigitalMSA | TextMSA):
            digital = msa if isinstance(msa, DigitalMSA) else msa.digitize(self.alphabet)
        else:
            given = as_alignment(msa, "sequence")
            profile = as_profile(given or msa)
            if profile.alignment is None:
                raise TypeError("build_msa takes an alignment; use build for a sequence")
            # Only the counted rows of an A3M are laid out, because all its insertions could take gigabytes.
            digital = _digital_alignment(given if given and given.original else profile.alignment, self.alphabet)
            digital.accession = profile.accession or None
        hmm, marked = self._stock_model(digital, background)
        if profile is None or self.architecture == "fast":
            profile = self._columns_of(marked, hmm)
        if self.weighting != "pb":
            counts, _ = self._stock_model(digital, background, prior_scheme=None, effective_number="none")
            profile = replace(profile, frequencies=emissions_of(counts).frequencies)
        return self._finish(hmm, profile, background)

    def _stock_model(self, digital: Any, background: Any, **changes: Any) -> tuple[Any, Any]:
        """Return the stock builder's HMM, and the copy of the alignment in which it marked fragments and masks."""
        marked = digital.copy()
        marked.name = marked.name or "alignment"
        changes["architecture"] = self.architecture if marked.reference else "fast"
        return self._stock(**changes).build_msa(marked, background)[0], marked

    def _columns_of(self, digital: Any, hmm: Any) -> Profile:
        """Count the columns that HMMER chose."""
        columns = np.asarray(hmm.__getstate__()["map"])[1:] - 1
        codes = np.minimum(encode(self.alphabet.symbols), GAP)[np.array([np.asarray(row) for row in digital.alignment])]
        matches = np.vstack([encode(hmm.consensus), codes[:, columns]])
        return as_profile(MSA(hmm.name, "", [""] * len(matches), matches, master_is_consensus=True))


def add_context_pseudocounts(
    hmm: Any, provider: Any = "context", *, admixture: float = PRIOR_ADMIXTURE, background: Any = None, seed: int = 42
) -> Any:
    """Return a recalibrated copy of `hmm` in which the provider has the share `admixture` of each emission.

    Curated cutoffs are dropped, because scores change. The copy is marked, and a marked model is only copied.
    """
    check_admixture(admixture, 0)
    result, background = hmm.copy(), background or Background(Alphabet.amino())
    if is_marked(hmm):
        return result
    result.renormalize()  # The stock builder gives a stop a column that emits nothing.
    profile = emissions_of(result)
    mixed = (1 - admixture) * profile.frequencies + admixture * predict(provider := load_provider(provider), profile)
    _set_emissions(result, _unmasked(result, background), mixed)
    mark(result)
    return calibrate(result, background, seed, caution=admixture * _caution(provider, profile))[0]
