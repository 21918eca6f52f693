"""ContextBuilder beside pyhmmer's stock builder, and profiles beside hhmake."""

import tracemalloc

import numpy as np
import pyhmmer
from common import (
    DATA,
    UNIPROT,
    WORK,
    best_time,
    heading,
    homstrad,
    records,
    relation,
    row,
    run,
    run_sections,
    sample,
    write_fasta,
)
from pyhmmer.easel import Alphabet, DigitalSequenceBlock, TextMSA, TextSequence
from pyhmmer.plan7 import Background, Builder

from bio_ctxscore import ContextBuilder, Profile, add_context_pseudocounts, load_provider
from bio_ctxscore.alphabet import BACKGROUND, decode
from bio_ctxscore.formats.alignments import read_alignments
from bio_ctxscore.formats.records import SequenceRecord

AMINO = Alphabet.amino()
NULL = Background(AMINO)


def digital(entries):
    return DigitalSequenceBlock(AMINO, [TextSequence(name=r.id, sequence=r.letters).digitize(AMINO) for r in entries])


def cut_alignment(family, rows):
    """The master and a seeded choice of the other rows, as a pyhmmer alignment."""
    (msa,) = read_alignments(homstrad() / f"{family.id}.a3m")
    if rows:
        msa = msa.subset(np.array([0, *sample(range(1, len(msa.matches)), rows - 1)]))
    sequences = [TextSequence(name=str(k), sequence=text) for k, text in enumerate(msa.gapped_rows())]
    return TextMSA(name=family.id, sequences=sequences).digitize(AMINO)


def true_at_false(models, families, domains, limits=(10, 100)):
    """True hits, pooled over the models, that rank above that many false ones."""
    classes = {record.id: record.description for record in (*families, *domains)}
    results = pyhmmer.hmmsearch(models, digital(domains), cpus=1, E=100)
    ranked = sorted((hit.evalue, relation(classes[hits.query.name], classes[hit.name]) or 0, hits.query.name, hit.name)
                    for hits in results for hit in hits
                    if relation(classes[hits.query.name], classes[hit.name]) is not None)  # fmt: skip
    true = np.array([entry[1] for entry in ranked], bool)
    return [int(true[np.cumsum(~true) <= limit].sum()) for limit in limits]


def build_msa():
    families = records("homstrad/test_families.fa")
    domains = [record for part in ("train", "validation", "test") for record in records(f"scop/{part}40.fa")]
    heading("rows", "true hits at 10 and 100 false: stock", "ContextBuilder", "stock + add_context_pseudocounts")
    for rows in 2, 5, 20, None:
        alignments = [cut_alignment(family, rows) for family in families]
        stock = [Builder(AMINO).build_msa(msa.copy(), NULL)[0] for msa in alignments]
        ours = [ContextBuilder(AMINO).build_msa(msa, NULL)[0] for msa in alignments]
        added = [add_context_pseudocounts(model) for model in stock]
        row(rows or "all", *(true_at_false(models, families, domains) for models in (stock, ours, added)))


