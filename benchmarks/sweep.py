"""Every public function and command on tiny, usual and tenfold inputs, beside its peer where there is one.

Inputs are UniProt proteins that nothing was tuned on. `growth` is tenfold time over usual time; the job itself
grows tenfold unless its name says otherwise. Every call gets objects that have not seen its input.
"""

import os
import shutil
import subprocess
import tempfile
from functools import partial

import numpy as np
import pyhmmer
from Bio.Align import PairwiseAligner
from common import CTXSCORE, DATA, UNIPROT, WORK, heading, records, row, run, run_sections, sample, timed, write_fasta
from hmmer import AMINO, NULL, deep_alignment, digital
from matplotlib import pyplot
from skbio.alignment import pair_align_prot

from bio_ctxscore import (
    ContextAligner,
    ContextBuilder,
    Hits,
    Profile,
    ProfileHMM,
    Template,
    add_context_pseudocounts,
    index,
    load_provider,
    plot,
    predict_structure,
    read_hmms,
    search,
)
from bio_ctxscore.formats.alignments import read_alignments
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.plugins.skbio import distance_matrix, pair_align, to_tabular_msa

PROTEINS = sample([r for r in records(UNIPROT / "DB.fasta.gz") if not set(r.letters) & set("UOJ")], 6000, seed=11)
LETTERS = "".join(protein.letters for protein in PROTEINS)
RNG = np.random.default_rng(11)


def fresh(length):
    start = RNG.integers(len(LETTERS) - length)
    return SequenceRecord(f"p{start}", "", LETTERS[start : start + length])


def many(count, length=None):
    return [fresh(length) for _ in range(count)] if length else sample(PROTEINS, count, RNG.integers(1 << 30))


def saved(name, proteins):
    return write_fasta(WORK / f"sweep_{name}.fa", proteins)


def template(length):
    return Template.from_annotation(fresh(length), ("CCCHHHHHHHHHHCCCEEEEE" * length)[:length])


def _milliseconds(functions, make, size):
    """The median over up to nine new inputs, or as many as fit in a second. All functions get the same."""
    times = []
    while len(times) < 9 and np.sum(times) < 1:
        arguments = make(size)
        times.append([timed(partial(function, *arguments))[0] for function in functions])
    return 1000 * np.median(times, axis=0)


def table(title, jobs):
    """A job has three sizes, what makes its arguments from a size, our function of them, and maybe the peer's."""
    heading(title, "sizes", "tiny, ms", "usual", "tenfold", "growth", "peer / ours: tiny", "usual", "tenfold")
    for name, (sizes, make, *functions) in jobs.items():
        for function in functions:
            function(*make(sizes[0]))
        ours, *peer = np.transpose([_milliseconds(functions, make, size) for size in sizes]).tolist()
        row(name, sizes, *ours, ours[2] / ours[1], *(np.divide(peer[0], ours) if peer else [""] * 3))


def pairs():
    def two(length):
        return fresh(length).letters, fresh(length).letters

    def aligns(aligner):
        return lambda *pair: aligner.align(*pair)[0]

    def models(length):
        return ProfileHMM.from_sequence(fresh(length)), ProfileHMM.from_sequence(fresh(length))

    lengths, stock, local = (30, 300, 3000), PairwiseAligner("blastp", mode="local"), ContextAligner(mode="local")
    matrix = ContextAligner(scorer="blosum62", mode="local")
    table(
        "a new pair (job grows 100-fold)",
        {
            "score": (lengths, two, local.score, stock.score),
            "align": (lengths, two, aligns(local), aligns(stock)),
            "align, blosum62": (lengths, two, aligns(matrix), aligns(stock)),
            "align, known query": (lengths, lambda n: (fresh(n).letters, LETTERS[:n]), aligns(local), aligns(stock)),
            "match_scores": (lengths, two, local.match_scores),
            "posteriors": (lengths, two, local.posteriors),
            "align_accurately": (lengths, two, local.align_accurately),
            "pair_align": (lengths, two, pair_align, pair_align_prot),
            "pair_align, blosum62": (lengths, two, partial(pair_align, scorer="blosum62"), pair_align_prot),
            "threading": (lengths, lambda n: (template(n), fresh(n)), local.align),
            "HMM-HMM": (lengths, models, local.align),
            "align_repeats": (lengths, models, local.align_repeats),
        },
    )


