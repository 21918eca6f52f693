import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import family, random_protein

from bio_ctxscore import InputError, SettingError, load_provider
from bio_ctxscore.alphabet import BYTE_OF_CODE, TO_NCBI
from bio_ctxscore.context.mixture import COUNTS_OF_CODE, softmax
from bio_ctxscore.training import TrainingColumns, train_crf, train_library
from bio_ctxscore.training.crf import likelihood_gradient


@pytest.fixture
def arrays(rng, tmp_path):
    """Profiles in which a column also accepts the residue before it, which only a context model can learn."""
    codes = rng.choice([0, 3, 9, 17], 8000)
    frequencies = 0.3 * np.eye(20)[codes] + 0.7 * np.eye(20)[np.roll(codes, 1)]
    path = tmp_path / "profiles.npz"
    freqs = np.rint(255 * frequencies[:, TO_NCBI]).astype(np.uint8)
    np.savez(path, residues=BYTE_OF_CODE[codes], freqs=freqs, neff=np.full(8000, 6.0), offsets=np.arange(0, 8001, 200))
    return path


def test_the_gradient_equals_finite_differences(rng, arrays):
    columns = TrainingColumns.of(arrays)
    shapes = {"bias": (7,), "context": (3, 20, 7), "emission": (7, 20)}
    state = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    centres = columns.training[:300]
    windows = columns.codes[columns.around(centres, 3)]
    windows[::7, 0] = 20

    def likelihood(values):
        weights = softmax(values["bias"] + np.einsum("pja,jak->pk", COUNTS_OF_CODE[windows], values["context"]))
        expected = columns.expected(windows[:, 1], centres, weights @ softmax(values["emission"]))
        return (columns.frequencies[centres] * np.log(expected)).sum()

    for name, gradient in likelihood_gradient(state, columns, centres, windows).items():
        step, exact = rng.normal(0, 1e-5, shapes[name]), {key: value.astype(float) for key, value in state.items()}
        up, down = (likelihood(exact | {name: exact[name] + sign * step}) for sign in (1, -1))
        assert (gradient * step).sum() == pytest.approx((up - down) / 2, rel=1e-3)


def test_the_crf_learns_context_and_beats_its_start(arrays):
    figures = []
    report = {"report": lambda done, total, figure: figures.append(figure)}
    library = train_library(arrays, states=30, window=3, rounds=3, **report)
    crf = train_crf(arrays, start=library, epochs=40, learning_rate=0.2, mutation=0, **report)
    assert figures[-1] > figures[2] + 0.1
    assert crf.predict("AEAL")[1].argmax() == 0
    assert crf.predict("LEAL")[1].argmax() == 9


@pytest.mark.parametrize("kind", ["library", "crf"])
def test_a_resumed_run_equals_an_unbroken_one(arrays, tmp_path, kind):
    start = {"start": train_library(arrays, states=9, window=3, rounds=1)} if kind == "crf" else {"states": 9}
    start["epochs" if kind == "crf" else "rounds"] = 3

    def train(**options):
        return (train_crf if kind == "crf" else train_library)(arrays, **start, **options).predict("AELV")

    def interrupt(done, *_):
        if done == 2:
            raise KeyboardInterrupt

    checkpoint, epochs = tmp_path / "run.checkpoint", []
    with pytest.raises(KeyboardInterrupt):
        train(checkpoint=checkpoint, report=interrupt)
    assert_array_equal(train(checkpoint=checkpoint, report=lambda done, *_: epochs.append(done)), train())
    assert epochs == [3]
    assert not np.array_equal(train(seed=1), train())
    with pytest.raises(SettingError, match="other data or settings"):
        train(checkpoint=checkpoint, seed=1)


@pytest.mark.parametrize(("kind", "name"), [("library", "own.lib"), ("crf", "own.crf"), ("crf", "own.npz")])
def test_the_command_trains_on_a_folder_of_alignments(rng, tmp_path, ctxscore, kind, name):
    (folder := tmp_path / "alignments").mkdir()
    for number in range(4):
        (folder / f"{number}.a3m").write_text(family(rng, random_protein(rng, 60), 12))
    output = ctxscore("train", kind, folder, "-o", tmp_path / name, "--states", 10, "--epochs", 2)
    assert f"{kind} epoch 2 of 2: held-out log2 likelihood -" in output
    assert load_provider(tmp_path / name).predict("ACD").shape == (3, 20)
    assert {path.name for path in tmp_path.iterdir()} == {"alignments", name}


def test_sequences_without_homologues_are_refused():
    with pytest.raises(InputError, match="homologues"):
        train_library(["ACDEFG", "HIKLMN"])
