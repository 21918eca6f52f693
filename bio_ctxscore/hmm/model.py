"""The profile HMM."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any, Self

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.context.providers import HALF_NEFF, add_pseudocounts, counted, default_provider, load_provider
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.a3m import parse_a3m
from bio_ctxscore.formats.alignments import read_alignments
from bio_ctxscore.formats.fasta import read_fasta
from bio_ctxscore.formats.ffindex import Entry, read_entry
from bio_ctxscore.formats.files import PathLike, stem_of, suffix_of, write_atomically
from bio_ctxscore.formats.hhm import HhmRecord, parse_hhm, split_models, write_hhm
from bio_ctxscore.formats.hmmer import check_outline, damaged
from bio_ctxscore.hmm.calibration import calibrate
from bio_ctxscore.hmm.hmmer import emissions_of, mark
from bio_ctxscore.hmm.transitions import observed_transitions, with_transition_pseudocounts
from bio_ctxscore.inputs import is_instance
from bio_ctxscore.profiles import Profile, as_profile
from bio_ctxscore.structure import Template

HMM_SUFFIXES = {".hhm", ".hmm"}


@dataclass(frozen=True, eq=False, repr=False)
class ProfileHMM:
    """A profile with transitions.

    `transitions` is (length + 1, 7): MM, MI, MD, IM, II, DM and DD out of the begin state and each column.
    `state_neffs` (length + 1, 3) says how many sequences the match, insert and delete transitions rest on.
    `neff` is the whole model's diversity.
    """

    profile: Profile
    transitions: Floats
    state_neffs: Floats
    neff: float

    id = property(lambda self: self.profile.id)
    description = property(lambda self: self.profile.description)
    letters = property(lambda self: self.profile.letters)

    @classmethod
    def from_alignment(cls, alignment: Any) -> Self:
        """Take an alignment or a sequence of any host library, or a `Profile`."""
        profile = as_profile(source := counted(alignment))
        if isinstance(source, Template):
            profile = replace(profile, annotations={"ss_dssp": source.secondary_structure.replace("?", "-")})
        return cls(profile, *observed_transitions(profile.alignment, profile.neff), float(profile.neff.mean()))

    from_sequence = from_alignment

    @classmethod
    def from_pyhmmer(cls, hmm: Any) -> Self:
        profile = emissions_of(hmm)
        # HMMER's transitions hold a prior already, so they count as well observed.
        neffs = np.full((hmm.M + 1, 3), 5.0)
        return cls(profile, np.array(hmm.transition_probabilities, float), neffs, float(profile.neff[0]))

    @classmethod
    def _from_record(cls, record: HhmRecord, place: str, stem: str) -> Self:
        rows = parse_a3m(record.rows, place, stem)[0] if record.rows else None
        profile = Profile(
            record.id or stem,
            record.description,
            record.letters,
            record.emissions,
            np.maximum(record.neffs[1:, 0], 1),
            rows if rows is not None and rows.letters == record.letters else None,
            record.has_pseudocounts,
            record.annotations,
        )
        return cls(profile, record.transitions, record.neffs, record.neff)

    @classmethod
    def from_file(cls, path: PathLike) -> "ProfileHMM":
        """Read the only model or alignment in a file, or the only sequence in a .fa or .fasta file."""
        suffix = suffix_of(path)
        reader: Any = (
            read_hmms
            if suffix in HMM_SUFFIXES
            else read_fasta
            if suffix in (".fa", ".fasta", ".faa")
            else read_alignments
        )
        entries = reader(path)
        model = next(entries)
        if next(entries, None) is not None:
            raise InputError(f"{path}: the file holds several entries; use read_hmms or read_profiles for them all")
        return as_hmm(model)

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
        master = TextSequence(name=self.id, description=self.description, sequence=self.letters.replace("*", "X"))
        hmm: Any = Builder(amino, EmN=4, EvN=4, EfN=10).build(master.digitize(amino), background or Background(amino))[
            0
        ]
        np.asarray(hmm.match_emissions)[1:] = self.with_pseudocounts().profile.frequencies
        moves = with_transition_pseudocounts(self.transitions, self.state_neffs, gap_open=0.02, gap_extend=0.4)
        np.asarray(hmm.transition_probabilities)[1:-1] = moves[1:-1]
        hmm.set_consensus(None)
        hmm.description = self.description or None
        mark(hmm)
        return calibrate(hmm, background or Background(amino))[0]

    def write(self, file: IO[str]) -> None:
        """Write HH-suite's .hhm format."""
        own = self.profile
        numbers = own.frequencies, self.transitions, self.state_neffs, self.neff
        marked = own.has_pseudocounts or own.has_prior
        write_hhm(
            file, HhmRecord(own.id, own.description, own.letters, *numbers, marked, own.annotations, ""), own.alignment
        )

    def save(self, path: PathLike) -> None:
        """Write a .hhm file, or HMMER3's format if the name ends in .hmm."""
        with write_atomically(path, "wb" if suffix_of(path) == ".hmm" else "w") as file:
            (self.to_pyhmmer() if suffix_of(path) == ".hmm" else self).write(file)

    def __len__(self) -> int:
        return len(self.profile)

    def __repr__(self) -> str:
        return f"<ProfileHMM {self.id!r}: {len(self)} columns, Neff {self.neff:.1f}>"

    def _repr_html_(self) -> str:
        return self.profile._repr_html_().replace("Profile", "ProfileHMM", 1)


def is_pyhmmer_hmm(value: Any) -> bool:
    return is_instance(value, "pyhmmer.plan7", "HMM")


def as_hmm(value: Any) -> ProfileHMM:
    if isinstance(value, ProfileHMM):
        return value
    return ProfileHMM.from_pyhmmer(value) if is_pyhmmer_hmm(value) else ProfileHMM.from_alignment(value)


def _read_hmmer(path: PathLike, text: str) -> ProfileHMM:
    from pyhmmer.plan7 import HMMFile

    name, description = check_outline(text := text.lstrip(), str(path))
    try:
        with HMMFile(io.BytesIO(text.encode("ascii", "replace"))) as file:
            hmm = file.read()
    except (ValueError, EOFError, RuntimeError) as error:
        raise damaged(str(path), error) from error
    model = ProfileHMM.from_pyhmmer(hmm)  # Whose text can be ASCII only.
    return replace(model, profile=replace(model.profile, id=name, description=description))


def read_hmms(path: PathLike) -> Iterator[ProfileHMM]:
    """Yield each model of a .hhm or HMMER3 file as it is read."""
    for text in split_models(path):
        if not text.strip():
            raise InputError(f"{path}: the file is empty")
        if text.lstrip().startswith("HMMER"):
            yield _read_hmmer(path, text)
        else:
            yield ProfileHMM._from_record(parse_hhm(text, str(path)), str(path), stem_of(path))


def read_hhsuite_entry(prefix: str, entry: Entry) -> Iterator[Any]:
    """Yield it as a model, or as an alignment if the database has no model of it."""
    place, text = f"{prefix}, entry '{entry.name}'", read_entry(prefix, entry)
    if entry.part == "hhm":
        yield ProfileHMM._from_record(parse_hhm(text, place), place, entry.name)
    else:
        yield from parse_a3m(text, place, entry.name)
