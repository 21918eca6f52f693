"""Swiss-Prot on two threads, beside blastp and phmmer. SHARE=8 in the environment takes every eighth sequence."""

import os
import resource
import subprocess
import time

from common import (
    CTXSCORE,
    UNIPROT,
    WORK,
    blast_database,
    heading,
    records,
    row,
    run,
    run_sections,
    sample,
    swissprot,
    tabular_hits,
    write_fasta,
)

SHARE = int(os.environ.get("SHARE", 1))
TARGETS = swissprot() if SHARE == 1 else write_fasta(WORK / f"swissprot_{SHARE}.fa", records(swissprot())[::SHARE])
INDEX = TARGETS.with_suffix(".db")
QUERIES = sample(records(UNIPROT / "QUERY.fasta.gz"), 100, seed=7)
HITS = WORK / "large.tsv"


def with_heap(*command):
    """Return the seconds that a program takes, and the most memory that it held, mapped files aside, in GB."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([str(word) for word in command]) as process:
        while process.poll() is None:
            with open(f"/proc/{process.pid}/status") as lines:
                peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))])
            time.sleep(0.05)
    assert process.returncode == 0
    return time.perf_counter() - start, peak / 1e6


def ours(queries, targets, *options):
    return with_heap(
        *CTXSCORE, "search", write_fasta(WORK / "q.fa", queries), targets, "--threads", 2, "-o", HITS, *options
    )


def blastp(queries, database):
    return run(
        "blastp", "-query", write_fasta(WORK / "q.fa", queries), "-db", database, "-outfmt", 6, "-num_threads", 2
    )


def first_search():
    """One query at a time against the plain FASTA."""
    ours(QUERIES[:1], write_fasta(WORK / "few.fa", QUERIES), "--prefilter", "--evalue", 0.001)  # Compiles.
    heading("query's residues", "our hits", "ours, s", "heap, GB", "makeblastdb and blastp, s", "ours / theirs")
    making = run("makeblastdb", "-in", TARGETS, "-dbtype", "prot", "-out", WORK / "fresh.blast")
    for query in QUERIES[:5]:
        (seconds, heap), theirs = ours([query], TARGETS), making + blastp([query], WORK / "fresh.blast")
        row(len(query.letters), len(tabular_hits(HITS)), seconds, heap, theirs, seconds / theirs)


def indexing():
    seconds, heap = with_heap(*CTXSCORE, "index", TARGETS, "-o", INDEX, "--threads", 2)
    heading("index, minutes", "core minutes", "heap, GB", "file, GB")
    row(seconds / 60, resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime / 60, heap, INDEX.stat().st_size / 1e9)


def indexed():
    seconds, heap = ours(QUERIES, INDEX)
    theirs = blastp(QUERIES, blast_database(TARGETS)), run("phmmer", "--cpu", 2, "--noali", WORK / "q.fa", TARGETS)
    heading("100 queries, s", "heap, GB", "blastp", "ratio", "phmmer", "ratio")
    row(seconds, heap, *(figure for other in theirs for figure in (other, other / seconds)))


if __name__ == "__main__":
    run_sections(first_search, indexing, indexed)
