"""HMM-HMM comparison beside hhalign, hhsearch and hhblits, on one thread."""

import os
import re
import shutil
import subprocess
from itertools import pairwise

import numpy as np
from common import (
    CTXSCORE,
    WORK,
    heading,
    homstrad,
    judge_search,
    records,
    row,
    run,
    run_sections,
    sample,
    swissprot,
    tabular_hits,
    timed,
    triples,
)

from bio_ctxscore import HMMScorer, ProfileHMM, index, load_provider, search
from bio_ctxscore.alphabet import AMINO_ACIDS, BACKGROUND
from bio_ctxscore.context.mixture import ContextLibrary
from bio_ctxscore.formats.a3m import write_a3m
from bio_ctxscore.formats.alignments import read_alignments

ALL, TEST = records("homstrad/families.fa"), records("homstrad/test_families.fa")
QUIET = {"stderr": subprocess.DEVNULL}


def small_library():
    """BLOSUM62 as a context library. With its own library, cstranslate takes half an hour over the large database."""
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
        if len(list(folder.iterdir())) < 1000:  # The guide makes models of deep alignments only.
            run(
                "ffindex_apply",
                *a3m,
                "-i",
                hhm[1],
                "-d",
                hhm[0],
                "--",
                "hhmake",
                "-i",
                "stdin",
                "-o",
                "stdout",
                "-v",
                0,
                **QUIET,
            )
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


def hhsuite(program, path, prefix, *options):
    """Return the seconds taken, and (query, target, E-value)."""
    seconds = run(program, "-i", path, "-d", prefix, "-cpu", 1, "-v", 0, "-o", WORK / "out.hhr", *options, **QUIET)
    found = re.findall(r"^>(\S+).*\nProbab=\S+\s+E-value=(\S+)", (WORK / "out.hhr").read_text(), re.MULTILINE)
    return seconds, [(path.stem, name, float(evalue)) for name, evalue in found]


def agreement():
    """Neighbours in SCOP's order, so that related and unrelated pairs both occur."""
    scorer, families, errors = HMMScorer.hhsuite(), sorted(TEST, key=lambda family: family.description)[:201], []
    for family in families:
        ProfileHMM.from_file(homstrad() / f"{family.id}.a3m").with_pseudocounts().save(WORK / f"{family.id}.hhm")
    paths = [WORK / f"{family.id}.hhm" for family in families]
    for query, target in pairwise(paths):
        run("hhalign", "-i", query, "-t", target, "-norealign", "-v", 0, "-o", WORK / "out.hhr")
        ours = scorer.viterbi(*(scorer.prepare(ProfileHMM.from_file(path)) for path in (target, query))).bits
        errors.append(abs(ours - float(re.search(r"Score=(\S+)", (WORK / "out.hhr").read_text())[1])))
    heading("pairs", "largest difference from hhalign, bits", "pairs within 0.1")
    row(len(errors), max(errors), sum(error <= 0.1 for error in errors))


def _figures(families, hits, keys=("tp@1%", "tp@10%", "roc5", "fp@0.01", "fp@0.1", "fp@1")):
    figures = judge_search(families, hits)
    return [figures[key] for key in keys]


def families():
    """The 225 test families against all 715."""
    paths, prefix = sorted(homstrad("test").iterdir()), hhsuite_database(homstrad())
    index(homstrad(), WORK / "families.db")
    command = *CTXSCORE, "search", "--threads", 1, "-o", WORK / "ours.tsv"
    run(*command, paths[0], WORK / "families.db")
    ours = run(*command, homstrad("test"), WORK / "families.db")
    wide = "-E", 1000, "-p", 0, "-Z", 2000, "-B", 2000, "-norealign"
    theirs, hits = zip(*(hhsuite("hhsearch", path, prefix, *wide) for path in paths), strict=True)
    cells = sum(len(family.letters) for family in TEST) * sum(len(family.letters) for family in ALL) / 1e9
    heading("225 against 715, whole process", "ours", "hhsearch -norealign", "ratio")
    row("seconds", ours, sum(theirs), sum(theirs) / ours)
    row("GCUPS", cells / ours, cells / sum(theirs), sum(theirs) / ours)
    heading("families", "method", "tp@1%", "tp@10%", "roc5", "false hits at E <= 0.01", "0.1", "1")
    row(225, "hhsearch", *_figures(TEST, [hit for some in hits for hit in some])[:3], "", "", "")
    unaligned = {"scorer": HMMScorer(precision=None), "evalue": 100, "threads": 1}
    row(225, "ours", *_figures(TEST, triples(search(homstrad("test"), homstrad("test"), **unaligned))))
    row(715, "ours", *_figures(ALL, triples(search(homstrad(), WORK / "families.db", **unaligned))))


def pseudocounts():
    """The paper's Figure 5."""
    full = [next(read_alignments(path)) for path in sorted(homstrad("test").iterdir())]
    cut = [msa.subset(np.array([0, *sample(range(1, len(msa.matches)), 4)])) for msa in full]
    heading("pseudocounts", "roc5, full alignments", "5 rows", "without structure: full", "5 rows")
    for provider in "blosum62", "library", "crf":
        plain = HMMScorer(provider, precision=None, structure_weight=0, exposure_weight=0, two_sided=False)
        runs = ((scorer, side) for scorer in (HMMScorer(provider, precision=None), plain) for side in (full, cut))
        results = (search(side, side, scorer=scorer, evalue=30, threads=1) for scorer, side in runs)
        row(provider, *(judge_search(TEST, triples(each))["roc5"] for each in results))


def swissprot_families():
    """Alignments of 20,000 short Swiss-Prot proteins, each with its best hits among the others."""
    folder = WORK / "swissprot_families"
    if not folder.exists():
        proteins = sample([record for record in records(swissprot()) if 50 <= len(record.letters) <= 110], 20_000)
        (draft := WORK / "draft").mkdir(exist_ok=True)
        for hits in search(proteins, sample(proteins, 4000, seed=1), scorer="crf", evalue=1e-3, threads=1):
            with open(draft / f"{hits.query.id}.a3m", "w") as file:
                write_a3m(file, hits.to_alignment())
        draft.rename(folder)
    return folder


def large():
    folder = swissprot_families()
    indexing, _ = timed(lambda: index(folder, WORK / "large.db", threads=1))
    (asked := WORK / "asked").mkdir(exist_ok=True)
    for path in sample(sorted(folder.iterdir()), 60):
        (asked / path.name).write_text(path.read_text())
    command = *CTXSCORE, "search", asked, WORK / "large.db", "--threads", 1, "--evalue", 0.001, "-o", WORK / "ours.tsv"
    results = []
    for option in "--no-prefilter", "--prefilter":
        results.append((run(*command, option), {hit[:2] for hit in tabular_hits(WORK / "ours.tsv")}))
    (slow, everything), (fast, kept) = results
    prefix = hhsuite_database(folder)
    theirs = sum(hhsuite("hhblits", path, prefix, "-n", 1, "-E", 0.001)[0] for path in asked.iterdir())
    heading("index, s", "hits", "kept by the prefilter", "60 queries, exhaustive, s", "prefiltered", "hhblits", "ratio")
    row(indexing, len(everything), len(kept & everything) / len(everything), slow, fast, theirs, theirs / fast)


if __name__ == "__main__":
    run_sections(agreement, families, pseudocounts, large)
