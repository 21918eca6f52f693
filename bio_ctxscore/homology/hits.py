"""Search results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from bio_ctxscore.alphabet import GAP, Codes, Floats, Integers, encode
from bio_ctxscore.formats import html
from bio_ctxscore.formats.alignments import write_alignment
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.hmm.model import ProfileHMM
from bio_ctxscore.kernels.paths import path_counts
from bio_ctxscore.profiles import as_profile
from bio_ctxscore.scoring.pairwise import aligned_pairs

if TYPE_CHECKING:
    from Bio.Align import Alignment
    from pandas import DataFrame

_SHOWN = 20
_COLUMN_TYPES = (
    dict.fromkeys(["query", "target", "description"], "str")
    | dict.fromkeys(["evalue", "bits", "probability", "identity"], "float64")
    | dict.fromkeys(["columns", "query_start", "query_stop", "target_start", "target_stop"], "int64")
    | dict.fromkeys(["query_length", "target_length"], "int64")
    | dict.fromkeys(["query_coverage", "target_coverage"], "float64")
    | {"accession": "str"}
)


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
    ) -> "Domain":  # fmt: skip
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
        return self.target.accession if isinstance(self.target, ProfileHMM) else ""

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
    def alignment(self) -> "Alignment":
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
        return (
            self
            if len(domains) == len(self.domains)
            else self.of_domains(domains, self.target_index)
            if domains
            else None
        )

    def _value(self) -> tuple[Any, ...]:
        return self.target_index, self.domains


class Coverage(NamedTuple):
    """The least shares that a domain must have."""

    identity: float
    query: float
    target: float

    def admits(self, domain: Domain) -> bool:
        return (
            domain.identity >= self.identity
            and domain.query_coverage >= self.query
            and domain.target_coverage >= self.target
        )


def rows_of(record: Any) -> MSA | None:
    """The alignment that a query or a target rests on, if it has one."""
    return (
        record
        if isinstance(record, MSA)
        else None
        if isinstance(record, SequenceRecord)
        else as_profile(record).alignment
    )


def _on_query_columns(hit: Domain, rows: MSA) -> tuple[Codes, Integers]:
    """Move rows that are aligned to the hit's target onto the query's columns: matches and insertions."""
    in_target, in_query = aligned_pairs(hit.coordinates.T)
    matches = np.full((len(rows.matches), len(hit.query.letters)), GAP, np.uint8)
    matches[:, in_query] = rows.matches[:, in_target]
    start, stop = hit.target_span
    unpaired = np.setdiff1d(np.arange(start, stop), in_target, assume_unique=True)
    row, which = np.nonzero(rows.matches[:, unpaired] != GAP)
    own = rows.insertions[(rows.insertions[:, 1] > start) & (rows.insertions[:, 1] < stop)]
    # A row's own insertions come before the column that they are filed under.
    loose = np.vstack([own, np.column_stack([row, unpaired[which], rows.matches[row, unpaired[which]]])])
    loose = loose[np.lexsort((loose[:, 1], loose[:, 0]))]
    loose[:, 1] = in_query[np.searchsorted(in_target, loose[:, 1]).clip(max=len(in_query) - 1)]
    return matches, loose


def _as_rows(record: Any, header: str) -> MSA:
    if isinstance(record, MSA):
        return record
    return MSA(record.id, record.description, [header.strip()], encode(record.letters)[None])


@dataclass(frozen=True, repr=False)
class Hits(Sequence[Hit]):
    """One query's hits, the most significant first.

    `iterations` counts the rounds that ran, and `converged` says whether the last one included nothing new.
    """

    query: SequenceRecord
    database_size: float
    hits: tuple[Hit, ...]
    included: tuple[Hit, ...] = field(compare=False, default=())
    seed: MSA | None = field(compare=False, default=None)
    iterations: int = 1
    converged: bool = False
    inputs: tuple[str, ...] = field(compare=False, default=())

    def __len__(self) -> int:
        return len(self.hits)

    def __getitem__(self, index: Any) -> Any:
        return self.hits[index]

    def to_alignment(self) -> MSA:
        """Return the query, or its alignment, joined by the included hits. It can be the query of another search."""
        seed = _as_rows(self.seed or self.query, f"{self.query.id} {self.query.description}")
        headers, matches, insertions = list(seed.headers), [seed.matches], [seed.insertions]
        for hit in (domain for each in self.included for domain in each.domains):
            start, stop = hit.target_span
            rows = _as_rows(
                rows_of(hit.target) or hit.target,
                f"{hit.target.id}/{start + 1}-{stop} {hit.target.description}",
            )
            moved, loose = _on_query_columns(hit, rows)
            loose[:, 0] += len(headers)
            headers += rows.headers
            matches.append(moved)
            insertions.append(loose)
        return replace(
            seed, headers=headers, matches=np.vstack(matches), insertions=np.vstack(insertions).astype(np.int32)
        )

    def save_alignment(self, path: PathLike) -> None:
        """Write `to_alignment()` in the format that the name says, but never over an input of the search."""
        write_alignment(path, self.to_alignment(), self.inputs)

    def rows(self) -> list[tuple[Hit, Domain]]:
        """Return every domain with its hit, by E-value and then by score."""
        return sorted(((hit, domain) for hit in self for domain in hit.domains), key=lambda row: row[1].rank)

    def to_dataframe(self) -> "DataFrame":
        """Return a row a domain. Spans are zero-based and half-open, and `probability` is NaN but against models."""
        from pandas import DataFrame

        rows = [
            (
                *(self.query.id, each.target.id, each.target.description),
                *(each.evalue, each.bits, each.probability, each.identity),
                *(each.columns, *each.query_span, *each.target_span),
                *(len(self.query.letters), len(each.target.letters), each.query_coverage, each.target_coverage),
                each.accession,
            )
            for _, each in self.rows()
        ]
        return DataFrame(rows, columns=list(_COLUMN_TYPES)).astype(_COLUMN_TYPES)

    def __repr__(self) -> str:
        best = f", the best {self[0].target.id!r} at E = {self[0].evalue:.2g}" if self else ""
        return f"<Hits of {self.query.id!r}: {len(self)} among {self.database_size:g} targets{best}>"

    def _repr_html_(self) -> str:
        header = "target", "description", "E-value", "bits", "identity", "query span", "target span"
        rows = (
            (
                *(hit.target.id, hit.target.description[:60]),
                *(f"{hit.evalue:.2g}", f"{hit.bits:.1f}", f"{hit.identities / hit.columns:.0%}"),
                *(f"{start}:{stop}" for start, stop in (hit.query_span, hit.target_span)),
            )
            for _, hit in self.rows()[:_SHOWN]
        )
        return html.table(repr(self)[1:-1], header, rows, len(self.rows()) - _SHOWN)
