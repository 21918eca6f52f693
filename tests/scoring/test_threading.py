import io
import pickle
from functools import partial

import numpy as np
import pytest
from Bio import Align
from Bio.PDB import PDBParser
from numpy.testing import assert_allclose
from pyhmmer.easel import Alphabet
from pyhmmer.plan7 import Background
from support import GLOBINS, PROTEINS, QUERY, STRUCTURES, fasta, mutated

from bio_ctxscore import (
    ContextAligner,
    ContextBuilder,
    InputError,
    SettingError,
    Template,
    load_provider,
    predict_structure,
    search,
)
from bio_ctxscore.formats.a3m import parse_a3m
from bio_ctxscore.scoring.sides import Channel, Side

FILE = STRUCTURES / "1A7G.cif.gz"
TEMPLATE = Template.from_file(FILE)
# A remote relative, without residues 30 to 32.
RELATIVE = QUERY._replace(
    id="relative", letters=mutated(np.random.default_rng(1), TEMPLATE.letters[:30] + TEMPLATE.letters[33:], 0.5)
)


def test_the_predictor_mostly_agrees_with_a_real_structure():
    template = Template.from_file(STRUCTURES / "1A8O.cif.gz")
    predicted = predict_structure(template.letters)
    assert np.mean([a == b for a, b in zip(predicted.secondary_structure, template.three_states, strict=True)]) > 0.65
    assert np.corrcoef(predicted.accessibility, template.accessibility)[0, 1] > 0.4


def test_own_predictions_replace_ours_and_reach_the_score():
    states, aligner = TEMPLATE.three_states, ContextAligner()
    (annotated,) = parse_a3m(f">ss_pred\n{states}\n>q\n{TEMPLATE.letters}\n", "text", "")
    given = predict_structure(TEMPLATE.letters, secondary_structure=states)
    assert given.secondary_structure == predict_structure(annotated).secondary_structure == states
    wrong = predict_structure(TEMPLATE.letters, secondary_structure=states.translate(str.maketrans("HEC", "ECH")))
    assert aligner.score(TEMPLATE, annotated) == aligner.score(TEMPLATE, given) > aligner.score(TEMPLATE, wrong)
    exposed = predict_structure(TEMPLATE.letters, accessibility=TEMPLATE.accessibility)
    assert np.corrcoef(exposed.accessibility, TEMPLATE.accessibility)[0, 1] > 0.9
    with pytest.raises(InputError):
        predict_structure("MKT", secondary_structure=np.ones((3, 3)))


@pytest.mark.parametrize("mode", ["local", "global"])
def test_a_template_means_threading(mode):
    aligner = pickle.loads(pickle.dumps(ContextAligner(mode=mode)))
    alignment = aligner.align(TEMPLATE, RELATIVE)[0]
    assert alignment.score == ContextAligner(mode=mode, scorer="threading").score(TEMPLATE, RELATIVE)
    plain = ContextAligner(mode=mode, scorer="context")
    threaded, unthreaded = ([each.score(TEMPLATE, query) for query in PROTEINS[:5]] for each in (aligner, plain))
    assert threaded != unthreaded == [aligner.score(TEMPLATE.letters, query) for query in PROTEINS[:5]]
    assert {(15, 15), (60, 57)} <= set(map(tuple, alignment.indices.T.tolist()))
    assert aligner.posteriors(TEMPLATE, RELATIVE)[60].argmax() == 57


def test_settings_that_threading_cannot_honour():
    with pytest.raises(SettingError, match="gap scores"):
        ContextAligner(open_gap_score=-11).score(TEMPLATE, RELATIVE)
    with pytest.raises(SettingError, match="structure"):
        ContextAligner(scorer="threading").score("MKT", RELATIVE)
    with pytest.raises(SettingError, match="Template"):
        load_provider("structure").predict("MKT")


