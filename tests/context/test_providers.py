import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import EXAMPLES, QUERY, family, hhmake, published

from bio_ctxscore import ContextAligner, InputError, Profile, ProfileScorer, SettingError, load_provider, search
from bio_ctxscore.alphabet import BACKGROUND
from bio_ctxscore.context.mixture import CRF, ContextLibrary, softmax


@pytest.mark.parametrize("name", ["context", "crf", "library", "blosum62", "PAM70"])
def test_predictions_are_probabilities_that_favour_the_residue(name):
    predicted = load_provider(name).predict(QUERY.letters)
    assert_allclose(predicted.sum(axis=1), 1, atol=1e-5)
    own = (predicted / BACKGROUND)[np.arange(len(predicted)), Profile.from_alignment(QUERY).frequencies.argmax(1)]
    assert np.median(own) > 2


def test_context_changes_a_residues_scores():
    leucines = load_provider("crf").predict(QUERY.letters)[np.array(list(QUERY.letters)) == "L"]
    assert np.ptp(leucines, axis=0).max() > 0.05


@pytest.mark.parametrize("name", ["context_data.crf", "context_data.lib"])
@pytest.mark.parametrize("rows", [1, 30])
def test_published_models_agree_with_hhmake(rng, tmp_path, name, rows):
    path = tmp_path / "query.a3m"
    path.write_text(family(rng, QUERY.letters[:60] + "XBZUXXX" + QUERY.letters[60:], rows))
    expected, _ = hhmake(path, "-pcm", 1, "-pca", 1, "-cs", published(name), "-diff", 0)
    assert_allclose(load_provider(published(name)).predict(Profile.from_file(path)), expected, atol=1e-3)


def small_model(rng, suffix):
    if suffix == ".crf":
        return CRF(rng.normal(size=9), rng.normal(size=(9, 13, 20)), rng.normal(size=(9, 20)))
    return ContextLibrary(softmax(rng.normal(size=9)), softmax(rng.normal(size=(9, 13, 20))))


@pytest.mark.parametrize("suffix", [".crf", ".lib"])
def test_written_models_work_here_and_in_hhmake(rng, tmp_path, suffix):
    model = small_model(rng, suffix)
    expected = model.predict(QUERY)
    for name in f"model{suffix}", f"model{suffix}.gz", "model.npz":
        model.save(tmp_path / name)
        assert_allclose(load_provider(tmp_path / name).predict(QUERY), expected, atol=1e-3)
    theirs, _ = hhmake(EXAMPLES / "query.fa", "-pcm", 1, "-pca", 1, "-cs", tmp_path / f"model{suffix}")
    assert_allclose(theirs, expected, atol=1e-3)


@pytest.mark.parametrize("name", ["model.crf", "model.npz", "model.crf.gz", "model.crf.xz"])
def test_a_truncated_model_is_refused(rng, tmp_path, name):
    path = tmp_path / name
    small_model(rng, ".crf").save(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=name):
        load_provider(path)


def test_newer_and_pickled_models_are_refused(tmp_path):
    np.savez(tmp_path / "new.npz", kind="crf", format_version=99)
    np.savez(tmp_path / "pickled.npz", kind="crf", format_version=1, bias=np.array([{}]))
    for name, words in ("new.npz", "upgrade"), ("pickled.npz", "plain arrays"):
        with pytest.raises(InputError, match=words):
            load_provider(tmp_path / name)


def test_admixture_and_offset_follow_the_equations():
    profile = Profile.from_alignment(QUERY)
    mixed = 0.4 * profile.frequencies + 0.6 * load_provider("crf").predict(QUERY)
    scores = ProfileScorer("crf", admixture=0.6, offset=-0.25).pssms([QUERY])[0].values[:, :20]
    assert_allclose(scores, 2 * (np.log2(mixed / BACKGROUND) - 0.25), atol=1 / 30)
    deep = Profile("p", "", "A", np.eye(20)[:1], np.array([7.0]))
    assert deep.admix(np.eye(20)[1:2], 0.9, 5)[0, :2] == pytest.approx([0.55, 0.45])


def test_another_package_can_register_a_provider_and_a_scorer(tmp_path, monkeypatch):
    (tmp_path / "guest.py").write_text(
        "from bio_ctxscore import load_provider, load_scorer\n"
        "def provider(): return load_provider('library')\n"
        "def scorer(): return load_scorer('pam70')\n"
    )
    (info := tmp_path / "guest-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: guest\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[bio_ctxscore.providers]\nmine = guest:provider\n[bio_ctxscore.scorers]\nyours = guest:scorer\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for name, twin in ("mine", "library"), ("yours", "pam70"):
        assert ContextAligner(scorer=name).score(QUERY, QUERY) == ContextAligner(scorer=twin).score(QUERY, QUERY)
        assert list(search(QUERY, [QUERY], scorer=name)) == list(search(QUERY, [QUERY], scorer=twin))


def test_a_provider_that_breaks_its_contract_is_named():
    class Short:
        def predict(self, query):
            return np.full((2, 20), 0.05)

    with pytest.raises(SettingError, match="Short"):
        ContextAligner(scorer=Short()).score("ACD", "ACD")
