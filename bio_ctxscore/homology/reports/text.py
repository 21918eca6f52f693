"""Hits for people to read."""

from typing import Any

from bio_ctxscore.context.structure_prediction import predict_structure
from bio_ctxscore.homology.domains import accession_of
from bio_ctxscore.homology.hits import Hits
from bio_ctxscore.scoring.tracks import show_alignment
from bio_ctxscore.structure import Template


def _title(record: Any, most: int | None = None) -> str:
    return " ".join(filter(None, (record.id, accession_of(record), record.description[:most])))


def text(hits: Hits) -> str:
    """A table of the domains, then their alignments."""
    query, domains = hits.query, [domain for _, domain in hits.rows()]
    lines = [f"Query: {_title(query)}"]
    lines += [f"Length {len(query.letters)}, {len(hits)} hits among {hits.database_size:.0f} targets", ""]
    if hits:
        lines.append(f"{'E-value':>9} {'Bits':>7} {'Ident.':>6} {'Query':>11} {'Target':>11}  Name")
        for domain in domains:
            spans = " ".join(f"{f'{start + 1}-{stop}':>11}" for start, stop in (domain.query_span, domain.target_span))
            title = _title(domain.target, 60)
            lines.append(f"{domain.evalue:9.2g} {domain.bits:7.1f} {domain.identity:6.0%} {spans}  {title}")
        lines.append("")
    shown = predict_structure(hits.seed or query) if hits and isinstance(hits[0].target, Template) else query
    for domain in domains:
        lines.append(f">{_title(domain.target)}")
        identical = f"{domain.identities} of {domain.columns} columns identical"
        lines.append(f"E = {domain.evalue:.2g}, {domain.bits:.1f} bits, {identical}\n")
        lines.append(show_alignment(domain.target, shown, domain.coordinates.T))
    return "\n".join(lines) + "\n"
