"""BLAST's tabular format, a row a domain, with columns by BLAST's own names."""

from collections.abc import Callable
from typing import Any

from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.display import gapped
from bio_ctxscore.homology.domains import Domain, Hit
from bio_ctxscore.homology.hits import Hits
from bio_ctxscore.homology.reports.hhr import details_of

STANDARD = "qaccver saccver pident length mismatch gapopen qstart qend sstart send evalue bitscore"


def _title(record: Any) -> str:
    return " ".join(f"{record.id} {record.description}".split())  # Tabs would add columns.


def _covered_percentage(hit: Hit) -> int:
    return round(100 * len({k for domain in hit.domains for k in range(*domain.query_span)}) / len(hit.query.letters))


_COLUMNS: dict[str, Callable[[Hit, Domain], Any]] = {
    **dict.fromkeys(["qseqid", "qaccver"], lambda _, domain: domain.query.id),
    "qacc": lambda hit, _: hit.query_accession or hit.query.id,
    "qtitle": lambda _, domain: _title(domain.query),
    **dict.fromkeys(["sseqid", "saccver"], lambda _, domain: domain.target.id),
    "sacc": lambda hit, _: hit.accession or hit.target.id,
    **dict.fromkeys(["stitle", "salltitles"], lambda _, domain: _title(domain.target)),
    "qlen": lambda _, domain: len(domain.query.letters),
    "slen": lambda _, domain: len(domain.target.letters),
    "qstart": lambda _, domain: domain.query_span[0] + 1,
    "qend": lambda _, domain: domain.query_span[1],
    "sstart": lambda _, domain: domain.target_span[0] + 1,
    "send": lambda _, domain: domain.target_span[1],
    "qseq": lambda _, domain: gapped(domain.query.letters, domain.coordinates.T, 1),
    "sseq": lambda _, domain: gapped(domain.target.letters, domain.coordinates.T, 0),
    "evalue": lambda _, domain: f"{domain.evalue:.3g}",
    "bitscore": lambda _, domain: f"{domain.bits:.1f}",
    "length": lambda _, domain: domain.columns,
    "pident": lambda _, domain: f"{100 * domain.identity:.3f}",
    "nident": lambda _, domain: domain.identities,
    "mismatch": lambda _, domain: domain.mismatches,
    "gapopen": lambda _, domain: domain.gap_openings,
    "gaps": lambda _, domain: domain.columns - domain.identities - domain.mismatches,
    "qcovs": lambda hit, _: _covered_percentage(hit),
    "qcovhsp": lambda _, domain: round(100 * domain.query_coverage),
    "scovhsp": lambda _, domain: round(100 * domain.target_coverage),
    "probability": lambda _, domain: f"{details_of(domain).probability:.4f}",
}


def table_of(outfmt: str) -> Callable[[Hits], str]:
    """Return what writes a query's rows. `outfmt` is as for blastp: "6", then any column names, std among them."""
    number, *names = outfmt.split() or [""]
    if number != "6":
        raise SettingError(f"--outfmt starts with 6, as in '6 std qlen slen', not with '{number}'; or use --format")
    names = " ".join(STANDARD if name == "std" else name for name in names or ["std"]).split()
    if unknown := [name for name in names if name not in _COLUMNS]:
        raise SettingError(f"--outfmt has no column '{unknown[0]}'; choose from std {' '.join(_COLUMNS)}")
    columns = [_COLUMNS[name] for name in names]
    return lambda hits: "".join("\t".join([str(column(*row)) for column in columns]) + "\n" for row in hits.rows())
