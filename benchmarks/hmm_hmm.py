"""Families against families and sequences against HMMs, beside HH-suite and HMMER, on one thread."""

import os
import re
import shutil
import subprocess
from itertools import pairwise

import numpy as np
import pyhmmer
from common import (
    SEARCH_KEYS,
    WORK,
    heading,
    hmmer_hits,
    homstrad,
    ours,
    records,
    row,
    run,
    run_sections,
    search_figures,
    tabular_hits,
    triples,
    unpacked,
    write_fasta,
)

from bio_ctxscore import HMMScorer, ProfileHMM, index, load_provider, predict_structure, search
from bio_ctxscore.alphabet import AMINO_ACIDS, BACKGROUND
from bio_ctxscore.context.mixture import ContextLibrary
from bio_ctxscore.formats.alignments import read_alignments

DOMAINS, FAMILIES = records("scop/test20.fa"), unpacked("scop/test20_msas")
QUIET = {"stderr": subprocess.DEVNULL}


def small_library():
    """BLOSUM62 as a context library, for the column states that hhsearch requires but does not use."""
    probabilities = np.tile(BACKGROUND, (20, 13, 1))
    probabilities[:, 6] = load_provider("blosum62").predict(AMINO_ACIDS)
    ContextLibrary(BACKGROUND, probabilities).save(WORK / "small.lib")
    return WORK / "small.lib"


def hhsuite_database(folder):
    """Build one from a folder of A3M files as HH-suite's guide does: alignments, models and column states."""
    prefix = WORK / f"{folder.name}_hh"
    if not os.path.exists(f"{prefix}_cs219.ffindex"):
        a3m, hhm = ([f"{prefix}_{part}.ffdata", f"{prefix}_{part}.ffindex"] for part in ("a3m", "hhm"))
        run("ffindex_build", "-s", *a3m, f"{folder}/")
        hhmake = "hhmake", "-i", "stdin", "-o", "stdout", "-v", 0, "-nocontxt"
        run("ffindex_apply", *a3m, "-i", hhm[1], "-d", hhm[0], "--", *hhmake, **QUIET)
        run("ffindex_build", "-as", *hhm)
        states = "-x", 0.3, "-c", 4, "-D", small_library(), "-I", "a3m", "-b", "-f"
        states += "-i", f"{prefix}_a3m", "-o", f"{prefix}_cs219"
        run(
            shutil.which("cstranslate") or "/usr/libexec/hhsuite/cstranslate-avx2",  # Debian's own wrapper is broken.
            *states,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            **QUIET,
        )
    return prefix


def agreement():
    """Neighbours in SCOP's order, so that related and unrelated pairs both occur."""
    scorer, families, errors = (
        HMMScorer.hhsuite(),
        sorted(records("homstrad/test_families.fa"), key=lambda family: family.description)[:201],
        [],
    )
    for family in families:
        ProfileHMM.from_file(homstrad() / f"{family.id}.a3m").with_pseudocounts().save(WORK / f"{family.id}.hhm")
    paths = [WORK / f"{family.id}.hhm" for family in families]
    for query, target in pairwise(paths):
        run("hhalign", "-i", query, "-t", target, "-norealign", "-v", 0, "-o", WORK / "out.hhr")
        own = scorer.viterbi(*(scorer.prepare(ProfileHMM.from_file(path)) for path in (target, query))).bits
        errors.append(abs(own - float(re.search(r"Score=(\S+)", (WORK / "out.hhr").read_text())[1])))
    heading("pairs", "largest difference from hhalign, bits", "pairs within 0.1")
    row(len(errors), max(errors), sum(error <= 0.1 for error in errors))


def families():
    """test20's alignments against themselves."""
    heading("method", *SEARCH_KEYS)
    row("context", *search_figures(DOMAINS, triples(search(FAMILIES, FAMILIES, evalue=30, prefilter=False))))


def _with_secondary_structure():
    """The alignments with our predictions as their ss_pred and ss_conf, which hhsearch scores."""
    (folder := WORK / "test20_ss").mkdir(exist_ok=True)
    for path in FAMILIES.iterdir():
        predicted = predict_structure(next(read_alignments(path)))
        sure = "".join(map(str, ((predicted.states.max(axis=1) - 1 / 3) * 15).astype(int).clip(0, 9)))
        (folder / path.name).write_text(
            f">ss_pred\n{predicted.secondary_structure}\n>ss_conf\n{sure}\n{path.read_text()}"
        )
    return folder


def hhsearch():
    """Every twelfth family against all. Each program has its database, one process, no realignment and E <= 10."""
    folder, asked = _with_secondary_structure(), {domain.id for domain in DOMAINS[::12]}
    prefix, queries = hhsuite_database(folder), WORK / "asked"
    queries.mkdir(exist_ok=True)
    for name in asked:
        shutil.copy(folder / f"{name}.a3m", queries)
    for stale in WORK.glob("asked.ff*"):
        stale.unlink()
    run("ffindex_build", "-s", WORK / "asked.ffdata", WORK / "asked.ffindex", f"{queries}/")
    options = "-E", 10, "-p", 0, "-z", 0, "-b", 0, "-Z", 2000, "-B", 2000, "-norealign", "-cpu", 1, "-v", 0
    seconds = run("hhsearch_omp", "-i", WORK / "asked", "-d", prefix, "-o", WORK / "reports", *options, **QUIET)
    hits = [
        (re.search(r"Query +(\S+)", report)[1], name, float(evalue))
        for report in (WORK / "reports.ffdata").read_text().split("\0")[:-1]
        for name, evalue in re.findall(r"^>(\S+).*\nProbab=\S+\s+E-value=(\S+)", report, re.MULTILINE)
    ]
    heading("method", "seconds", *SEARCH_KEYS)
    row("hhsearch", seconds, *search_figures(DOMAINS, hits, asked))
    index(FAMILIES, WORK / "families.db")
    seconds, rows = ours(queries, WORK / "families.db")
    row("context", seconds, *search_figures(DOMAINS, tabular_hits(rows), asked))


def hmmscan():
    """test20's sequences against hmmbuild's models of its alignments. HMMER runs without its filters."""
    amino, models, rows = pyhmmer.easel.Alphabet.amino(), WORK / "test20.hmm", WORK / "test20.tbl"
    builder, background = pyhmmer.plan7.Builder(amino, architecture="hand"), pyhmmer.plan7.Background(amino)
    with open(models, "wb") as file:
        for path in sorted(FAMILIES.iterdir()):
            with pyhmmer.easel.MSAFile(path, "a2m", digital=True, alphabet=amino) as given:
                msa = given.read()
            msa.name = path.stem
            builder.build_msa(msa, background)[0].write(file)
    run("hmmpress", "-f", models)
    queries = DOMAINS[::3]
    path, asked = write_fasta(WORK / "third.fa", queries), {query.id for query in queries}
    run("hmmscan", "--cpu", 0, "--max", "--noali", "--tblout", rows, models, path)
    heading("method", *SEARCH_KEYS)
    row("hmmscan --max", *search_figures(DOMAINS, hmmer_hits(rows), asked))
    row("context", *search_figures(DOMAINS, triples(search(queries, models)), asked))


if __name__ == "__main__":
    run_sections(agreement, families, hhsearch, hmmscan)
