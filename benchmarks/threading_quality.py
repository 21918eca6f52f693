"""Threading: the paper's tables on our data, the bundled model, fold recognition and HMMs from structures."""

import numpy as np
import pyhmmer
from Bio.Align import PairwiseAligner
from common import (
    DATA,
    best_time,
    first,
    heading,
    judge_alignments,
    judge_search,
    pairs,
    row,
    run_sections,
    sample,
    timed,
    triples,
)
from hmmer import AMINO, NULL, digital

from bio_ctxscore import ContextAligner, ContextBuilder, Template, search
from bio_ctxscore.scoring.features import FEATURE_SETS, feature_set
from bio_ctxscore.scoring.threader import ThreadingScorer
from bio_ctxscore.training import read_proteins, read_references, train_threading
from bio_ctxscore.training.alignment_svm import AlignmentProblem, describe_references

FILES = [*(f"scop/{part}40.fa" for part in ("train", "validation", "test")), "scop/structure.tsv.gz"]
PROTEINS = read_proteins(DATA / name for name in [*FILES, "homstrad/domains.tsv.gz"])
TRAIN, VALIDATION = (read_references([DATA / f"scop/{part}_pairs.tsv"], PROTEINS) for part in ("train", "validation"))
TEST = pairs("scop/test_pairs.tsv")
DOMAINS = [PROTEINS[name] for name in read_proteins([DATA / "scop/structure.tsv.gz"], ["test"])]
RICHEST = FEATURE_SETS[3]
GRID = 0.004, 0.015, 0.06, 0.25


def judged(scorer, mode, rows=TEST):
    aligner = ContextAligner(scorer=scorer, mode=mode)
    return judge_alignments(rows, lambda target, query: first(aligner.align(PROTEINS[target], PROTEINS[query].letters)))


def fitted(name, references, values, loss="q"):
    """Yield the weights for each C. As in the paper, alignments are local and every pair weighs the same."""
    problem = AlignmentProblem(feature_set(name), loss)
    cases = describe_references(problem.features, references)
    solver = problem.solver(cases, np.full(len(cases), 1 / len(cases)), 64)
    return problem, [solver.solve(c, 0.01) for c in values]


def paper():
    """Table 1 and Figure 3, Table 2, and the two losses. Training takes 2,000 of the train pairs."""
    some = sample(TRAIN, 2000)
    heading("features", *(f"validation Q, C = {c}" for c in GRID), "test Q, local", "global")
    for name in FEATURE_SETS[:4]:
        problem, solutions = fitted(name, some, GRID)
        held_out = describe_references(problem.features, VALIDATION)
        accuracies = [problem.accuracy(weights, held_out) for weights in solutions]
        best = ThreadingScorer(name, solutions[np.argmax(accuracies)])
        row(name, *accuracies, judged(best, "local")["q"], judged(best, "global")["q"])
    chosen = [GRID[np.argmax(accuracies)]]
    heading("trained on", *(f"test Q, class {letter}" for letter in "abcd"))
    by_class = {letter: [r for r in some if r.group[0] == letter] for letter in "abcd"}
    models = {
        f"{k} ({len(part)} pairs)": ThreadingScorer(RICHEST, fitted(RICHEST, part, chosen)[1][0])
        for k, part in by_class.items()
    }
    for name, model in (models | {"all": best}).items():
        row(name, *(judged(model, "local", [r for r in TEST if r["group"][0] == letter])["q"] for letter in "abcd"))
    heading("loss", "Q", "Q4", "precision", "F1")
    row("q", *judged(best, "local").values())
    row("q4", *judged(ThreadingScorer(RICHEST, fitted(RICHEST, some, chosen, "q4")[1][0]), "local").values())


def training_time():
    """The richest set on all train pairs, with every default: two values of C, and calibration."""
    import resource

    seconds, model = timed(lambda: train_threading(TRAIN, validation=VALIDATION, features=RICHEST, mode="local"))
    heading("pairs", "minutes on one core", "peak GB", "test Q, local")
    row(len(TRAIN), seconds / 60, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, judged(model, "local")["q"])


def bundled():
    heading("pairs", "scorer", "mode", "Q", "Q4", "precision", "F1")
    for name in "scop", "homstrad":
        rows = pairs(f"{name}/test_pairs.tsv")
        for scorer, mode in (
            ("blosum62", "global"),
            ("library", "global"),
            ("crf", "global"),
            ("threading", "global"),
            ("threading", "local"),
        ):
            row(name, scorer, mode, *judged(scorer, mode, rows).values())
        aligner = ContextAligner()
        figures = judge_alignments(rows, lambda t, q, a=aligner: a.align_accurately(PROTEINS[t], PROTEINS[q].letters))
        row(name, "threading", "global, accurate", *figures.values())
    template, query = (
        Template.from_annotation(d.letters[:300], d.secondary_structure[:300], d.accessibility[:300])
        for d in [domain for domain in DOMAINS if len(domain) >= 300][:2]
    )
    stock = PairwiseAligner("blastp")
    ours = best_time(lambda: aligner.align(template, query.letters)[0], 50)
    theirs = best_time(lambda: stock.align(template.letters, query.letters)[0], 50)
    heading("300 x 300 align, us", "stock", "ratio")
    row(1e6 * ours, 1e6 * theirs, theirs / ours)


def fold_recognition():
    heading(f"{len(DOMAINS)} annotated test domains", "tp@1%", "tp@10%", "roc5", "false hits at E <= 0.01", "0.1", "1")
    for scorer in "context", "threading":
        results = search([domain.profile for domain in DOMAINS], DOMAINS, scorer=scorer, evalue=30)
        figures = judge_search(DOMAINS, triples(results))
        row(scorer, *(figures[key] for key in ("tp@1%", "tp@10%", "roc5", "fp@0.01", "fp@0.1", "fp@1")))


def structure_hmms():
    heading("hmmsearch with models from", "tp@1%", "tp@10%", "roc5")
    for name, sources in ("sequences", [domain.profile for domain in DOMAINS]), ("templates", DOMAINS):
        models = (ContextBuilder(AMINO).build(source, NULL)[0] for source in sources)
        results = pyhmmer.hmmsearch(models, digital(DOMAINS), cpus=1, E=100)
        figures = judge_search(DOMAINS, [(hits.query.name, hit.name, hit.evalue) for hits in results for hit in hits])
        row(name, figures["tp@1%"], figures["tp@10%"], figures["roc5"])


if __name__ == "__main__":
    run_sections(training_time, paper, bundled, fold_recognition, structure_hmms)
