"""Our annotation of structure files beside mkdssp's, and the predictor beside the true annotation."""

import gzip
import subprocess
import tarfile

import numpy as np
from common import DATA, WORK, heading, homstrad, row, run, run_sections, sample, timed

from bio_ctxscore import InputError, Profile, predict_structure
from bio_ctxscore.structure import Template, read_templates
from bio_ctxscore.training import read_proteins


def structure_files():
    """The real files, and a sample of HOMSTRAD's bare ATOM records with the lines that mkdssp insists on."""
    (folder := WORK / "structures").mkdir(exist_ok=True)
    for path in sorted((DATA / "files/structures").iterdir()):
        (folder / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    header = b"HEADER" + b" " * 74 + b"\nCRYST1    1.000    1.000    1.000  90.00  90.00  90.00 P 1           1\n"
    with tarfile.open(DATA / "homstrad/test_templates.tar.xz") as archive:
        for member in sample([member for member in archive if member.isfile()], 12):
            (folder / member.name.split("/")[-1]).write_bytes(header + archive.extractfile(member).read())
    return sorted(folder.iterdir())


def by_residue(templates):
    return {
        (t.chain or "A", number): values
        for t in templates
        for number, *values in zip(
            t.residue_numbers, t.three_states, t.secondary_structure, t.accessibility, strict=True
        )
    }


def dssp():
    ours, theirs, seconds, skipped = [], [], [], []
    read_templates(DATA / "files/structures/1aki.cif.gz")
    for path in structure_files():
        try:
            their_time = run("mkdssp", "--output-format", "dssp", path, WORK / "one.dssp", stderr=subprocess.DEVNULL)
            reference, (our_time, templates) = (
                read_templates(WORK / "one.dssp"),
                timed(lambda p=path: read_templates(p)),
            )
        except subprocess.CalledProcessError, InputError:
            skipped.append(path.name)
            continue
        seconds.append((our_time, their_time))
        mine, other = by_residue(templates), by_residue(reference)
        ours += [mine[key] for key in other if key in mine]
        theirs += [other[key] for key in other if key in mine]
    agreement = [float(np.mean([a[k] == b[k] for a, b in zip(ours, theirs, strict=True)])) for k in (0, 1)]
    correlation = np.corrcoef([a[2] for a in ours], [b[2] for b in theirs])[0, 1]
    heading(
        "files", "residues", "three states", "eight states", "accessibility r", "ours, s", "mkdssp, s", "least ratio"
    )
    row(len(seconds), len(ours), *agreement, correlation, *np.sum(seconds, axis=0), min(b / a for a, b in seconds))
    print("\nRefused by either side:", *skipped)


def _accuracy(cases):
    predictions = [(predict_structure(query), template) for query, template in cases]
    states = [
        a == b for p, t in predictions for a, b in zip(p.secondary_structure, t.three_states, strict=True) if b != "?"
    ]
    guess, truth = np.hstack([(p.accessibility, t.accessibility) for p, t in predictions])
    return len(cases), float(np.mean(states)), np.corrcoef(guess[~np.isnan(truth)], truth[~np.isnan(truth)])[0, 1]


def predictor():
    heading("input", "proteins", "Q3", "accessibility r")
    for split in "validation", "test":
        domains = read_proteins([DATA / "scop/structure.tsv.gz"], [split]).values()
        row(f"SCOP {split}, sequence", *_accuracy([(domain.letters, domain) for domain in domains]))
    known = read_proteins([DATA / "homstrad/domains.tsv.gz"], ["test"]).values()
    by_letters = {protein.letters: protein for protein in known if isinstance(protein, Template)}
    profiles = [p for p in map(Profile.from_file, sorted(homstrad("test").iterdir())) if p.letters in by_letters]
    row("HOMSTRAD test, sequence", *_accuracy([(p.letters, by_letters[p.letters]) for p in profiles]))
    row("HOMSTRAD test, alignment", *_accuracy([(p, by_letters[p.letters]) for p in profiles]))


if __name__ == "__main__":
    run_sections(dssp, predictor)
