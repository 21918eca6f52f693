"""Our heads on the real ESM-2 models."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pyhmmer
import pytest
from numpy.testing import assert_allclose
from support import EXAMPLES, GLOBINS, PROTEINS, QUERY, STRUCTURES, fasta, require

from bio_ctxscore import (
    ContextAligner,
    ContextBuilder,
    ProfileHMM,
    SettingError,
    Template,
    index,
    load_provider,
    load_scorer,
    predict_structure,
    search,
)
from bio_ctxscore.context import esm
from bio_ctxscore.scoring.sides import Comparison

SMALL = "facebook/esm2_t6_8M_UR50D"
TARGETS = GLOBINS + [protein for protein in PROTEINS[:15] if protein not in GLOBINS]


def loaded(name):
    require(find_spec("torch") and find_spec("transformers"), "the extra [esm]")
    provider = load_provider(name)
    try:
        provider.encoder.load()
    except SettingError as error:
        require(False, f"a download: {error}")
    return provider


@pytest.fixture(scope="module")
def provider():
    return loaded("esm2-8m")


@pytest.mark.parametrize("own_kernels", [True, False])
def test_our_forward_pass_equals_the_librarys(provider, monkeypatch, own_kernels):
    from transformers import AutoTokenizer, EsmModel

    monkeypatch.setattr(provider.encoder, "_own_kernels", own_kernels)
    model, tokens = EsmModel.from_pretrained(SMALL).requires_grad_(False), AutoTokenizer.from_pretrained(SMALL)
    sequences, norm = [QUERY.letters, QUERY.letters[5:], "MKXBZUOW", "A"], model.encoder.emb_layer_norm_after
    for letters, ours in zip(sequences, provider.encoder.embed(sequences), strict=True):
        theirs = model(**tokens(letters, return_tensors="pt")).last_hidden_state[0, 1:-1].numpy()
        assert_allclose(ours[:, 320:] * norm.weight.numpy() + norm.bias.numpy(), theirs, atol=0.02)


def test_a_protein_past_the_window_is_read_in_parts(provider):
    letters = "".join(protein.letters for protein in PROTEINS)[:2100]
    starts = esm.window_starts(len(letters))
    assert (starts[0], starts[-1] + esm.WINDOW) == (0, len(letters))
    assert np.diff(starts).max() <= esm.WINDOW - 256
    whole, first, last = provider.encoder.embed([letters, letters[: esm.WINDOW], letters[-esm.WINDOW :]])
    assert_allclose(whole[: starts[1]], first[: starts[1]], atol=1e-3)
    assert_allclose(whole[-300:], last[-300:], atol=1e-3)


def test_search_and_index_find_the_globins(provider, tmp_path, ctxscore):
    (hits,) = search(QUERY, TARGETS, scorer="esm2-8m", evalue=0.01)
    assert {hit.target for hit in hits} == set(GLOBINS)
    ctxscore("index", fasta(tmp_path / "t.fa", TARGETS), "-o", tmp_path / "db", "--scorer", "esm2-8m")
    assert list(search(QUERY, tmp_path / "db", evalue=0.01)) == [hits]
    index(TARGETS, tmp_path / "other")
    assert list(search(QUERY, tmp_path / "other", scorer=SMALL, evalue=0.01)) == [hits]


def test_it_serves_wherever_a_provider_does(provider, ctxscore):
    amino, globins = pyhmmer.easel.Alphabet.amino(), {protein.id for protein in GLOBINS}
    query, *targets = (
        pyhmmer.easel.TextSequence(name=p.id, sequence=p.letters).digitize(amino) for p in [GLOBINS[0], *TARGETS]
    )
    (hits,) = pyhmmer.phmmer([query], targets, builder=ContextBuilder(amino, provider="esm2-8m"), E=0.01)
    assert {hit.name for hit in hits} == globins
    (hits,) = search(GLOBINS[0], map(ProfileHMM.from_sequence, TARGETS), scorer="esm2-8m", evalue=0.01)
    assert {hit.target.id for hit in hits} == globins
    assert ContextAligner(scorer="esm2-8m").posteriors(GLOBINS[0], QUERY).max(axis=0).mean() > 0.6
    assert predict_structure(QUERY, predictor="esm2-8m").secondary_structure.count("H") > 0.6 * len(QUERY.letters)
    pssm = "profile", EXAMPLES / "query.fa", "--format", "pssm"
    assert ctxscore(*pssm, "--provider", "esm2-8m") != ctxscore(*pssm)


def test_a_folder_gets_the_heads_of_its_size(provider, tmp_path):
    from transformers import EsmForMaskedLM

    with pytest.raises(SettingError, match=r"config\.json"):
        load_provider(tmp_path)
    EsmForMaskedLM.from_pretrained(SMALL).save_pretrained(tmp_path)
    assert_allclose(load_provider(tmp_path).predict(QUERY), provider.predict(QUERY), atol=1e-4)


def test_threading_with_the_default_model():
    loaded("esm2")
    template = Template.from_file(STRUCTURES / "1A8O.cif.gz")
    query = "ADVKQGPTEPYADFINRLLAAIEAQPVDPEVKEILLRQLAFQNANPDCQRALRPLGGTLEEYIRACQDV"
    assert ContextAligner(scorer="threading-esm2").align(template, query)[0].counts().identities >= 20
    assert next(search([query], STRUCTURES, scorer="threading-esm2"))[0].target.id == "1A8O"


@pytest.mark.parametrize(("name", "width"), [("esm2-8m", 320), ("esm2", 480), ("esm2-150m", 640)])
def test_each_model_has_heads_that_fit_it(name, width):
    heads = load_provider(name)
    assert len(heads.network.layers[0]) == 22 + 2 * width + 1
    assert heads.encoder.name == f"esm2:{heads.encoder.model}"
    assert heads.encoder.model.lower() in esm.REVISIONS
    assert all(channel.calibration for channel in load_scorer(name).channels(Comparison()))


def test_without_the_extra_the_error_says_how_to_install_it():
    script = "import sys; sys.modules['torch'] = None; from bio_ctxscore.cli import main; sys.exit(main())"
    command = "align", *[EXAMPLES / "query.fa"] * 2, "--scorer", "esm2"
    result = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert 'pip install ".[esm]"' in result.stderr


def test_heads_train_from_the_command_line(provider, rng, tmp_path, ctxscore):
    from support import family

    (tmp_path / "families").mkdir()
    for k, protein in enumerate(PROTEINS[:4]):
        (tmp_path / f"families/{k}.a3m").write_text(family(rng, protein.letters[:80], 30))
    data = STRUCTURES / "1A8O.cif.gz", "--profiles", tmp_path / "families", "--embeddings", tmp_path / "states"
    ctxscore("train", "heads", SMALL, *data, "--epochs", 150, "--width", 32, "-o", tmp_path / "heads.npz")
    template = Template.from_file(data[0])
    predicted = predict_structure(template.letters, predictor=tmp_path / "heads.npz").secondary_structure
    assert np.mean(np.array(list(predicted)) == np.array(list(template.three_states))) > 0.9
    assert len(list((tmp_path / "states").iterdir())) == 5
