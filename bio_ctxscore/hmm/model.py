"""The profile HMM."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any, Self

import numpy as np

from bio_ctxscore.alphabet import GAP, Floats, encode
from bio_ctxscore.context.providers import HALF_NEFF, add_pseudocounts, counted, default_provider, load_provider
from bio_ctxscore.errors import InputError, SettingError
from bio_ctxscore.formats.a3m import parse_a3m
from bio_ctxscore.formats.alignments import ALIGNMENT_SUFFIXES, read_alignments
from bio_ctxscore.formats.coordinates import STRUCTURE_SUFFIXES
from bio_ctxscore.formats.entries import closed_entries, read_each
from bio_ctxscore.formats.fasta import SEQUENCE_SUFFIXES, read_fasta
from bio_ctxscore.formats.ffindex import Entry, entry_place, read_entry
from bio_ctxscore.formats.files import PathLike, as_text, open_binary, stem_of, suffix_of, write_atomically
from bio_ctxscore.formats.hhm import HhmRecord, parse_hhm, write_hhm
from bio_ctxscore.formats.hmmer import (
    HMM_SUFFIXES,
    is_binary_hmm,
    parse_hmmer,
    pressed_models,
    read_binary_hmms,
    write_hmmer,
)
from bio_ctxscore.formats.records import MSA
from bio_ctxscore.hmm.calibration import calibrate
from bio_ctxscore.hmm.hmmer import Provenance, emissions_of, mark
from bio_ctxscore.hmm.transitions import observed_transitions, with_transition_pseudocounts
from bio_ctxscore.inputs import is_instance
from bio_ctxscore.profiles import Profile, as_profile
from bio_ctxscore.structure import Template

_LEADING_COMMENTS = re.compile(r"(?:[\s\0\ufeff]|#.*)*")
_PLACEHOLDER_NAME = re.compile(r"query|consensus|seq(?:uence)?|\d{1,3}", re.IGNORECASE)


@dataclass(frozen=True, eq=False, repr=False)
class ProfileHMM:
    """A profile with transitions.

    `transitions` is (length + 1, 7): MM, MI, MD, IM, II, DM and DD out of the begin state and each column.
    `state_neffs` (length + 1, 3) says how many sequences the match, insert and delete transitions rest on.
    `neff` is the whole model's diversity. `provenance` is kept from a HMMER model, and `path` is the file it came from.
    """

    profile: Profile
    transitions: Floats
    state_neffs: Floats
    neff: float
    provenance: Provenance | None = None
    path: str | None = None

    id = property(lambda self: self.profile.id)
    description = property(lambda self: self.profile.description)
    letters = property(lambda self: self.profile.letters)

    @property
    def accession(self) -> str:
        return self.profile.accession

    @classmethod
    def from_alignment(cls, alignment: Any) -> Self:
        """Take an alignment or a sequence of any host library, or a `Profile`."""
        profile = as_profile(source := counted(alignment))
        if isinstance(source, Template):
            profile = replace(profile, annotations={"ss_dssp": source.secondary_structure.replace("?", "-")})
        return cls(profile, *observed_transitions(profile.alignment, profile.neff), float(profile.neff.mean()))

    @classmethod
    def from_sequence(cls, sequence: Any) -> Self:
        return cls.from_alignment(sequence)

    @classmethod
    def from_pyhmmer(cls, hmm: Any) -> Self:
        profile = emissions_of(hmm)
        # HMMER's transitions hold a prior already, so they count as well observed.
        neffs = np.full((hmm.M + 1, 3), 5.0)
        return cls(
            profile, np.array(hmm.transition_probabilities, float), neffs, float(profile.neff[0]), Provenance.of(hmm)
        )

    @classmethod
    def _from_record(cls, record: HhmRecord, place: str, stem: str) -> Self:
        rows = parse_a3m(record.rows, place, stem)[0] if record.rows else None
        profile = Profile(
            record.id or stem,
            record.description,
            record.letters,
            record.emissions,
            np.maximum(record.neffs[1:, 0], 1),
            rows if rows is not None and _has_master(rows, record.letters) else None,
            record.has_pseudocounts,
            record.annotations,
        )
        return cls(profile, record.transitions, record.neffs, record.neff)

    @classmethod
    def from_file(cls, path: PathLike) -> ProfileHMM:
        """Read the only model or alignment in a file, or the only sequence in a file that is named as sequences."""
        suffix = suffix_of(pressed_models(path))
        reader: Any = (
            read_hmms if suffix in HMM_SUFFIXES else read_fasta if suffix in SEQUENCE_SUFFIXES else read_alignments
        )
        entries = reader(path)
        model = next(entries)
        if next(entries, None) is not None:
            raise InputError(f"{path}: the file holds several entries; use read_hmms or read_profiles for them all")
        return replace(as_hmm(model), path=os.path.abspath(pressed_models(path)))

    def with_pseudocounts(
        self, provider: Any = None, *, admixture: float | None = None, half_neff: float = HALF_NEFF
    ) -> Self:
        """Return the model with a provider's pseudocounts in its emissions, unless it has them already."""
        provider = default_provider(self) if provider is None else load_provider(provider)
        return self.with_emissions(add_pseudocounts(self.profile, provider, admixture, half_neff))

    def with_emissions(self, emissions: Floats) -> Self:
        """Return the model with these emissions, marked as holding pseudocounts."""
        return replace(self, profile=replace(self.profile, frequencies=emissions, has_pseudocounts=True))

    def to_pyhmmer(self, background: Any = None) -> Any:
        """Return a calibrated `pyhmmer.plan7.HMM`, with context pseudocounts if the model had none."""
        from pyhmmer.easel import Alphabet, TextSequence
        from pyhmmer.plan7 import Background, Builder

        amino = Alphabet.amino()
        background = background or Background(amino)
        master = TextSequence(name=self.id, description=self.description, sequence=self.letters.replace("*", "X"))
        hmm: Any = Builder(amino, EmN=4, EvN=4, EfN=10).build(master.digitize(amino), background)[0]
        np.asarray(hmm.match_emissions)[1:] = self.with_pseudocounts().profile.frequencies
        moves = with_transition_pseudocounts(self.transitions, self.state_neffs, gap_open=0.02, gap_extend=0.4)
        np.asarray(hmm.transition_probabilities)[1:-1] = moves[1:-1]
        if self.provenance is not None:
            self.provenance.restore(hmm, background)
        hmm.set_consensus(None)
        hmm.description, hmm.accession = self.description or None, self.accession or None
        mark(hmm)
        return calibrate(hmm, background)[0]

    def write(self, file: IO[str]) -> None:
        """Write HH-suite's .hhm format."""
        own = self.profile
        numbers = own.frequencies, self.transitions, self.state_neffs, self.neff
        marked = own.has_pseudocounts or own.has_prior
        write_hhm(
            file, HhmRecord(own.id, own.description, own.letters, *numbers, marked, own.annotations, ""), own.alignment
        )

    def save(self, path: PathLike) -> None:
        """Write a .hhm file, or HMMER3's format if the name ends in .hmm, but never over the model's own source."""
        suffix = suffix_of(path)
        if suffix in (ALIGNMENT_SUFFIXES | SEQUENCE_SUFFIXES | STRUCTURE_SUFFIXES | HMM_SUFFIXES) - {".hhm", ".hmm"}:
            raise SettingError(f"{path}: a model cannot be written as {suffix}; use .hhm or .hmm")
        with write_atomically(path, "wb" if suffix == ".hmm" else "w", [self.path]) as file:
            if suffix == ".hmm":
                write_hmmer(file, self.to_pyhmmer())
            else:
                self.write(file)

    def with_id(self, name: str) -> Self:
        return replace(self, profile=replace(self.profile, id=name))

    def __len__(self) -> int:
        return len(self.profile)

    def __repr__(self) -> str:
        return f"<ProfileHMM {self.id!r}: {len(self)} columns, Neff {self.neff:.1f}>"

    def _repr_html_(self) -> str:
        return self.profile._repr_html_().replace("Profile", "ProfileHMM", 1)


