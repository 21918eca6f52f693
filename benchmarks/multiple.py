"""Multiple alignment beside MUSCLE 5, MAFFT, FAMSA and scikit-bio, on the half of the families that was not tuned on.

Each method's alignments are kept under work/multiple; delete a method's folder to run it again.
Times are CPU seconds on one thread.
"""

import os
import re
import resource
import subprocess
import tarfile
import zlib
from functools import cache, partial
from itertools import chain

import numpy as np
from common import (
    DATA,
    WORK,
    blastp,
    heading,
    row,
    run,
    run_sections,
    swissprot,
    tabular_hits,
    tool,
    write_fasta,
)

from bio_ctxscore import align_multiple
from bio_ctxscore.formats.fasta import read_fasta
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.inputs import as_alignment

FOLDER = WORK / "multiple"
JUDGE = tool("judge_multiple")
WORD, LONGEST_WHOLE, MOST_WHOLE_ROWS = 12, 1500, 15


def degapped(text):
    return re.sub("[^A-Z]", "", text.upper())


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f">{name}\n{text}\n" for name, text in rows))


def flanks_of(domains):
    """What stands before and after each domain in a Swiss-Prot protein that has its second and last but one words."""
    by_word, flanks = {}, {}
    for domain in domains:
        by_word.setdefault(domain[WORD : 2 * WORD], []).append(domain)
    for letters in (record.letters for record in read_fasta(swissprot()) if len(record.letters) <= LONGEST_WHOLE):
        for word in by_word.keys() & [letters[k : k + WORD] for k in range(len(letters))]:
            for domain in by_word[word]:
                start, last = letters.find(word) - WORD, letters.find(domain[-2 * WORD : -WORD])
                if abs(last + 2 * WORD - start - len(domain)) < 10:
                    flanks.setdefault(domain, (letters[: max(start, 0)], letters[last + 2 * WORD :]))
    return flanks


def make_whole():
    """Put the domains of both sets back into their proteins, and keep the families that at least double."""
    families = {path.name: JUDGE.read(path) for path in chain(references("ox"), references("sabre"))}
    flanks = flanks_of({degapped(text) for rows in families.values() for text in rows.values()})
    for family, rows in families.items():
        ends = [flanks.get(degapped(text), ("", "")) for text in rows.values()]
        width = max(len(part) for own in ends for part in own)
        whole = [
            f"{before.lower():.>{width}}{text}{after.lower():.<{width}}"
            for text, (before, after) in zip(rows.values(), ends, strict=True)
        ]
        if len(rows) <= MOST_WHOLE_ROWS and len(degapped("".join(whole))) >= 2 * len(degapped("".join(rows.values()))):
            write_rows(FOLDER / "whole" / family, zip(rows, whole, strict=True))


@cache
def references(name):
    if not (FOLDER / "ox").exists():
        for archive in "references", "balifam1000":
            with tarfile.open(DATA / "multiple" / f"{archive}.tar.xz") as file:
                file.extractall(FOLDER, filter="data")
    if name == "whole" and not (FOLDER / name).exists():
        make_whole()
    return sorted((FOLDER / name / ("ref" if name == "balifam1000" else "")).iterdir())


def half(name, reported=True):
    """OXBench's alignments of one family share a number, and so a half."""
    if name == "balifam1000":
        return references(name)[reported::2]
    keys = (re.match(r"sup_\d+|twi_\d+|_*\d+", path.name)[0].strip("_") for path in references(name))
    return [path for path, key in zip(references(name), keys, strict=True) if zlib.crc32(key.encode()) % 2 == reported]


def sequences_of(reference):
    """A reference's rows without gaps, or balifam's input. They are sorted by a hash, so the order tells nothing."""
    path = reference.parents[1] / "in" / reference.name if reference.parent.name == "ref" else reference
    rows = sorted(JUDGE.read(path).items(), key=lambda named: zlib.crc32(named[0].encode()))
    return [SequenceRecord(name, "", degapped(text)) for name, text in rows]


def by_program(command, records):
    source = write_fasta(FOLDER / "input.fa", records)
    with open(FOLDER / "output.afa", "w") as file:
        run(*(str(word).format(source) for word in command), stdout=file, stderr=subprocess.DEVNULL)
    return JUDGE.read(FOLDER / "output.afa").items()


def muscle(records):
    """Its manual advises Super5 past a few hundred sequences."""
    mode = "-align" if len(records) <= 300 else "-super5"
    return by_program(["muscle", mode, "{}", "-output", "/dev/stdout", "-threads", 1], records)


def mafft(records):
    mode = ["--localpair", "--maxiterate", 1000] if len(records) <= 300 else ["--auto"]
    return by_program(["mafft", *mode, "--amino", "--anysymbol", "{}"], records)


def famsa(records):
    from pyfamsa import Aligner, Sequence

    given = [Sequence(record.id.encode(), re.sub("[JOU]", "X", record.letters).encode()) for record in records]
    rows = {each.id.decode(): each.sequence.decode() for each in Aligner(threads=1).align(given)}
    return [(record.id, re.sub("[^-]", "{}", rows[record.id]).format(*record.letters)) for record in records]


