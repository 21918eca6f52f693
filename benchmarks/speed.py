"""Speed of whole searches, the kernels, prediction and the aligner, beside each peer on one thread."""

import lzma
import sys
from functools import partial

import numpy as np
import parasail
import pyopal
from Bio.Align import PairwiseAligner
from common import (
    CTXSCORE,
    DATA,
    PUBLISHED_CRF,
    UNIPROT,
    WORK,
    best_time,
    blastp,
    heading,
    ours,
    records,
    row,
    run,
    run_sections,
    sample,
    swissprot,
    timed,
    write_fasta,
)

from bio_ctxscore import ContextAligner, index, load_provider, load_scorer, search
from bio_ctxscore.homology.filters import PSSM_GAPS, LetterScan
from bio_ctxscore.kernels.host import INSTRUCTION_SET
from bio_ctxscore.scoring.queries import query_of
from bio_ctxscore.scoring.sides import Comparison, Sides

PROTEINS = [record for record in records(UNIPROT / "DB.fasta.gz") if not set(record.letters) & set("UOJ")]


def _drawn(name, count, seed):
    return write_fasta(WORK / f"{name}.fa", sample(records(swissprot()), count, seed))


def searches():
    """Random Swiss-Prot proteins, as whole commands at E <= 0.01."""
    queries, targets, level = _drawn("queries", 100, 21), _drawn("targets", 20_000, 22), ("--evalue", 0.01)
    index(targets, database := WORK / "targets.db")
    ours(queries, queries, "--prefilter")  # Compiles.
    heading("job", "ours, s", "peer, s", "ratio", "our rows", "its rows")

    def compare(job, own, peer):
        row(job, own[0], peer[0], peer[0] / own[0], *(path.read_text().count("\n") for _, path in (own, peer)))

    peer = blastp(queries, targets, "-evalue", 0.01)
    compare("100 against 20,000, indexed", ours(queries, database, *level), peer)
    compare("the same, plain", ours(queries, targets, *level), peer)
    compare("the same, plain, crf", ours(queries, targets, *level, "--scorer", "crf"), peer)
    (models := WORK / "pfam300.hmm").write_bytes(lzma.decompress((DATA / "pfam/pfam300.hmm.xz").read_bytes()))
    index(models, database := WORK / "pfam300.db")
    proteins, rows = _drawn("proteins", 1000, 23), WORK / "pfam300.tbl"
    seconds = run("hmmsearch", "--cpu", 0, "--noali", "-E", 0.01, "-Z", 300, "--domtblout", rows, models, proteins)
    compare("1,000 against 300 Pfam models, indexed", ours(proteins, database, *level), (seconds, rows))


def recall():
    """The share of the exhaustive search's hits at E <= 0.001 that the filters keep, when that is the threshold."""
    sides = _drawn("queries", 100, 21), _drawn("targets", 20_000, 22)
    every, kept = (
        {
            (hits.query.id, hit.target.id): hit.identity
            for hits in search(*sides, evalue=1e-3, prefilter=on)
            for hit in hits
        }
        for on in (False, True)
    )
    heading("hits", "count", "kept")
    for name, own in ("all", every), ("under 25% identity", [pair for pair in every if every[pair] < 0.25]):
        row(name, len(own), sum(pair in kept for pair in own) / len(own))


def kernels():
    """Every target's score, with both sides encoded beforehand. The peers give Smith-Waterman under BLOSUM62."""
    targets, (close, _, remote) = PROTEINS[:2000], load_scorer().channels(Comparison())
    queries, letters, members = sample(targets, 8), [target.letters for target in targets], np.arange(len(targets))
    residues, vectors = (Sides.of(channel.targets(targets)) for channel in (close, remote))
    scans = [LetterScan(pssm.values / 2, *PSSM_GAPS) for pssm in remote.pssms(queries)]
    opal, database = pyopal.Aligner("BLOSUM62", gap_open=12, gap_extend=1), pyopal.Database(letters)
    jobs = {
        "ungapped filter": (lambda each: each.ungapped_bits(residues.codes[:, 0], residues.offsets), scans),
        "gapped filter": (lambda each: each.gapped_bits(residues.codes[:, 0], residues.offsets, members), scans),
        "Forward, letters": (
            lambda side: query_of(close, side).forward_each(residues, members),
            close.queries(queries),
        ),
        "Forward, vectors": (
            lambda side: query_of(remote, side).forward_each(vectors, members),
            remote.queries(queries),
        ),
        "pyopal": (lambda each: opal.align(each.letters, database, mode="score", algorithm="sw"), queries),
        "parasail": (
            lambda profile: [parasail.sw_striped_profile_sat(profile, each, 12, 1).score for each in letters],
            [parasail.profile_create_sat(query.letters, parasail.blosum62) for query in queries],
        ),
    }
    heading(f"kernel ({INSTRUCTION_SET})", "GCUPS")
    cells = sum(map(len, letters)) * sum(len(query.letters) for query in queries) / 1e9
    for name, job in jobs.items():
        row(name, cells / best_time(lambda job=job: list(map(*job, strict=False)), 2))


def networks():
    """Vectors of proteins that were not seen before."""
    heading("scorer", "residues a second")
    for name, count in ("context", 300), ("esm2-8m", 20), ("esm2", 8):
        scorer, proteins = load_scorer(name), sample(PROTEINS, count + 1)
        scorer.vectors(proteins[:1])
        row(
            name,
            round(sum(len(each.letters) for each in proteins[1:]) / timed(partial(scorer.vectors, proteins[1:]))[0]),
        )


def prediction():
    heading("prediction, residues a second", "ours", "hhmake", "ratio")
    provider = load_provider(PUBLISHED_CRF)
    for length in 300, 3000:
        protein = next(record for record in PROTEINS if len(record.letters) >= length)
        protein = protein._replace(letters=protein.letters[:length])
        command = "hhmake", "-i", write_fasta(WORK / "one.fa", [protein]), "-o", WORK / "one.hhm", "-v", 0
        own = length / best_time(lambda protein=protein: provider.predict(protein.letters), 20)
        theirs = length / min(run(*command, "-pcm", 1, "-pca", 1) for _ in range(3))
        row(f"{length} residues", round(own), round(theirs), own / theirs)


def aligner():
    heading("prepared pair", "mode", "score, us", "stock", "ratio", "align, us", "stock", "ratio")
    for length in 30, 300, 3000:
        target, query = [record.letters[:length] for record in PROTEINS if len(record.letters) >= length][:2]
        for mode in "local", "global":
            cells, repeats = [], 3 if length > 1000 else 100
            for job in (lambda a, t, q: a.score(t, q)), (lambda a, t, q: a.align(t, q)[0]):
                own, stock = (
                    1e6 * best_time(lambda job=job, each=each, pair=(target, query): job(each, *pair), repeats)
                    for each in (ContextAligner(mode=mode), PairwiseAligner("blastp", mode=mode))
                )
                cells += [round(own, 1), round(stock), stock / own]
            row(f"{length} x {length}", mode, *cells)


def start_up():
    heading("second run", "seconds", "import numba, Bio.Align", "ratio")
    files = [write_fasta(WORK / f"{k}.fa", [records("scop/test40.fa")[k]]) for k in range(2)]
    own = min(run(*CTXSCORE, "align", *files) for _ in range(6))
    floor = min(run(sys.executable, "-c", "import numba, Bio.Align") for _ in range(6))
    row("ctxscore align", own, floor, own / floor)


if __name__ == "__main__":
    run_sections(searches, recall, kernels, networks, prediction, aligner, start_up)
