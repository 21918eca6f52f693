"""Sensitivity against time beside the peers, and E-values among whole proteins."""

import subprocess
from collections import defaultdict
from tempfile import TemporaryDirectory

import numpy as np
from common import (
    DATA,
    SEARCH_KEYS,
    WORK,
    blastp,
    heading,
    hmmer_hits,
    ours,
    records,
    relation,
    row,
    run,
    run_sections,
    sample,
    search_figures,
    swissprot,
    tabular_hits,
    tool,
    triples,
    write_fasta,
)

from bio_ctxscore import search

DOMAINS, WHOLE = DATA / "scop/test20.fa", DATA / "scop/test20_whole.fa"
HELD = [line.split() for line in (DATA / "scop/test20_whole.tsv").read_text().splitlines() if line[-1].isdigit()]
ALL_ROWS = "-max_target_seqs", 100_000
LEVELS = 0.01, 0.1, 1


def _timed_rows(name, seconds, hits):
    row(name, seconds, *search_figures(records(DOMAINS), hits))


def peers():
    """test20 against itself as whole commands on one thread, up to E = 10, each peer at its most sensitive."""
    heading("method", "seconds", *SEARCH_KEYS)
    rows, quiet = WORK / "peer.tsv", {"stderr": subprocess.DEVNULL}
    seconds, found = blastp(DOMAINS, DOMAINS, *ALL_ROWS)
    _timed_rows("blastp", seconds, tabular_hits(found))
    _timed_rows("phmmer", run("phmmer", "--cpu", 0, "--noali", "--tblout", rows, DOMAINS, DOMAINS), hmmer_hits(rows))
    options = "--ultra-sensitive", "-e", 10, "-k", 0, "-p", 1, "-o", rows
    _timed_rows(
        "DIAMOND", run("diamond", "blastp", "-q", DOMAINS, "-d", DOMAINS, *options, **quiet), tabular_hits(rows)
    )
    with TemporaryDirectory() as scratch:
        options = "-s", 7.5, "-e", 10, "--max-seqs", 2000, "--threads", 1
        _timed_rows(
            "MMseqs2", run("mmseqs", "easy-search", DOMAINS, DOMAINS, rows, scratch, *options), tabular_hits(rows)
        )
    for scorer in "blosum62", "crf", "context", "esm2-8m", "esm2":
        seconds, found = ours(DOMAINS, DOMAINS, "--scorer", scorer)
        _timed_rows(scorer, seconds, tabular_hits(found))


def _false_rates(hits, is_false, queries):
    evalues = {}
    for query, target, evalue in hits:
        if is_false(query, target):
            evalues[query, target] = min(evalue, evalues.get((query, target), np.inf))
    return [sum(evalue <= level for evalue in evalues.values()) / queries for level in LEVELS]


def whole():
    """The proteins that hold test20's domains, against themselves."""
    heading("method", *SEARCH_KEYS[:3])
    for name, (_, rows) in ("blastp", blastp(WHOLE, WHOLE, *ALL_ROWS)), ("context", ours(WHOLE, WHOLE)):
        figures = tool("judge_search").judge([each[1] for each in HELD], tool("judge_whole").evalues_of(HELD, rows))
        row(name, *map(figures.get, SEARCH_KEYS[:3]))


def _signal_peptides(count):
    """The first 28 residues of proteins that begin with a hydrophobic stretch, no two with a word of five in common."""
    chosen, seen = [], set()
    for piece in (record.letters[:28] for record in sample(records(swissprot()), 200_000, seed=3)):
        words = {piece[k : k + 5] for k in range(len(piece) - 4)}
        if sum(map(piece[5:19].count, "AFILMVW")) >= 11 and len(piece) == 28 and seen.isdisjoint(words):
            chosen.append(piece)
            seen |= words
    return sample(chosen, count)


def unrelated():
    """False hits a query, where no fold is shared. Whole proteins count if under 60 residues have no known fold."""
    classes, known = defaultdict(list), defaultdict(int)
    for _, name, protein, start, stop in HELD:
        classes[protein].append(name)
        known[protein] += int(stop) - int(start)
    proteins = [each for each in records(WHOLE) if len(each.letters) - known[each.id] < 60]
    domains = sorted(records("scop/test40.fa"), key=lambda domain: domain.description)[::4]  # Many keep relatives.
    classes |= {domain.id: [domain.description] for domain in domains}
    secreted = [
        d._replace(letters=peptide + d.letters)
        for d, peptide in zip(domains, _signal_peptides(len(domains)), strict=True)
    ]

    def is_false(query, target):
        return all(relation(a, b) is False for a in classes[query] for b in classes[target])

    heading("proteins", "count", "method", *(f"E <= {level}" for level in LEVELS))
    for name, own in ("whole", proteins), ("domains after a signal peptide", secreted):
        path = write_fasta(WORK / "unrelated.fa", own)
        found = {"blastp": tabular_hits(blastp(path, path, "-evalue", 1, *ALL_ROWS)[1])}
        found |= {f"{count} iterations": triples(search(own, own, evalue=1, iterations=count)) for count in (1, 3)}
        for method, hits in found.items():
            row(name, len(own), method, *_false_rates(hits, is_false, len(own)))


if __name__ == "__main__":
    run_sections(peers, whole, unrelated)
