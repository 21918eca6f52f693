"""Store one small file of each kind, and what this version computes from them."""

import json
from pathlib import Path

import numpy as np

from bio_ctxscore import ContextAligner, ProfileHMM, Template, index, load_provider, load_scorer, search
from bio_ctxscore.context.mixture import ContextLibrary
from bio_ctxscore.formats.fasta import read_fasta
from bio_ctxscore.training import train_predictor

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
(query,), proteins = read_fasta(EXAMPLES / "query.fa"), list(read_fasta(EXAMPLES / "proteins.fa"))
chosen = [protein for protein in proteins if "globin" in protein.description.lower()][:2] + proteins[:1]
templates = [Template.from_file(EXAMPLES / f"structures/{name}.cif.gz") for name in ("1A8O", "1A7G")]

index(chosen, HERE / "sequences.db")
index([ProfileHMM.from_sequence(protein) for protein in chosen], HERE / "models.db")
bundled = load_provider("library")
library = ContextLibrary(bundled.priors[:8], bundled.probabilities[:8])
library.save(HERE / "library.npz")
library.crf.save(HERE / "crf.npz")
train_predictor(templates, width=4, rounds=1).save(HERE / "predictor.npz")
load_provider("structure").save(HERE / "structure.npz")
load_scorer("threading").save(HERE / "threading.npz")

expected = {
    name: np.round(load_provider(HERE / f"{name}.npz").predict(query.letters[:6]).astype(float), 5).tolist()
    for name in ("library", "crf")
}
expected["targets"] = [list(protein) for protein in chosen]
expected["bits"] = [hit.bits for hit in next(search(query, HERE / "sequences.db", scorer="blosum62", evalue=1e9))]
expected["threaded"] = ContextAligner().align(templates[0], templates[0].letters[5:])[0].coordinates.tolist()
(HERE / "expected.json").write_text(json.dumps(expected) + "\n")
