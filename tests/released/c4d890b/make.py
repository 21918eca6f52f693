"""Store small files of the kinds that came with two-sided scores, and what this version computes from them."""

import json
from pathlib import Path

import numpy as np
from pyhmmer.easel import Alphabet, TextSequence
from pyhmmer.plan7 import Background, Builder

from bio_ctxscore import ContextAligner, ProfileHMM, Template, index, load_provider, load_scorer, read_hmms, search
from bio_ctxscore.alphabet import AMINO_ACIDS
from bio_ctxscore.formats.fasta import read_fasta
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.scoring.two_sided import TwoSidedScorer
from bio_ctxscore.training import train_network, train_scorer, train_threading
from bio_ctxscore.training.proteins import Reference

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "examples"
(query,), proteins = read_fasta(EXAMPLES / "query.fa"), list(read_fasta(EXAMPLES / "proteins.fa"))
globins = [protein for protein in proteins if "globin" in protein.description.lower()]
chosen = globins[:2] + proteins[:1]
structures = [EXAMPLES / f"structures/{name}.cif.gz" for name in ("1A8O", "1A7G")]
templates = [Template.from_file(path) for path in structures]
rng, teacher = np.random.default_rng(0), load_provider("context")


def mutated_pair(protein, group=""):
    """The protein against a copy with likely substitutions, and without three residues in the middle."""
    odds = teacher.predict(protein.letters).astype(float)
    letters = "".join(
        rng.choice(list(AMINO_ACIDS), p=row / row.sum()) if rng.random() < 0.7 else letter
        for letter, row in zip(protein.letters, odds, strict=True)
    )
    half = len(letters) // 2
    copy = SequenceRecord(f"{protein.id}_copy", protein.description, letters[:half] + letters[half + 3 :])
    return Reference.from_cigar(protein, copy, f"{half}M3D{len(letters) - half - 3}M", group)


def rounded(values):
    return np.round(np.asarray(values, float), 5).tolist()


def found(targets, **options):
    return [[hit.target.id, hit.bits, hit.evalue] for hit in next(search(query, targets, evalue=1e9, **options))]


index(chosen, HERE / "sequences.db")
index(chosen, HERE / "sequences-crf.db", scorer="crf")
index(structures, HERE / "structures.db")

amino, redoxin = Alphabet.amino(), next(protein for protein in proteins if "Glutaredoxin" in protein.description)
with open(HERE / "stock.hmm", "wb") as file:
    hmm = Builder(amino).build(TextSequence(name="stock", sequence=redoxin.letters).digitize(amino), Background(amino))
    hmm[0].command_line = None  # It would name this script's folder.
    hmm[0].write(file)
family = next(search(query, proteins)).to_alignment()
models = [ProfileHMM.from_alignment(family), *read_hmms(HERE / "stock.hmm"), ProfileHMM.from_sequence(proteins[0])]
index(models, HERE / "models.db")

readings = teacher.read_sequences(protein.letters for protein in proteins)
labels = [(protein.letters, reading.probabilities) for protein, reading in zip(proteins, readings, strict=True)]
train_network(templates * 4, [], labels=labels, width=16, rounds=40).save(HERE / "network.npz")

# Each protein stands for a fold of its own.
others = [protein for protein in proteins[:80] if protein not in globins and len(protein.letters) > 40]
domains = [protein._replace(description=f"d.{number}.1.1") for number, protein in enumerate(others, 1)]
references = [mutated_pair(domain) for domain in domains[:50] for _ in range(3)]
known = domains[:50] + [reference.query._replace(id=f"copy_{k}") for k, reference in enumerate(references)]
# So small a model cannot find remote globins unless it is shown them.
kin = [protein._replace(description="a.1.1.1") for protein in (query, *globins)]
aligner = ContextAligner(mode="global")
references += [Reference.from_alignment(a, b, aligner.align(a, b)[0]) for a in kin for b in kin if a != b] * 4
known += kin
scorer = train_scorer(load_provider(HERE / "network.npz"), references, known, domains[50:], width=32, rounds=12)
scorer.save(HERE / "scorer.npz")
scorer = load_provider(HERE / "scorer.npz")

pairs = [mutated_pair(template, f"{template.id}_{k}") for template in templates for k in range(6)]
train_threading(pairs, features="vectors", provider=scorer, c=0.06, calibrate=False).save(HERE / "threading.npz")

copy = mutated_pair(templates[0]).query.letters
threaded = ContextAligner(scorer=load_scorer(HERE / "threading.npz"), mode="global").align(templates[0], copy)[0]
peptide, short = query.letters[:6], query.letters[:20]
expected = {name: rounded(load_provider(HERE / f"{name}.npz").predict(peptide)) for name in ("network", "scorer")}
expected["peptide"] = peptide
expected["targets"] = [list(protein) for protein in chosen]
expected["models"] = [[model.id, model.description, model.letters] for model in models]
expected["model_rows"] = [len(model.profile.alignment.matches) if model.profile.alignment else 0 for model in models]
expected["structures"] = [[each.id, each.description, each.letters, each.secondary_structure] for each in templates]
expected["hits"] = {name: found(HERE / f"{name}.db") for name in ("sequences", "sequences-crf", "models", "structures")}
expected["ranked"] = found(proteins, scorer=HERE / "scorer.npz")[: len(globins) + 2]
expected["steps"] = {"letters": short, "vectors": TwoSidedScorer(scorer, is_local=True).steps([short])[0].tolist()}
expected["threaded"] = {"query": copy, "coordinates": threaded.coordinates.tolist(), "score": float(threaded.score)}
(HERE / "expected.json").write_text(json.dumps(expected) + "\n")
assert {name for name, *_ in expected["ranked"][: len(globins)]} == {globin.id for globin in globins}
