"""What users stored with a released version still opens, whole."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import QUERY, STRUCTURES

from bio_ctxscore import ContextAligner, InputWarning, Template, load_provider, predict_structure, search

STORED = Path(__file__).parent / "released"
EXPECTED = json.loads((STORED / "expected.json").read_text())
TEMPLATE = Template.from_file(STRUCTURES / "1A8O.cif.gz")


@pytest.mark.parametrize("name", ["library", "crf"])
def test_context_models_predict_the_same(name):
    assert_allclose(load_provider(STORED / f"{name}.npz").predict(QUERY.letters[:6]), EXPECTED[name], atol=1e-4)


def test_a_database_of_sequences_gives_the_hits_of_its_sequences():
    targets = [QUERY._make(fields) for fields in EXPECTED["targets"]]
    with pytest.warns(InputWarning, match="index it again"):
        (hits,) = search(QUERY, STORED / "sequences.db", evalue=1e9)
    assert hits == next(search(QUERY, targets, evalue=1e9))
    (hits,) = search(QUERY, STORED / "sequences.db", scorer="blosum62", evalue=1e9)
    assert_allclose([hit.bits for hit in hits], EXPECTED["bits"], atol=1.5)  # The calibration may be refitted.


def test_a_database_of_models_finds_the_globins():
    (hits,) = search(QUERY, STORED / "models.db", evalue=1e9)
    found = sorted(hits, key=lambda hit: hit.target_index)
    assert [[hit.target.id, hit.target.description, hit.target.letters] for hit in found] == EXPECTED["targets"]
    assert [hit.evalue < 0.03 for hit in found] == [True, True, False]


def test_structure_models_open():
    aligner = ContextAligner(scorer=STORED / "threading.npz")
    assert aligner.align(TEMPLATE, TEMPLATE.letters[5:])[0].coordinates.tolist() == EXPECTED["threaded"]
    assert next(search([TEMPLATE.letters], STRUCTURES, scorer=STORED / "threading.npz"))[0].target.id == "1A8O"
    own = load_provider(STORED / "structure.npz").predict(TEMPLATE)[np.arange(len(TEMPLATE)), TEMPLATE.profile.codes]
    assert own.mean() > 0.15
    assert_allclose(predict_structure(QUERY, predictor=STORED / "predictor.npz").states.sum(axis=1), 1, atol=1e-5)
