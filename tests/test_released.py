"""What users stored with a released version still opens, whole."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import GLOBINS, PROTEINS, QUERY, STRUCTURES

from bio_ctxscore import (
    ContextAligner,
    InputWarning,
    Template,
    load_provider,
    load_scorer,
    predict_structure,
    read_hmms,
    search,
)
from bio_ctxscore.formats.a3m import a3m_rows

STORED = Path(__file__).parent / "released"
EXPECTED = json.loads((STORED / "expected.json").read_text())
TWO_SIDED = STORED / "c4d890b"
THEIRS = json.loads((TWO_SIDED / "expected.json").read_text())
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
    assert hits == next(search(QUERY, targets, scorer="blosum62", evalue=1e9))


def test_a_database_of_models_finds_the_globins():
    with pytest.warns(InputWarning, match="index it again"):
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


def stored_targets(path, **options):
    with pytest.warns(InputWarning, match="index it again"):
        (hits,) = search(QUERY, path, evalue=1e9, **options)
    return sorted(hits, key=lambda hit: hit.target_index)


def assert_the_strong_hits_stay(hits, earlier):
    strong = {name for name, _, evalue in earlier if evalue < 1e-3}
    assert {hit.target.id for hit in hits if hit.evalue < 0.01} >= strong != set()


def test_databases_with_vectors_or_a_named_scorer_give_the_hits_of_their_sequences():
    targets = [QUERY._make(fields) for fields in THEIRS["targets"]]
    hits = stored_targets(TWO_SIDED / "sequences.db")
    assert [hit.target for hit in hits] == targets
    assert set(hits) == set(next(search(QUERY, targets, evalue=1e9)))
    assert_the_strong_hits_stay(hits, THEIRS["hits"]["sequences"])
    (hits,) = search(QUERY, TWO_SIDED / "sequences-crf.db", evalue=1e9)
    assert hits == next(search(QUERY, targets, scorer="crf", evalue=1e9))
    assert_the_strong_hits_stay(hits, THEIRS["hits"]["sequences-crf"])


def test_a_database_of_models_keeps_its_rows_and_emissions():
    hits = stored_targets(TWO_SIDED / "models.db")
    family, stock, _ = models = [hit.target for hit in hits]
    assert [[model.id, model.description, model.letters] for model in models] == THEIRS["models"]
    alignments = [model.profile.alignment for model in models]
    assert [len(each.matches) if each else 0 for each in alignments] == THEIRS["model_rows"]
    for row in a3m_rows(family.profile.alignment)[1:]:
        assert any(row.replace("-", "").upper() in globin.letters for globin in GLOBINS)
    (source,) = read_hmms(TWO_SIDED / "stock.hmm")
    assert np.corrcoef(stock.profile.frequencies.ravel(), source.profile.frequencies.ravel())[0, 1] > 0.9
    assert_the_strong_hits_stay(hits, THEIRS["hits"]["models"])
    redoxins = [protein for protein in PROTEINS if "Glutaredoxin 3" in protein.description]
    with pytest.warns(InputWarning, match="index it again"):
        found = search(redoxins, TWO_SIDED / "models.db", evalue=1e-6)
    assert [[hit.target.id for hit in hits] for hits in found] == [["stock"]] * len(redoxins) != []


def test_a_database_of_structures_gives_the_hits_of_its_files():
    hits = stored_targets(TWO_SIDED / "structures.db")
    found = [hit.target for hit in hits]
    assert [[t.id, t.description, t.letters, t.secondary_structure] for t in found] == THEIRS["structures"]
    for hit in hits:
        template = Template.from_file(STRUCTURES / f"{hit.target.id}.cif.gz")
        assert list(hit.target.residue_numbers) == list(template.residue_numbers)
        assert_allclose(hit.target.accessibility, template.accessibility, atol=1e-3)
        assert hit.bits == pytest.approx(next(search(QUERY, template))[0].bits, abs=0.01)


@pytest.mark.parametrize("name", ["network", "scorer"])
def test_networks_predict_the_same_and_can_be_saved_again(name, tmp_path):
    load_provider(TWO_SIDED / f"{name}.npz").save(tmp_path / "again.npz")
    for path in TWO_SIDED / f"{name}.npz", tmp_path / "again.npz":
        assert_allclose(load_provider(path).predict(THEIRS["peptide"]), THEIRS[name], atol=1e-4)
        assert next(search(QUERY, GLOBINS, scorer=path)) == next(
            search(QUERY, GLOBINS, scorer=TWO_SIDED / f"{name}.npz")
        )


def test_a_two_sided_scorer_keeps_its_vectors_and_finds_the_globins():
    scorer, (letters, earlier) = load_scorer(TWO_SIDED / "scorer.npz"), THEIRS["steps"].values()
    (vectors,) = scorer.vectors([QUERY._replace(letters=letters)])
    assert_allclose(vectors[:, 1:32], np.array(earlier)[:, 1:], atol=1)  # The first component is a constant.
    (hits,) = search(QUERY, PROTEINS, scorer=scorer)
    assert {hit.target for hit in hits[: len(GLOBINS)]} == set(GLOBINS)
    assert_the_strong_hits_stay(hits, THEIRS["ranked"])
    assert hits[len(GLOBINS)].evalue > 0.01
    assert ContextAligner(scorer=scorer).align(GLOBINS[0], QUERY)[0].counts().aligned > 120


def test_a_threading_scorer_on_those_vectors_aligns_the_same_and_searches(tmp_path):
    query, coordinates, score = THEIRS["threaded"].values()
    load_scorer(TWO_SIDED / "threading.npz").save(tmp_path / "again.npz")
    for path in TWO_SIDED / "threading.npz", tmp_path / "again.npz":
        alignment = ContextAligner(scorer=path).align(TEMPLATE, query)[0]
        assert (alignment.coordinates.tolist(), alignment.score) == (coordinates, pytest.approx(score, rel=0.01))
        assert next(search([query], STRUCTURES, scorer=path))[0].target.id == TEMPLATE.id