def profiles():
    def one(length):
        return (digital([fresh(length)])[0],)

    def stock_hmm(length):
        return (stock.build(*one(length), NULL)[0],)

    def pfam_like(count):
        (path := WORK / "sweep.hhm").write_text(text * count)
        return (shutil.copy(path, WORK / f"sweep_{count}.hhm"),)

    def deep(rows):
        return (shutil.copy(deep_alignment(rows), WORK / f"sweep_{rows}.a3m"),)

    def alignment(rows):
        return list(read_alignments(deep_alignment(rows)))

    def model(length):
        return (ProfileHMM.from_sequence(fresh(length)),)

    lengths, stock, ours = (30, 300, 3000), pyhmmer.plan7.Builder(AMINO), ContextBuilder(AMINO)
    ProfileHMM.from_sequence(fresh(200)).save(WORK / "sweep.hhm")
    text, structures = (WORK / "sweep.hhm").read_text(), sorted((DATA / "files").rglob("*.cif*"), key=os.path.getsize)
    table(
        "profiles and models",
        {
            "predict, context": (lengths, one, load_provider().predict),
            "predict, crf": (lengths, one, load_provider("crf").predict),
            "predict_structure": (lengths, one, predict_structure),
            "build": (lengths, one, lambda s: ours.build(s, NULL), lambda s: stock.build(s, NULL)),
            "add_context_pseudocounts": (lengths, stock_hmm, add_context_pseudocounts),
            "Profile.from_file, rows": (
                (10, 1000, 10_000),
                deep,
                Profile.from_file,
                lambda path: run("hhmake", "-i", path, "-o", WORK / "one.hhm", "-v", 0),
            ),
            "build_msa, rows": ((10, 1000, 10_000), alignment, lambda msa: ours.build_msa(msa, NULL)),
            "ProfileHMM.from_alignment, rows": ((10, 1000, 10_000), alignment, ProfileHMM.from_alignment),
            "to_tabular_msa, rows": ((10, 1000, 10_000), alignment, to_tabular_msa),
            "ProfileHMM.save": (lengths, model, lambda each: each.save(WORK / "one.hhm")),
            "to_pyhmmer": (lengths, model, ProfileHMM.to_pyhmmer),
            "read_hmms, models": ((1, 30, 300), pfam_like, lambda path: list(read_hmms(path))),
            "structure files, by size": (
                (2, len(structures) // 2, -1),
                lambda k: ([structures[k]],),
                lambda p: index(p, WORK / "sweep.db"),
            ),
        },
    )


def _blastp(queries, targets):
    run("makeblastdb", "-in", targets, "-dbtype", "prot", "-out", WORK / "sweep.blast")
    run(
        "blastp",
        "-query",
        queries,
        "-db",
        WORK / "sweep.blast",
        "-outfmt",
        6,
        "-num_threads",
        2,
        stderr=subprocess.DEVNULL,
    )


def _search_jobs(ours):
    def files(size, queries, targets):
        return saved(f"q{size}", queries), saved(f"t{size}", targets)

    return {
        "one against many": ((5, 600, 6000), lambda n: files(n, [fresh(300)], many(n)), ours, _blastp),
        "many against one": ((5, 100, 1000), lambda n: files(n, many(n), [fresh(300)]), ours, _blastp),
        "one against many short": ((5, 2000, 20_000), lambda n: files(n, [fresh(300)], many(n, 25)), ours, _blastp),
        "three long each (100-fold)": ((100, 1000, 10_000), lambda n: files(n, many(3, n), many(3, n)), ours, _blastp),
    }


def searches():
    def found(*sides, **options):
        return list(search(*sides, **options))

    jobs, counts = _search_jobs(found), (5, 50, 500)
    jobs |= {f"{name}, crf": job for name, job in _search_jobs(partial(found, scorer="crf")).items()}
    jobs["against models"] = counts, lambda n: (fresh(300), list(map(ProfileHMM.from_sequence, many(n, 200)))), found
    jobs["against structures"] = counts, lambda n: (fresh(300), [template(200) for _ in range(n)]), found
    jobs["deep query, rows"] = (10, 1000, 10_000), lambda n: (deep_alignment(n), PROTEINS[:600]), found
    jobs["three iterations"] = (5, 600, 6000), lambda n: (PROTEINS[0], PROTEINS[:n]), partial(found, iterations=3)
    jobs["index"] = (5, 50, 500), lambda n: (many(n), WORK / "sweep.db"), index
    jobs["distance_matrix (100-fold)"] = (3, 15, 150), lambda n: (many(n),), distance_matrix
    table("search in Python", jobs)


def results():
    def hits(count):
        return list(search(PROTEINS[0], [PROTEINS[0]] * count, scorer="crf"))

    def drawn(function):
        def draw(*arguments):
            figure = function(*arguments).figure
            figure.savefig(WORK / "sweep.png")
            pyplot.close(figure)

        return draw

    counts, lengths = (5, 100, 1000), (30, 300, 3000)
    table(
        "results and plots",
        {
            "to_dataframe": (counts, hits, Hits.to_dataframe),
            "save_alignment": (counts, hits, lambda each: each.save_alignment(WORK / "sweep.a3m")),
            "hits_along_query": (counts, hits, drawn(plot.hits_along_query)),
            "logo": ((3, 30, 300), lambda n: (fresh(n),), drawn(plot.logo)),
            "pair_map (100-fold)": (lengths, lambda n: (fresh(n), fresh(n)), drawn(plot.pair_map)),
            "threading_tracks (100-fold)": (lengths, lambda n: (template(n), fresh(n)), drawn(plot.threading_tracks)),
        },
    )


def commands():
    def ctxscore(*words):
        return lambda *files: run(*CTXSCORE, words[0], *files, *words[1:])

    def proteins(count):
        return (saved(count, many(count)),)

    jobs = {"search, one against many": _search_jobs(ctxscore("search"))["one against many"]}
    jobs["align"] = (1, 30, 300), lambda n: (saved("one", many(1)), *proteins(n)), ctxscore("align")
    jobs["profile"] = (1, 20, 200), proteins, ctxscore("profile", "--format", "hmm")
    jobs["index"] = (1, 50, 500), proteins, ctxscore("index", "-o", WORK / "sweep.db")
    table("commands", jobs)


def first_run():
    heading("command", "first run, s", "second")
    for command in "align", "search":
        with tempfile.TemporaryDirectory() as cache:
            words = *CTXSCORE, command, saved("one", PROTEINS[:1]), saved("few", PROTEINS[:40])
            row(command, *(run(*words, env=os.environ | {"NUMBA_CACHE_DIR": cache}) for _ in range(2)))


if __name__ == "__main__":
    run_sections(pairs, profiles, searches, results, commands, first_run)
