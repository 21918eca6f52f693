"""A table of proteins' domains, whose columns mean the same whichever side the models were on."""

from bio_ctxscore.homology.domains import Domain, accession_of
from bio_ctxscore.homology.hits import Hits

_COLUMNS = "protein length start end model accession model_length model_start model_end evalue bits description"
HEADER = "\t".join(_COLUMNS.split()) + "\n"


def _row(domain: Domain) -> str:
    protein, (start, stop), model, (first, last) = domain.protein, domain.protein_span, domain.model, domain.model_span
    cells = (
        *(protein.id, len(protein.letters), start + 1, stop),
        *(model.id, accession_of(model), len(model.letters), first + 1, last),
        *(f"{domain.evalue:.3g}", f"{domain.bits:.1f}", model.description),
    )
    return "\t".join(" ".join(str(cell).split()) for cell in cells) + "\n"  # Tabs would add columns.


def domains(hits: Hits) -> str:
    """Each protein's rows are together, and in order along it."""
    groups = [hit.domains for hit in hits]
    if hits and not hits[0].query_is_model:
        groups = [tuple(domain for group in groups for domain in group)]
    return "".join(_row(domain) for group in groups for domain in sorted(group, key=lambda each: each.protein_span))
