"""Iterative search on one thread: all rounds but the last enrich a query from Swiss-Prot; the last searches test20."""

import subprocess

from common import (
    CTXSCORE,
    DATA,
    WORK,
    blast_database,
    heading,
    judge_search,
    records,
    row,
    run,
    sample,
    swissprot,
    tabular_hits,
    timed,
    write_fasta,
)

DOMAINS = DATA / "scop/test20.fa"
QUIET = {"stderr": subprocess.DEVNULL}


def ours(queries):
    folder = WORK / "enriched"
    for stale in folder.glob("*"):
        stale.unlink()
    enrich = write_fasta(WORK / "queries.fa", queries), swissprot(), "--save-alignment", f"{folder}/"
    run(*CTXSCORE, "search", *enrich, "--evalue", 0.001, "--threads", 1)
    run(*CTXSCORE, "search", folder, DOMAINS, "--evalue", 100, "--threads", 1, "-o", WORK / "ours.tsv")
    return tabular_hits(WORK / "ours.tsv")


def psiblast(queries):
    hits, matrix = [], WORK / "psiblast.asn"
    for query in queries:
        matrix.unlink(missing_ok=True)
        start = "-query", write_fasta(WORK / "query.fa", [query])
        rounds = "-num_iterations", 4, "-inclusion_ethresh", 0.001, "-save_pssm_after_last_round", "-out_pssm", matrix
        run("psiblast", *start, "-db", blast_database(swissprot()), *rounds, "-outfmt", 6, **QUIET)
        start = ("-in_pssm", matrix) if matrix.exists() and matrix.stat().st_size else start
        report = "-evalue", 100, "-outfmt", 6, "-out", WORK / "psiblast.tsv"
        run("psiblast", *start, "-db", blast_database(DOMAINS), *report, **QUIET)
        hits += [(query.id, target, evalue) for _, target, evalue in tabular_hits(WORK / "psiblast.tsv")]
    return hits


def jackhmmer(queries):
    hits, alignment, model, table = [], WORK / "jack.sto", WORK / "jack.hmm", WORK / "jack.tbl"
    for query in queries:
        run(
            "jackhmmer",
            "--cpu",
            0,
            "-N",
            1,
            "--noali",
            "-A",
            alignment,
            write_fasta(WORK / "query.fa", [query]),
            swissprot(),
        )
        run("hmmbuild", "--cpu", 0, "--amino", "--hand", model, alignment)
        run("hmmsearch", "--cpu", 0, "-E", 100, "--tblout", table, model, DOMAINS)
        lines = (line.split() for line in table.read_text().splitlines() if line[0] != "#")
        hits += [(query.id, fields[0], float(fields[4])) for fields in lines]
    return hits


if __name__ == "__main__":
    queries = sample(records(DOMAINS), 50)
    blast_database(swissprot()), blast_database(DOMAINS)
    heading("method", "tp@1%", "tp@10%", "roc5", "false hits a query at E <= 1", "seconds a query")
    for name, method in ("ours, 2", ours), ("jackhmmer, 2", jackhmmer), ("psiblast, 5", psiblast):
        seconds, hits = timed(lambda method=method: method(queries))
        figures = judge_search(records(DOMAINS), hits, {query.id for query in queries})
        row(name, *(figures[key] for key in ("tp@1%", "tp@10%", "roc5", "fp@1")), seconds / len(queries))
