"""A query's local alignments with one target."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.hmm.model import ProfileHMM
from bio_ctxscore.kernels.paths import path_counts
from bio_ctxscore.profiles import Profile

if TYPE_CHECKING:
    from Bio.Align import Alignment


class ModelRecord(SequenceRecord):
    """What results keep of a query that is an alignment or an HMM: its names and its master sequence."""

    accession: str = ""

    @classmethod
    def of(cls, model: Any) -> Self:
        record = cls(model.id, model.description, model.letters)
        record.accession = accession_of(model)
        return record


def accession_of(record: Any) -> str:
    return record.accession if isinstance(record, ProfileHMM | ModelRecord | MSA | Profile) else ""


def log_pvalue(log_count: float) -> float:
    """ln P(at least one chance alignment), from ln of the number expected."""
    return log_count if log_count < -30 else math.log(-math.expm1(-math.exp(min(log_count, 30))))


class ModelDetails(NamedTuple):
    """What a hit to a model adds. `score` is the alignment's own in bits, with `structure_score` as part of it.

    `probability` is that of homology. `expected_pairs` sums the `posteriors` of the aligned pairs.
    """

    score: float
    structure_score: float
    probability: float
    expected_pairs: float | None
    query_neff: float
    target_neff: float
    posteriors: Floats | None = None


@dataclass(slots=True, repr=False, eq=False)  # Not frozen, which would triple the time to make one.
class Domain:
    """A local alignment of a query with a target that stands on its own. Spans are zero-based and half-open.

    `target` has an id, a description and letters, and is a `Template` or a `ProfileHMM` where those were searched.
    `coordinates` (2, k) are as in a Biopython alignment, the target first.
    """

    query: SequenceRecord
    target: Any
    bits: float
    evalue: float
    log_pvalue: float
    columns: int
    identities: int
    mismatches: int
    gap_openings: int
    coordinates: Integers
    details: ModelDetails | None

    @classmethod
    def of_path(
        cls, query: SequenceRecord, target: Any, corners: Integers, log_count: float, size: float,
        details: ModelDetails | None = None,
    ) -> Domain:  # fmt: skip
        """`log_count` is ln of the alignments this good expected by chance in the pair, and `size` counts targets."""
        counts: tuple[int, int, int, int] = path_counts(corners, target.letters.encode(), query.letters.encode())
        bits = (math.log(len(query.letters) * len(target.letters)) - log_count) / math.log(2)
        log_p = log_pvalue(log_count)
        return Domain(query, target, bits, size * math.exp(log_p), log_p, *counts, corners.T, details)

    def _value(self) -> tuple[Any, ...]:
        target = self.target.id, self.target.description, self.target.letters
        return self.query, target, self.bits, self.evalue, self.coordinates.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Domain) and self._value() == other._value()

    def __hash__(self) -> int:
        return hash(self._value())

    @property
    def rank(self) -> tuple[float, float]:
        """What orders rows: the E-value, and then the score."""
        return self.log_pvalue, -self.bits

    @property
    def accession(self) -> str:
        """The target's, if it is a model that has one."""
        return accession_of(self.target)

    @property
    def query_accession(self) -> str:
        return accession_of(self.query)

    @property
    def query_is_model(self) -> bool:
        """Whether a model found a protein, as in hmmsearch. Otherwise the target plays the model, as in hmmscan."""
        return isinstance(self.query, ModelRecord) and not isinstance(self.target, ProfileHMM)

    @property
    def model(self) -> Any:
        return self.query if self.query_is_model else self.target

    @property
    def protein(self) -> Any:
        return self.target if self.query_is_model else self.query

    @property
    def model_span(self) -> tuple[int, int]:
        return self.query_span if self.query_is_model else self.target_span

    @property
    def protein_span(self) -> tuple[int, int]:
        return self.target_span if self.query_is_model else self.query_span

    @property
    def identity(self) -> float:
        return self.identities / self.columns

    @property
    def query_coverage(self) -> float:
        return (self.query_span[1] - self.query_span[0]) / len(self.query.letters)

    @property
    def target_coverage(self) -> float:
        return (self.target_span[1] - self.target_span[0]) / len(self.target.letters)

    @property
    def pvalue(self) -> float:
        return math.exp(self.log_pvalue)

    @property
    def probability(self) -> float | None:
        """The probability of homology, which hits to models have."""
        return None if self.details is None else self.details.probability

    @property
    def target_span(self) -> tuple[int, int]:
        return int(self.coordinates[0, 0]), int(self.coordinates[0, -1])

    @property
    def query_span(self) -> tuple[int, int]:
        return int(self.coordinates[1, 0]), int(self.coordinates[1, -1])

    @property
    def alignment(self) -> Alignment:
        """The hit as a Biopython alignment whose score is in bits."""
        from Bio.Align import Alignment
        from Bio.Seq import Seq
        from Bio.SeqRecord import SeqRecord

        records = [SeqRecord(Seq(r.letters), r.id, description=r.description) for r in (self.target, self.query)]
        alignment: Any = Alignment(records, self.coordinates.copy())
        alignment.score = self.bits
        return alignment

    def __repr__(self) -> str:
        names = f"{type(self).__name__} {self.query.id!r} to {self.target.id!r}"
        return f"<{names}: {self.bits:.1f} bits, E = {self.evalue:.2g}>"


@dataclass(slots=True, repr=False, eq=False)
class Hit(Domain):
    """One target, with the attributes of the best of its `domains`. `target_index` is its place in the database."""

    domains: tuple[Domain, ...]
    target_index: int

    @classmethod
    def of_domains(cls, domains: tuple[Domain, ...], target_index: int) -> Self:
        return cls(
            **{each.name: getattr(domains[0], each.name) for each in fields(Domain)},
            domains=domains,
            target_index=target_index,
        )

    def only(self, is_wanted: Callable[[Domain], bool]) -> Self | None:
        """Return the hit with the wanted domains alone, if there are any."""
        domains = tuple(filter(is_wanted, self.domains))
        if len(domains) == len(self.domains):
            return self
        return self.of_domains(domains, self.target_index) if domains else None

    @property
    def order(self) -> tuple[float, float, int]:
        """What sorts a query's hits, whichever shards they came from."""
        return *self.rank, self.target_index

    def _value(self) -> tuple[Any, ...]:
        return self.target_index, self.domains
