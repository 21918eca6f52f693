"""Sensitivity and E-values of sequence search, beside blastp."""

import numpy as np
from common import (
    DATA,
    UNIPROT,
    WORK,
    blast_database,
    heading,
    judge_search,
    records,
    row,
    run,
    run_sections,
    sample,
    tabular_hits,
    triples,
    write_fasta,
)

from bio_ctxscore import search

# Words in UniProt descriptions that pick each kind of biased query.
BIASED = {
    "coiled coil": ("Myosin heavy", "Tropomyosin", "Keratin, type"),
    "collagen": ("Collagen alpha",),
    "transmembrane": ("Cytochrome b ", "ubiquinone oxidoreductase chain", "permease"),
    "cysteine-rich": ("Metallothionein", "Keratin-associated", "Fibrillin", "Notch"),
}


def blastp(queries, targets, evalue):
    options = "-evalue", evalue, "-outfmt", 6, "-max_hsps", 1, "-max_target_seqs", 100_000
    run("blastp", "-query", queries, "-db", blast_database(targets), *options, "-out", WORK / "blastp.tsv")
    return tabular_hits(WORK / "blastp.tsv")


def peer():
    """blastp on test20 against itself, for comparison with `scorers`."""
    path = DATA / "scop/test20.fa"
    heading("method", "tp@1%", "tp@10%", "roc5", "false hits a query at E <= 0.01", "0.1", "1")
    figures = judge_search(records(path), blastp(path, path, 60))
    row("blastp", *(figures[key] for key in ("tp@1%", "tp@10%", "roc5", "fp@0.01", "fp@0.1", "fp@1")))


def _lowest_complexity(record):
    """Whether one amino acid fills over 60% of some 40 residues."""
    windows = (record.letters[start : start + 40] for start in range(0, len(record.letters) - 39, 20))
    return any(max(map(window.count, set(window) - {"X"}), default=0) > 24 for window in windows)


def biased():
    """Whole proteins against 20,000 reversed ones, which keep their composition and repeats but are not homologues."""
    proteins = records(UNIPROT / "DB.fasta.gz")
    targets = write_fasta(WORK / "reversed.fa", [record._replace(letters=record.letters[::-1]) for record in proteins])
    kinds = {
        "any": sample(proteins, 100),
        "over 2,000 residues": sample([r for r in proteins if len(r.letters) > 2000], 8),
    }
    kinds["low complexity"] = sample([record for record in proteins if _lowest_complexity(record)], 12)
    for kind, words in BIASED.items():
        kinds[kind] = sample([record for record in proteins if any(word in record.description for word in words)], 8)
    heading("queries", "hits a query at E <= 0.01: ours", "blastp", "at E <= 1: ours", "blastp")
    for kind, queries in kinds.items():
        found = triples(search(queries, targets, evalue=1)), blastp(write_fasta(WORK / "q.fa", queries), targets, 1)
        evalues = [np.array([evalue for _, _, evalue in hits]) for hits in found]
        row(
            f"{kind} ({len(queries)})",
            *(float((e <= limit).sum() / len(queries)) for limit in (0.01, 1) for e in evalues),
        )


if __name__ == "__main__":
    run_sections(peer, biased)
