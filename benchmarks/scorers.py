"""The bundled scorers and those on ESM-2, beside HH-suite's published model. ESM-2's states are kept in work/."""

import re
from dataclasses import replace

import numpy as np
import pyhmmer
from common import (
    DATA,
    PUBLISHED_CRF,
    SEARCH_KEYS,
    WORK,
    first,
    heading,
    judge_alignments,
    pairs,
    records,
    row,
    run_sections,
    sample,
    search_figures,
    triples,
)
from hmmer import AMINO, digital
from pyhmmer.plan7 import Builder

from bio_ctxscore import ContextAligner, ContextBuilder, load_provider, load_scorer, search
from bio_ctxscore.scoring.pairwise import aligned_pairs
from bio_ctxscore.training import read_proteins
from bio_ctxscore.training.embeddings import StoringEncoder

DOMAINS = records("scop/test20.fa")
PROTEINS = read_proteins(DATA / name for name in ("scop/test40.fa", "scop/structure.tsv.gz", "homstrad/domains.tsv.gz"))


def storing(provider):
    if not getattr(provider, "encoder", None):
        return provider
    return provider.with_encoder(StoringEncoder(provider.encoder, WORK / "embeddings"))


def scorer_named(name):
    if name == "threading-esm2":
        own = load_scorer(name)
        return replace(own, provider=storing(own.provider))
    return name if name.startswith("threading") else storing(load_provider(name))


def aligned(name, mode, rows):
    aligner = ContextAligner(scorer=scorer_named(name), mode=mode)
    return judge_alignments(rows, lambda target, query: first(aligner.align(PROTEINS[target], PROTEINS[query].letters)))


def _search_and_align(names, **options):
    heading("scorer", *SEARCH_KEYS, "global Q", "local Q", "precision")
    for name in names:
        hits = triples(search(DOMAINS, DOMAINS, scorer=scorer_named(name), **options))
        whole, local = (aligned(name, mode, pairs("scop/test_pairs.tsv")) for mode in ("global", "local"))
        row(name, *search_figures(DOMAINS, hits), whole["q"], local["q"], local["precision"])


def exhaustive():
    """test20 against itself without filters, and the test pairs."""
    _search_and_align(["context"], evalue=60, prefilter=False)


def default():
    """The same with filters and up to E = 1, which cuts roc5 short."""
    _search_and_align(["context"], evalue=1)


def one_sided():
    _search_and_align(["blosum62", "crf", "library", PUBLISHED_CRF], evalue=1)


def esm2():
    _search_and_align(["esm2-8m", "esm2"], evalue=1)


def esm2_150m():
    _search_and_align(["esm2-150m"], evalue=1)


def phmmer():
    heading("phmmer's builder on test20", *SEARCH_KEYS)
    for name in "stock", "context", "esm2":
        builder = Builder(AMINO) if name == "stock" else ContextBuilder(AMINO, provider=scorer_named(name))
        results = pyhmmer.phmmer(digital(DOMAINS), digital(DOMAINS), builder=builder, cpus=1, E=100)
        row(
            name,
            *search_figures(DOMAINS, [(hits.query.name, hit.name, hit.evalue) for hits in results for hit in hits]),
        )


def threading():
    heading("scorer", "global Q", "Q4", "precision", "F1", "local Q", "precision")
    for name in "threading", "threading-esm2":
        whole, local = (aligned(name, mode, pairs("scop/test_pairs.tsv")) for mode in ("global", "local"))
        row(name, *whole.values(), local["q"], local["precision"])


def _reference(pair):
    partners, places = {}, np.zeros(2, int)
    for count, step in re.findall(r"(\d+)([MDI])", pair["cigar"]):
        if step == "M":
            partners |= {places[0] + k: places[1] + k for k in range(int(count))}
        places += int(count) * (step != "I"), int(count) * (step != "D")
    return partners


def _cases(kind, pair, rng):
    """Return the target and the query, how far each was moved, and the query's stretch that has a reference."""
    target, query = (PROTEINS[pair[side]].letters for side in ("target", "query"))
    if kind == "whole":
        return target, query, (0, 0), (0, len(query))
    if kind == "fragment":
        start = rng.integers(max(len(query) - 40, 0) + 1)
        return target, query[start : start + 40], (0, -start), (0, min(40, len(query)))
    # Each gets two neighbours of different folds.
    by_fold = {
        record.description.rsplit(".", 2)[0]: record.letters for record in sample(DOMAINS, 12, rng.integers(1 << 30))
    }
    a, b, c, d = list(by_fold.values())[:4]
    return a + target + b, c + query + d, (len(a), len(c)), (len(c), len(c) + len(query))


def close():
    """HOMSTRAD's pairs at 30-90% identity, which no sequence scorer was trained on."""
    kinds = (
        ("whole", "global"),
        ("whole", "local"),
        ("fragment", "global"),
        ("fragment", "local"),
        ("three domains", "local"),
    )
    heading(
        "identity", "case", "mode", "Q: blosum62", "context", "pairs outside, mean / share over 30: blosum62", "context"
    )
    for low, high in (0.3, 0.5), (0.5, 0.9):
        chosen = sample([r for r in pairs("homstrad/train_pairs.tsv") if low <= float(r["identity"]) < high], 200)
        for kind, mode in kinds:
            accuracies, overruns = [], []
            for name in "blosum62", "context":
                aligner, rng, right, outside = ContextAligner(scorer=name, mode=mode), np.random.default_rng(0), [], []
                for pair in chosen:
                    target, query, (dt, dq), (start, stop) = _cases(kind, pair, rng)
                    true = {(t + dt, q + dq) for t, q in _reference(pair).items() if start <= q + dq < stop}
                    paths = (aligned_pairs(each.coordinates.T) for each in aligner.align(target, query))
                    found = {cell for path in paths for cell in zip(*path, strict=True)}
                    right += [len(true & found) / len(true)] if true else []
                    outside.append(sum(not start <= q < stop for _, q in found))
                accuracies.append(float(np.mean(right)))
                overruns.append(
                    f"{np.mean(outside):.1f} / {np.mean(np.array(outside) > 30):.3f}" if any(outside) else ""
                )
            row(f"{low:.0%}-{high:.0%}", kind, mode, *accuracies, *overruns)


if __name__ == "__main__":
    run_sections(exhaustive, default, one_sided, esm2, esm2_150m, phmmer, threading, close)
