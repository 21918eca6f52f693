"""One query's results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any

from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats import html
from bio_ctxscore.formats.alignments import write_alignment
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.formats.records import MSA, SequenceRecord
from bio_ctxscore.homology.domains import Domain, Hit, ModelDetails
from bio_ctxscore.homology.inclusion import joined

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["Domain", "Hit", "Hits", "ModelDetails"]

_SHOWN = 20
_COLUMN_TYPES = (
    dict.fromkeys(["query", "target", "description"], "str")
    | dict.fromkeys(["evalue", "bits", "probability", "identity"], "float64")
    | dict.fromkeys(["columns", "query_start", "query_stop", "target_start", "target_stop"], "int64")
    | dict.fromkeys(["query_length", "target_length"], "int64")
    | dict.fromkeys(["query_coverage", "target_coverage"], "float64")
    | dict.fromkeys(["accession", "query_accession", "query_description"], "str")
)


@dataclass(frozen=True, repr=False)
class Hits(Sequence[Hit]):
    """One query's hits, the most significant first.

    `iterations` counts the rounds that ran, and `converged` says whether the last one included nothing new.
    """

    query: SequenceRecord
    database_size: float
    hits: tuple[Hit, ...]
    included_by_shard: Sequence[Iterable[Hit]] | None = field(compare=False, default=())
    seed: MSA | None = field(compare=False, default=None)
    iterations: int = 1
    converged: bool = False
    inputs: tuple[str, ...] = field(compare=False, default=())

    def __len__(self) -> int:
        return len(self.hits)

    def __getitem__(self, index: Any) -> Any:
        return self.hits[index]

    @property
    def included(self) -> tuple[Hit, ...]:
        """The hits up to the inclusion E-value, the best first, whether or not they are reported."""
        if self.included_by_shard is None:
            raise SettingError("this search kept no alignment; run it with keep_alignment=True")
        return tuple(sorted(chain.from_iterable(self.included_by_shard), key=lambda hit: hit.order))

    def to_alignment(self) -> MSA:
        """Return the query, or its alignment, joined by the included hits. It can be the query of another search."""
        return joined(self.seed or self.query, self.included)

    def save_alignment(self, path: PathLike) -> None:
        """Write `to_alignment()` in the format that the name says, but never over an input of the search."""
        write_alignment(path, self.to_alignment(), self.inputs)

    def rows(self) -> list[tuple[Hit, Domain]]:
        """Return every domain with its hit, by E-value and then by score."""
        return sorted(((hit, domain) for hit in self for domain in hit.domains), key=lambda row: row[1].rank)

    def to_dataframe(self) -> DataFrame:
        """Return a row a domain. Spans are zero-based and half-open, and `probability` is NaN but against models.

        `description` and `accession` are the target's.
        """
        from pandas import DataFrame

        rows = [
            (
                *(self.query.id, each.target.id, each.target.description),
                *(each.evalue, each.bits, each.probability, each.identity),
                *(each.columns, *each.query_span, *each.target_span),
                *(len(self.query.letters), len(each.target.letters), each.query_coverage, each.target_coverage),
                *(each.accession, each.query_accession, self.query.description),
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
                *(f"{hit.target.id} {hit.accession}".rstrip(), hit.target.description[:60]),
                *(f"{hit.evalue:.2g}", f"{hit.bits:.1f}", f"{hit.identity:.0%}"),
                *(f"{start}:{stop}" for start, stop in (hit.query_span, hit.target_span)),
            )
            for _, hit in self.rows()[:_SHOWN]
        )
        return html.table(repr(self)[1:-1], header, rows, len(self.rows()) - _SHOWN)