def test_align_shows_tracks_and_writes_models(tmp_path, ctxscore):
    command = "align", FILE, fasta(tmp_path / "q.fa", [RELATIVE])
    text, expected = ctxscore(*command), ContextAligner().align(TEMPLATE, RELATIVE)[0]
    assert f"target    {TEMPLATE.residue_numbers[0]:>6} " in text
    assert TEMPLATE.three_states[5:25] in text
    structure, sequence = (entry.splitlines() for entry in ctxscore(*command, "--format", "pir").split("\n\n"))
    first, last = TEMPLATE.residue_numbers[0], TEMPLATE.residue_numbers[-1]
    assert structure[:2] == [">P1;1A7G", f"structureX:1A7G.cif.gz:{first}:E:{last}:E::::"]
    assert ["".join(entry[2:]) for entry in (structure, sequence)] == [row + "*" for row in expected]
    model = PDBParser().get_structure("m", io.StringIO(ctxscore(*command, "--format", "pdb")))[0]["A"]
    assert_allclose(model[58]["CA"].coord, TEMPLATE.backbone[60, 1], atol=1e-3)
    assert Template.from_biopython(model).letters in RELATIVE.letters
    assert list(Align.read(io.StringIO(ctxscore(*command, "--format", "fasta")), "fasta")) == list(expected)
    assert "'A', 'B'" in ctxscore("align", STRUCTURES / "2BEG.pdb.gz", command[2], "--format", "pir", fails=True)


def test_fold_recognition_in_a_folder(tmp_path, ctxscore):
    (hits,) = search(RELATIVE, STRUCTURES, evalue=1e9)
    assert (hits[0].target.id, hits[0].target.residue_numbers[0], len(hits)) == ("1A7G", TEMPLATE.residue_numbers[0], 9)
    assert hits[0].evalue < 1e-3 < 0.1 < hits[1].evalue
    assert next(search(RELATIVE, TEMPLATE))[0].log_pvalue == hits[0].log_pvalue
    assert sum(map(len, search(PROTEINS, STRUCTURES, evalue=0.1))) <= 2 * 0.1 * len(PROTEINS)
    assert "target states" in ctxscore("search", fasta(tmp_path / "q.fa", [RELATIVE]), STRUCTURES, "--format", "text")
    assert "structure" in ctxscore("search", FILE, tmp_path / "q.fa", fails=True)


def test_an_hmm_from_a_template_knows_burial_and_loops(ctxscore):
    amino = Alphabet.amino()
    hmm = ContextBuilder(amino).build(TEMPLATE, Background(amino))[0]
    hmm.validate()
    assert_allclose(np.asarray(hmm.match_emissions)[1:], load_provider("structure").predict(TEMPLATE), atol=1e-5)
    opening = np.asarray(hmm.transition_probabilities)[:, 1]
    assert opening[TEMPLATE.three_states.index("CCC", 5) + 1] > 3 * opening[TEMPLATE.three_states.index("HHH") + 1]
    buried, exposed = (
        load_provider("structure").predict(
            Template.from_annotation(TEMPLATE.letters, TEMPLATE.three_states, [value] * len(TEMPLATE))
        )
        for value in (0, 0.8)
    )
    assert buried[:, [7, 9, 17]].mean() > 1.3 * exposed[:, [7, 9, 17]].mean()
    assert f"LENG  {len(TEMPLATE)}" in ctxscore("profile", FILE, "--format", "hmm")


def test_a_users_two_sided_scorer_aligns_and_searches():
    def vectors(records, sign):
        predictions = map(load_provider().predict, records)
        return [Side(np.column_stack([4 * each - 0.2, np.full(len(each), sign * 0.5)])) for each in predictions]

    class Profiles:
        def channels(self, comparison):
            return [Channel("profiles", partial(vectors, sign=1), partial(vectors, sign=-1), 1, -6, -1)]

    (hits,) = search(QUERY, [*PROTEINS, QUERY], scorer=Profiles())
    assert hits[0].target == QUERY
    assert hits[0].evalue < 1e-6
    assert sum(hit.evalue <= 1 for hit in hits) <= 1 + len(GLOBINS) + 2
    assert ContextAligner(scorer=Profiles()).align(QUERY, QUERY)[0].coordinates.tolist() == [[0, 140]] * 2