def _has_master(msa: MSA, letters: str) -> bool:
    master, codes = msa.matches[0], encode(letters)
    return len(master) == len(codes) and bool(((master == codes) | (master == GAP)).all())


def is_pyhmmer_hmm(value: Any) -> bool:
    return is_instance(value, "pyhmmer.plan7", "HMM")


def as_hmm(value: Any) -> ProfileHMM:
    if isinstance(value, ProfileHMM):
        return value
    return ProfileHMM.from_pyhmmer(value) if is_pyhmmer_hmm(value) else ProfileHMM.from_alignment(value)


def _from_hmmer(hmm: Any, place: str) -> ProfileHMM:
    try:
        return ProfileHMM.from_pyhmmer(hmm)
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    except UnicodeError as error:
        raise InputError(f"{place}: a model's text is damaged; fetch it again") from error


def _parse_model(text: str, place: str, stem: str) -> ProfileHMM:
    text = text[_LEADING_COMMENTS.match(text).end() :]  # type: ignore[union-attr]
    if text.startswith("HMMER"):
        return _from_hmmer(parse_hmmer(text, place), place)
    return ProfileHMM._from_record(parse_hhm(text, place), place, stem)


def read_hmms(path: PathLike) -> Iterator[ProfileHMM]:
    """Yield each model of a .hhm file, or of any file that hmmsearch reads, as it is read."""
    path = pressed_models(path)
    place, stem, source = str(path), stem_of(path), os.path.abspath(path)
    with open_binary(path) as data:
        if is_binary_hmm(data.peek(4)):
            models = read_each(read_binary_hmms(data, place), lambda hmm: [_from_hmmer(hmm, place)], place, "models")
        else:
            texts = ("".join(lines) for _, lines in closed_entries(as_text(data), place))
            models = read_each(texts, lambda text: [_parse_model(text, place, stem)], place, "models")
        for model in models:
            yield replace(model, path=source)


def read_hhsuite_entry(prefix: str, entry: Entry) -> Iterator[Any]:
    """Yield it as a model, or as an alignment if the database has no model of it.

    It has the name that hhsearch shows, or the entry's if that is a placeholder such as 'query'.
    """
    place, text = entry_place(prefix, entry), read_entry(prefix, entry)
    if entry.part == "hhm":
        model = _parse_model(text, place, entry.name)
        yield model.with_id(entry.name) if _PLACEHOLDER_NAME.fullmatch(model.id) else model
        return
    for msa in parse_a3m(text, place, entry.name):
        msa.refuse_nucleotides(place)
        yield replace(msa, id=entry.name) if _PLACEHOLDER_NAME.fullmatch(msa.id) else msa
