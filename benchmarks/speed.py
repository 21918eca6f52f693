"""Speed of the scans, prediction, search, aligner and start-up, beside each peer on one thread."""

import sys
from functools import partial

import parasail
import pyopal
from Bio.Align import PairwiseAligner
from bio_ctxscore.homology.letters import LetterQuery, SequenceShard
from bio_ctxscore.homology.vectors import VectorQuery, VectorTargets
from common import (
    CTXSCORE,
    DATA,
    PUBLISHED_CRF,
    UNIPROT,
    WORK,
    best_time,
    blast_database,
    heading,
    records,
    row,
    run,
    run_sections,
    sample,
    timed,
    write_fasta,
)

from bio_ctxscore import ContextAligner, load_provider, load_scorer
from bio_ctxscore.homology.shards import sequence_arrays
from bio_ctxscore.kernels.host import INSTRUCTION_SET

PROTEINS = [record for record in records(UNIPROT / "DB.fasta.gz") if not set(record.letters) & set("UOJ")]


def scan():
    """Exact local scores of every target, overflows included. Each side's targets and profiles are prepared."""
    heading(f"scan ({INSTRUCTION_SET}), GCUPS", "ours", "pyopal", "ratio", "parasail", "ratio")
    scorer = load_scorer("crf")
    for name, targets in ("test40", records("scop/test40.fa")), ("UniProt", PROTEINS[:4000]):
        queries, letters = sample(targets, 12), [target.letters for target in targets]
        cells = sum(map(len, letters)) * sum(len(query.letters) for query in queries) / 1e9
        shard, database = SequenceShard(sequence_arrays(targets)), pyopal.Database(letters)
        prepared = [LetterQuery(scorer.prepare_query(query), 0.5, -10, -1) for query in queries]
        opal = pyopal.Aligner("BLOSUM62", gap_open=12, gap_extend=1)
        profiles = [parasail.profile_create_sat(query.letters, parasail.blosum62) for query in queries]
        jobs = [
            (lambda q: q.scores(shard), prepared),  # noqa: B023
            (lambda q: opal.align(q.letters, database, mode="score", algorithm="sw"), queries),  # noqa: B023
            (lambda q: [parasail.sw_striped_profile_sat(q, t, 12, 1).score for t in letters], profiles),  # noqa: B023
        ]
        ours, second, third = (cells / best_time(lambda job=job: list(map(*job)), 3) for job in jobs)
        row(name, ours, second, ours / second, third, ours / third)


def vector_scan():
    """Two-sided scores of prepared targets: all components, and the rough pass over the leading ones."""
    heading("two-sided scan, GCUPS", "exact", "rough pass", "pyopal with BLOSUM62", "exact / pyopal", "rough / pyopal")
    scorer, opal = load_scorer("context").local, pyopal.Aligner("BLOSUM62", gap_open=12, gap_extend=1)
    for name, proteins in ("test40", records("scop/test40.fa")), ("UniProt", PROTEINS[:2000]):
        letters, queries = [each.letters for each in proteins], [each.letters for each in sample(proteins, 12)]
        cells, database = sum(map(len, letters)) * sum(map(len, queries)) / 1e9, pyopal.Database(letters)
        targets = VectorTargets.of(scorer.steps(letters))
        prepared = [VectorQuery(steps * scorer.head.signs, -10, -1) for steps in scorer.steps(queries)]
        jobs = [
            (lambda q: q.scores(targets), prepared),  # noqa: B023
            (lambda q: q.rough_scores(targets), prepared),  # noqa: B023
            (lambda q: opal.align(q, database, mode="score", algorithm="sw"), queries),  # noqa: B023
        ]
        exact, rough, theirs = (cells / best_time(lambda job=job: list(map(*job)), 3) for job in jobs)
        row(name, exact, rough, theirs, exact / theirs, rough / theirs)


def networks():
    """Vectors of proteins that were not seen before, on one core."""
    heading("scorer", "residues a second")
    for name, count in ("context", 300), ("esm2-8m", 20), ("esm2", 8):
        scorer, letters = load_scorer(name).local, [each.letters for each in sample(PROTEINS, count + 1)]
        scorer.steps(letters[:1])
        row(name, round(sum(map(len, letters[1:])) / timed(partial(scorer.steps, letters[1:]))[0]))


def prediction():
    heading("prediction, residues a second", "ours", "hhmake", "ratio")
    provider = load_provider(PUBLISHED_CRF)
    for length in 300, 3000:
        protein = next(record for record in PROTEINS if len(record.letters) >= length)
        protein = protein._replace(letters=protein.letters[:length])
        command = "hhmake", "-i", write_fasta(WORK / "one.fa", [protein]), "-o", WORK / "one.hhm", "-v", 0
        ours = length / best_time(lambda protein=protein: provider.predict(protein.letters), 20)
        theirs = length / min(run(*command, "-pcm", 1, "-pca", 1) for _ in range(3))
        row(f"{length} residues", round(ours), round(theirs), ours / theirs)


def whole_search():
    heading("whole process, E <= 10", "threads", "blastp, s", "crf", "ratio", "context", "ratio")
    test40, uniprot = DATA / "scop/test40.fa", write_fasta(WORK / "uniprot.fa", PROTEINS)
    few = write_fasta(WORK / "few.fa", sample(records(UNIPROT / "QUERY.fasta.gz"), 50))
    run(*CTXSCORE, "search", few, few)
    for name, queries, targets in (
        ("test40 against itself", test40, test40),
        ("50 against 20,000 UniProt", few, uniprot),
    ):
        for threads in 1, 2:
            command = *CTXSCORE, "search", queries, targets, "--threads", threads, "--scorer"
            crf, context = run(*command, "crf"), run(*command, "context")
            options = "-outfmt", 6, "-num_threads", threads, "-mt_mode", int(threads > 1 and queries == test40)
            theirs = run("blastp", "-query", queries, "-db", blast_database(targets), *options)
            row(name, threads, theirs, crf, theirs / crf, context, theirs / context)


def aligner():
    heading("prepared pair", "mode", "score, us", "stock", "ratio", "align, us", "stock", "ratio")
    for length in 30, 300, 3000:
        target, query = [record.letters[:length] for record in PROTEINS if len(record.letters) >= length][:2]
        for mode in "local", "global":
            cells, repeats = [], 3 if length > 1000 else 100
            for job in (lambda a, t, q: a.score(t, q)), (lambda a, t, q: a.align(t, q)[0]):
                ours, stock = (
                    1e6 * best_time(lambda job=job, each=each, pair=(target, query): job(each, *pair), repeats)
                    for each in (ContextAligner(mode=mode), PairwiseAligner("blastp", mode=mode))
                )
                cells += [round(ours, 1), round(stock), stock / ours]
            row(f"{length} x {length}", mode, *cells)


def start_up():
    heading("second run", "seconds", "import numba, Bio.Align", "ratio")
    files = [write_fasta(WORK / f"{k}.fa", [records("scop/test40.fa")[k]]) for k in range(2)]
    ours = min(run(*CTXSCORE, "align", *files) for _ in range(6))
    floor = min(run(sys.executable, "-c", "import numba, Bio.Align") for _ in range(6))
    row("ctxscore align", ours, floor, ours / floor)


if __name__ == "__main__":
    run_sections(scan, vector_scan, networks, prediction, whole_search, aligner, start_up)