def evalues():
    """Stand-alone hmmsearch. The real targets are train-fold domains, and the models come from test folds."""
    rng, builder = np.random.default_rng(0), ContextBuilder(AMINO)
    real, families = records("scop/train40.fa"), records("homstrad/test_families.fa")
    random = [SequenceRecord(r.id, "", decode(rng.choice(20, len(r.letters), p=BACKGROUND))) for r in real]
    queries = sample(records("scop/test40.fa"), 225)
    classes = {record.id: record.description for record in (*real, *families, *queries)}
    sets = {
        "sequences": [builder.build(query, NULL)[0] for query in queries],
        "alignments": [builder.build_msa(cut_alignment(family, None), NULL)[0] for family in families],
        "alignments, stock builder": [Builder(AMINO).build_msa(cut_alignment(f, None), NULL)[0] for f in families],
    }
    heading("models from", "targets", "filters", "false hits a model at E <= 0.01", "0.1", "1")
    for name, models in sets.items():
        with open(WORK / "models.hmm", "wb") as file:
            for model in models:
                model.write(file)
        for kind, targets in ("random", random), ("unrelated real", real):
            for filters in [], ["--F1", 0.1, "--F2", 0.02, "--F3", 0.0003]:
                inputs = WORK / "models.hmm", write_fasta(WORK / "targets.fa", targets)
                run("hmmsearch", "--cpu", 0, "--noali", *filters, "--tblout", WORK / "hits.tbl", *inputs)
                hits = [line.split() for line in (WORK / "hits.tbl").read_text().splitlines() if line[0] != "#"]
                false = [
                    float(h[4]) for h in hits if kind == "random" or relation(classes[h[0]], classes[h[2]]) is False
                ]
                rates = [float(np.sum(np.array(false) <= limit) / len(models)) for limit in (0.01, 0.1, 1)]
                row(name, kind, "loose" if filters else "default", *rates)


def build_time():
    heading("job", "stock, ms", "ours, ms", "ours / stock")
    proteins = sorted(records(UNIPROT / "QUERY.fasta.gz"), key=lambda record: len(record.letters))
    families = sample(records("homstrad/test_families.fa"), 30)
    jobs = {
        "build, short": ("build", digital(proteins[:30])),
        "build, usual": ("build", digital(proteins[235:265])),
        "build, long": ("build", digital(proteins[-10:])),
        "build_msa, 5 rows": ("build_msa", [cut_alignment(family, 5) for family in families]),
        "build_msa, up to 200 rows": ("build_msa", [cut_alignment(family, None) for family in families]),
    }
    for name, (method, inputs) in jobs.items():
        stock, ours = (
            1000
            / len(inputs)
            * best_time(lambda build=build, inputs=inputs: [build(x.copy(), NULL) for x in inputs], 2)
            for build in (getattr(Builder(AMINO), method), getattr(ContextBuilder(AMINO), method))
        )
        row(name, stock, ours, ours / stock)


def deep_alignment(rows):
    """A real alignment's first rows. Past its depth, further rows are real ones with 10% of their residues redrawn."""
    (msa,) = read_alignments(DATA / "files/msas/1ake.a3m.gz")
    rng = np.random.default_rng(0)
    codes = msa.matches[np.arange(rows) % len(msa.matches)]
    donors = msa.matches[rng.integers(len(msa.matches), size=codes.shape), np.arange(codes.shape[1])]
    redrawn = (
        (rng.random(codes.shape) < 0.1) & (np.arange(rows)[:, None] >= len(msa.matches)) & (codes < 20) & (donors < 20)
    )
    entries = [SequenceRecord(f"row{k}", "", decode(line)) for k, line in enumerate(np.where(redrawn, donors, codes))]
    return write_fasta(WORK / "deep.a3m", entries)


def profile_time():
    """From the file to a profile, with each side's default filter."""
    heading("rows", "hhmake, ms", "ours, ms", "ratio", "with pseudocounts: hhmake", "ours", "ratio", "our peak, MB")
    provider = load_provider("crf")
    for rows in 100, 1000, 10_000, 100_000:
        path = deep_alignment(rows)
        command = "hhmake", "-i", path, "-o", WORK / "deep.hhm", "-v", 0, "-maxseq", 200_000
        theirs = [1000 * min(run(*command, *extra) for _ in range(2)) for extra in ([], ["-pcm", 2])]
        plain = 1000 * best_time(lambda path=path: Profile.from_file(path), 3)
        mixed = 1000 * best_time(lambda path=path: provider.predict(Profile.from_file(path)), 3)
        tracemalloc.start()
        Profile.from_file(path)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        row(rows, theirs[0], plain, theirs[0] / plain, theirs[1], mixed, theirs[1] / mixed, peak)


if __name__ == "__main__":
    run_sections(build_msa, evalues, build_time, profile_time)
