"""Hits as text."""

from collections.abc import Callable

from bio_ctxscore.context.structure_prediction import predict_structure
from bio_ctxscore.homology.hhr import details_of, hhr
from bio_ctxscore.homology.hits import Hit, Hits
from bio_ctxscore.scoring.tracks import show_alignment
from bio_ctxscore.structure import Template


def _columns(hit: Hit) -> str:
    (target_start, *_, target_stop), (query_start, *_, query_stop) = hit.coordinates.tolist()
    return (
        f"{hit.query.id}\t{hit.target.id}\t{100 * hit.identities / hit.columns:.3f}\t{hit.columns}\t{hit.mismatches}\t"
        f"{hit.gap_openings}\t{query_start + 1}\t{query_stop}\t{target_start + 1}\t{target_stop}\t"
        f"{hit.evalue:.3g}\t{hit.bits:.1f}"
    )


def tabular(hits: Hits) -> str:
    """BLAST's 12 columns."""
    return "".join(f"{_columns(hit)}\n" for hit in hits)


def text(hits: Hits) -> str:
    """A table of the hits, then their alignments."""
    query = hits.query
    lines = [f"Query: {query.id} {query.description}".rstrip()]
    lines += [f"Length {len(query.letters)}, {len(hits)} hits among {hits.database_size:.0f} targets", ""]
    if hits:
        lines.append(f"{'E-value':>9} {'Bits':>7} {'Ident.':>6}  Target")
        for hit in hits:
            title = f"{hit.target.id} {hit.target.description[:60]}".rstrip()
            lines.append(f"{hit.evalue:9.2g} {hit.bits:7.1f} {hit.identities / hit.columns:6.0%}  {title}")
        lines.append("")
    shown = predict_structure(hits.seed or query) if hits and isinstance(hits[0].target, Template) else query
    for hit in hits:
        lines.append(f">{hit.target.id} {hit.target.description}".rstrip())
        lines.append(
            f"E = {hit.evalue:.2g}, {hit.bits:.1f} bits, {hit.identities} of {hit.columns} columns identical\n"
        )
        lines.append(show_alignment(hit.target, shown, hit.coordinates.T))
    return "\n".join(lines) + "\n"


def table(hits: Hits) -> str:
    """BLAST's 12 columns, then the probability of homology."""
    return "".join(f"{_columns(hit)}\t{details_of(hit).probability:.4f}\n" for hit in hits)


REPORTS: dict[str, Callable[[Hits], str]] = {"tabular": tabular, "text": text, "table": table, "hhr": hhr}
