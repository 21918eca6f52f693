"""Our networks on torch, and the commands without it."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import PROTEINS, STRUCTURES, family, require

from bio_ctxscore import SettingError
from bio_ctxscore.context.mixture import softmax
from bio_ctxscore.training.network import Example, batch_loss, fit_network

GROUPS = slice(0, 2), slice(2, 5)


@pytest.fixture
def modules():
    require(find_spec("torch"), "the extra [train]")
    from bio_ctxscore.training import modules

    return modules


def outputs(modules, network, inputs):
    module = modules.NetworkModule(network)
    layout = modules.Layout([len(each) for each in inputs], module.gap)
    joined = module(layout.joined(inputs), layout).detach().cpu().numpy()
    return [joined[part] for part in layout.parts]


@pytest.mark.parametrize(("factors", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.03)])
@pytest.mark.parametrize(("width", "reach", "dilations"), [(12, 2, (1, 5)), (12, 0, (2,)), (12, 1, ()), (0, 0, ())])
def test_the_module_equals_the_network(modules, rng, monkeypatch, width, reach, dilations, factors, tolerance):
    monkeypatch.setattr(modules, "_FACTOR_TYPE", getattr(modules.torch, factors))
    network = modules.random_network(3, width, 5, reach, dilations, rng)
    inputs = [rng.normal(size=(length, 3)).astype(np.float32) for length in (30, 1, 4)]
    for each, found in zip(inputs, outputs(modules, network, inputs), strict=True):
        assert_allclose(found, network.forward(each), atol=tolerance)


@pytest.mark.parametrize(("reach", "dilations"), [(4, (1, 2)), (1, (1, 8, 3))])
def test_proteins_in_a_batch_do_not_see_each_other(modules, rng, reach, dilations):
    network = modules.random_network(3, 12, 5, reach, dilations, rng)
    before, own, after = rng.normal(size=(3, 10, 3))
    first, second = (outputs(modules, network, [scale * before, own, scale * after]) for scale in (1, -100))
    assert_array_equal(first[1], second[1])
    assert not np.allclose(first[0], second[0])


def test_the_loss_is_the_negative_log_likelihood_and_the_squared_error(modules, rng, monkeypatch):
    from bio_ctxscore.training.examples import PackedExamples

    def halves(*shape):
        return rng.random(shape).astype(np.float16).astype(np.float32)

    monkeypatch.setattr(modules, "_FACTOR_TYPE", modules.torch.float32)
    network = modules.random_network(3, 6, 7, 1, (1, 3), rng)
    full, plain = Example(halves(9, 3), *halves(3, 9, 5), halves(9, 2)), Example(halves(2, 3), halves(2, 5))
    expected = np.square(network.forward(full.inputs)[:, 5:] - full.vectors).sum() / 2
    for inputs, counts, offsets, unchanged in full[:4], (*plain[:2], 0, 0):
        logits = network.forward(inputs)[:, :5] + offsets
        expected -= (counts * np.log(np.hstack([softmax(logits[:, group]) for group in GROUPS]) + unchanged)).sum()
    module = modules.NetworkModule(network)
    layout, batch = PackedExamples([plain, plain._replace(counts=halves(2, 5)), full]).batch([2, 0], module.gap)
    assert batch_loss(module(batch.inputs, layout), batch, GROUPS).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("stop", [2, 3])
def test_a_resumed_network_equals_an_unbroken_one(modules, rng, tmp_path, stop):
    examples = [Example(rng.normal(size=(n, 3)), rng.random((n, 5))) for n in rng.integers(5, 40, 12)]
    recipe = {"width": 8, "reach": 1, "dilations": (2,), "learning_rate": 0.01, "decay": 0.1, "dropout": 0.2}

    def train(**options):
        run = {"epochs": 3, "batch_residues": 50, "seed": 0, "checkpoint": None, "report": None} | options
        network = fit_network(examples, GROUPS, lambda _: 0.0, **recipe, **run)
        return np.concatenate([layer.ravel() for layer in network.layers])

    def interrupt(done, *_):
        if done == stop:
            raise KeyboardInterrupt

    checkpoint, epochs = tmp_path / "run.checkpoint", []
    with pytest.raises(KeyboardInterrupt):
        train(checkpoint=checkpoint, report=interrupt)
    assert_array_equal(train(checkpoint=checkpoint, report=lambda done, *_: epochs.append(done)), train())
    assert epochs == [1, 2, 3][stop:]
    assert not np.array_equal(train(seed=1), train())
    with pytest.raises(SettingError, match="other data or settings"):
        train(checkpoint=checkpoint, batch_residues=60)
    with pytest.raises(SettingError, match="seed must be"):
        train(seed=-1)


def test_only_networks_need_torch(rng, tmp_path):
    def train(*arguments):
        script = "import sys; sys.modules['torch'] = None; from bio_ctxscore.cli import main; sys.exit(main())"
        command = sys.executable, "-c", script, "train", *arguments, "--epochs", "1", "-o", tmp_path / "model.npz"
        return subprocess.run(command, capture_output=True, text=True)

    (folder := tmp_path / "families").mkdir()
    for k, protein in enumerate(PROTEINS[:3]):
        (folder / f"{k}.a3m").write_text(family(rng, protein.letters[:60], 12))
    result = train("crf", folder, "--states", "5")
    assert result.returncode == 0, result.stderr
    result = train("predictor", STRUCTURES / "1A8O.cif.gz")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert 'pip install ".[train]"' in result.stderr