def scikit_bio(records):
    from skbio.alignment import multi_align_prot

    path = multi_align_prot([re.sub("[JOU]", "X", record.letters) for record in records]).path
    return zip((record.id for record in records), path.to_aligned([record.letters for record in records]), strict=True)


def ours(scorer, records):
    rows = as_alignment(align_multiple(records, scorer=scorer, threads=1)).gapped_rows()
    return zip((record.id for record in records), rows, strict=True)


METHODS = {"muscle": muscle, "mafft": mafft, "famsa": famsa, "scikit-bio": scikit_bio}
METHODS |= {scorer: partial(ours, scorer) for scorer in ("blosum62", "context", "esm2")}


def cpu_seconds(function):
    start, result = sum(os.times()[:4]), function()
    return sum(os.times()[:4]) - start, result


def judged(method, name, reference):
    """Return the sum-of-pairs score, the column score and the seconds."""
    path = FOLDER / "aligned" / method / name / reference.name
    clock = path.with_name(f"{path.name}.seconds")
    if not clock.exists():
        seconds, rows = cpu_seconds(partial(METHODS[method], sequences_of(reference)))
        write_rows(path, rows)
        clock.write_text(str(seconds))
    return *JUDGE.judge(JUDGE.read(reference), JUDGE.read(path)), float(clock.read_text())


def _without_train_relatives(paths):
    """The families of which no sequence has a blastp hit at E <= 0.001 to a train domain."""
    rows = [each._replace(id=path.name) for path in paths for each in sequences_of(path)]
    found = blastp(write_fasta(FOLDER / "all.fa", rows), DATA / "scop/train40.fa", "-evalue", 0.001)[1]
    related = {query for query, _, _ in tabular_hits(found)}
    return [path for path in paths if path.name not in related]


def _table(methods, sets):
    heading("method", *(f"{title} ({len(paths)}): pairs / columns, seconds" for title, (_, paths) in sets.items()))
    for method in methods:
        figures = (np.array([judged(method, name, path) for path in paths]) for name, paths in sets.values())
        row(method, *("{:.3f} / {:.3f}, {:.0f}".format(*own[:, :2].mean(axis=0), own[:, 2].sum()) for own in figures))


def accuracy():
    sets = {name: (name, half(name)) for name in ("sabre", "ox", "whole")}
    sets |= {f"{name}, unseen": (name, _without_train_relatives(half(name))) for name in ("sabre", "ox")}
    _table(["muscle", "mafft", "famsa", "scikit-bio", "context"], sets)


def language_model():
    _table(["muscle", "context", "esm2"], {"sabre": ("sabre", half("sabre"))})


def balifam():
    _table(["famsa", "context", "muscle"], {"balifam1000": ("balifam1000", half("balifam1000"))})


def speed():
    """Sequences of one balifam family. Past its size, they come again with 15% of their residues redrawn."""
    family, rng = sequences_of(half("balifam1000")[0]), np.random.default_rng(0)

    def copy(k):
        letters = np.array(list(family[k % len(family)].letters))
        redrawn = (rng.random(len(letters)) < 0.15) & (k >= len(family))
        return SequenceRecord(f"s{k}", "", "".join(np.where(redrawn, rng.permutation(letters), letters)))

    list(ours("context", [copy(k) for k in range(200)]))  # Compiles.
    heading("sequences", "residues each", "ours, s", "peak GB so far", "MUSCLE 5, s", "ratio")
    for count in 10, 100, 1000, 10_000:
        records = [copy(k) for k in range(count)]
        own, peak = (
            cpu_seconds(partial(ours, "context", records))[0],
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        )
        theirs = cpu_seconds(partial(muscle, records))[0] if count <= 1000 else np.nan
        row(count, round(np.mean([len(each.letters) for each in records])), own, peak / 1e6, theirs, theirs / own)


def confidence():
    """The share of a core residue's pairs in our alignment that the reference has, by the residue's confidence."""
    stated, right = [], []
    for path in half("sabre")[::2] + half("ox")[::6]:
        reference, alignment = JUDGE.read(path), align_multiple(sequences_of(path))
        true = np.full(alignment.shape, -1)
        for own, member, places in zip(true, alignment.sequences, alignment.indices, strict=True):
            own[places >= 0] = [k if x.isupper() else -1 for k, x in enumerate(reference[member.id]) if x.isalpha()]
        for own, member, places in zip(true, alignment.sequences, alignment.indices, strict=True):
            others = (alignment.indices >= 0).sum(axis=0) - 1
            judged_here = (own >= 0) & (others > 0)
            stated += list(member.letter_annotations["confidence"][places[judged_here]])
            right += list(((true == own).sum(axis=0) - 1)[judged_here] / others[judged_here])
    heading("confidence", "residues", "right")
    bins = np.minimum(np.array(stated) * 5, 4).astype(int)
    for k in range(5):
        row(f"{k / 5}-{(k + 1) / 5}", (bins == k).sum(), float(np.mean(np.array(right)[bins == k])))


if __name__ == "__main__":
    run_sections(accuracy, language_model, balifam, speed, confidence)
