"""Alignments of remote homologues against structural references."""

from common import PUBLISHED_CRF, first, heading, judge_alignments, pairs, records, row, run_sections

from bio_ctxscore import ContextAligner, load_scorer

SEQUENCES = {record.id: record.letters for record in records("scop/test40.fa")}


def judged(align):
    return judge_alignments(
        pairs("scop/test_pairs.tsv"), lambda target, query: align(SEQUENCES[target], SEQUENCES[query])
    )


def optimal(scorer, mode):
    aligner = ContextAligner(scorer=scorer, mode=mode)
    return judged(lambda target, query: first(aligner.align(target, query)))


def scorers():
    heading("scorer", "mode", "Q", "Q4", "precision", "F1")
    for scorer in "blosum62", "library", "crf", PUBLISHED_CRF:
        for mode in "local", "global":
            row(scorer, mode, *optimal(scorer, mode).values())
    aligner = ContextAligner(scorer="crf", mode="local")
    for precision in 0.0, 0.3, 0.5:
        figures = judged(lambda target, query, p=precision: aligner.align_accurately(target, query, precision=p))
        row("crf", f"local, accurate, precision {precision}", *figures.values())


def offsets():
    """The paper's Figure 3B."""
    names = "blosum62", "library", "crf"
    heading("offset, bits", *(f"{name}: Q / precision" for name in names))
    for offset in -0.2, -0.1, -0.05, 0.0, 0.05, 0.1, 0.2:
        scorers = (
            load_scorer(name, offset=offset, open_gap_score=-12 if name == "blosum62" else -10) for name in names
        )
        row(offset, *("{q:.3f} / {precision:.3f}".format(**optimal(scorer, "local")) for scorer in scorers))


if __name__ == "__main__":
    run_sections(scorers, offsets)
