"""A user's own encoder, and the names that model files record."""

import hashlib
import pickle
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import PROTEINS, STRUCTURES, family, random_protein, require

from bio_ctxscore import Profile, SettingError, load_provider
from bio_ctxscore.alphabet import encode
from bio_ctxscore.context.encoders import load_encoder
from bio_ctxscore.context.network import Network
from bio_ctxscore.context.neural import NeuralProvider
from bio_ctxscore.formats.arrays import read_model
from bio_ctxscore.training import train_heads
from bio_ctxscore.training.embeddings import StoringEncoder
from bio_ctxscore.training.labels import write_labels

SMALL = "facebook/esm2_t6_8M_UR50D"


class Mirror:
    """Shows each position the residue that is as far from the other end, which the heads cannot see themselves."""

    name, batch_residues = "mirror", 500

    def __init__(self):
        self.asked = []

    def embed(self, sequences):
        self.asked += sequences
        return [np.eye(32)[encode(letters[::-1])] for letters in sequences]


@pytest.fixture
def heads(rng):
    return NeuralProvider(Network([rng.normal(size=(22 + 32 + 1, 48)).astype(np.float32)], 0, ()), Mirror())


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (folder := tmp_path / "site/mirror-1.0.dist-info").mkdir(parents=True)
    (folder / "METADATA").write_text("Name: mirror\nVersion: 1.0\n")
    (folder / "entry_points.txt").write_text(f"[bio_ctxscore.encoders]\nmirror = {__name__}:Mirror\n")
    monkeypatch.syspath_prepend(folder.parent)


def test_a_users_encoder_trains_saves_and_reloads(rng, tmp_path):
    require(find_spec("torch"), "the extra [train]")
    unseen, *sequences = (random_protein(rng, 100) for _ in range(100))
    profiles = [Profile("", "", each, np.eye(20)[encode(each[::-1])], np.full(100, 9.0)) for each in sequences]
    trained = train_heads(Mirror(), [], profiles, width=32, epochs=60)
    trained.save(path := tmp_path / "heads.npz")
    predicted = load_provider(path, encoder=Mirror()).predict(unseen)
    assert_allclose(predicted, trained.predict(unseen), atol=0.01)
    assert np.mean(predicted.argmax(axis=1) == encode(unseen[::-1])) > 0.9


def test_a_registered_encoder_trains_from_the_command_line(installed, rng, tmp_path, ctxscore):
    require(find_spec("torch"), "the extra [train]")
    (tmp_path / "family.a3m").write_text(family(rng, PROTEINS[0].letters, 20))
    data = STRUCTURES / "1A8O.cif.gz", "--profiles", tmp_path / "family.a3m", "--embeddings", tmp_path / "store"
    options = "--epochs", 1, "--width", 8, "-o", tmp_path / "heads.npz"
    assert "heads epoch 1 of 1" in ctxscore("train", "heads", "mirror", *data, *options)
    provider = load_provider(tmp_path / "heads.npz")
    assert (provider.predict("MKV").shape, provider.encoder.asked) == ((3, 20), ["MKV"])
    assert "no encoder is registered as 'miror'" in ctxscore("train", "heads", "miror", *data, *options, fails=True)


def test_an_unknown_name_asks_for_the_object(heads, tmp_path):
    heads.save(path := tmp_path / "heads.npz")
    assert (read_model(path)[1]["format_version"], read_model(path)[1]["encoder_name"]) == (2, "mirror")
    with pytest.raises(SettingError, match=r"'mirror'.*encoder="):
        load_provider(path)
    with pytest.raises(SettingError, match="encoder="):
        load_encoder(SMALL)
    with pytest.raises(SettingError, match="is for heads"):
        load_provider("context", encoder=Mirror())


def test_a_file_of_version_1_names_esm2(heads, tmp_path):
    np.savez(tmp_path / "old.npz", kind="network", format_version=1, encoder=SMALL, **heads.network.arrays())
    load_provider(tmp_path / "old.npz").save(tmp_path / "new.npz")
    for name in "old.npz", "new.npz":
        encoder = load_provider(tmp_path / name).encoder
        assert (encoder.name, encoder.model) == (f"esm2:{SMALL}", SMALL)


def test_only_esm2_is_moved_or_quantised(heads, tmp_path):
    with pytest.raises(SettingError, match="only ESM-2"):
        write_labels(heads, ["MKV"], tmp_path, quantised=True)
    moved = heads.with_encoder(StoringEncoder(f"esm2:{SMALL}", tmp_path)).on(bits=8).encoder
    assert (moved.model, moved.bits) == (SMALL, 8)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ([], "0 arrays for 1 sequences"),
        ([np.zeros((5, 32))], r"\(5, 32\) for 3 residues"),
        ([np.zeros(3)], r"\(3,\) for 3 residues"),
        ([np.zeros((3, 31))], r"\(3, 32\) is needed"),
        ([np.full((3, 32), "A")], "not of real numbers"),
        ([np.full((3, 32), np.nan)], "NaN"),
        ([np.full((3, 32), -1e6)], "half precision"),
    ],
)
def test_a_wrong_answer_is_named(heads, answer, words):
    heads.encoder.embed = lambda _: answer
    with pytest.raises(SettingError, match=f"the encoder 'mirror' returned .*{words}"):
        heads.predict("MKV")


def test_the_store_wraps_any_encoder(tmp_path):
    store = StoringEncoder(mirror := Mirror(), tmp_path)
    assert (store.name, store.batch_residues) == ("mirror", 500)
    store.embed(["MKV", "MKV"])
    assert_array_equal(store.embed(["WHC", "MKV"]), Mirror().embed(["WHC", "MKV"]))
    assert mirror.asked == ["MKV", "WHC"]
    assert_array_equal(pickle.loads(pickle.dumps(store)).embed(["MKV"]), Mirror().embed(["MKV"]))
    mirror.embed = lambda _: [np.full((2, 32), np.nan)]
    with pytest.raises(SettingError, match="NaN"):
        store.embed(["AC"])
    assert len(list(tmp_path.iterdir())) == 2


def test_the_store_files_esm2_under_its_bare_name(tmp_path):
    np.save(tmp_path / hashlib.sha256(f"{SMALL} MKV".encode()).hexdigest()[:24], stored := np.ones((3, 2), np.float16))
    assert_array_equal(StoringEncoder(f"esm2:{SMALL}", tmp_path).embed(["MKV"]), [stored])
