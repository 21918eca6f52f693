"""Training the small network on labels, and vectors through alignments."""

from importlib.util import find_spec

import numpy as np
import pytest
from support import PROTEINS, STRUCTURES, family, fasta, mutated, random_protein, require

from bio_ctxscore import ContextAligner, SettingError, load_provider, load_scorer, search
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.training import labels
from bio_ctxscore.training.columns import TrainingColumns


def test_labels_are_the_teachers_predictions_and_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "_PART_RESIDUES", 1000)
    teacher, sequences, done = load_provider(), [protein.letters for protein in PROTEINS[:20]], []
    for share in (1, 2), (1, 1):
        labels.write_labels(teacher, sequences, tmp_path, share=share, report=lambda part, *_: done.append(part))
    assert done[:2] == [1, 3]
    assert sorted(done) == list(range(1, len(done) + 1))
    stored = dict(labels.read_labels(tmp_path))
    for letters in sequences:
        np.testing.assert_allclose(stored[letters][:, 28:48], teacher.predict(letters), atol=0.003)
    assert np.square(np.vstack(list(stored.values()))[:, 48:]).sum(axis=1).mean() == pytest.approx(1, rel=1e-3)
    assert (TrainingColumns.of(tmp_path).neff > 0).sum() == sum(map(len, sequences))
    with pytest.raises(SettingError, match="other sequences"):
        labels.write_labels(teacher, sequences[1:], tmp_path)


def test_a_network_learns_from_its_teacher(tmp_path, rng, ctxscore):
    require(find_spec("torch"), "the extra [train]")
    (tmp_path / "family.a3m").write_text(family(rng, PROTEINS[0].letters, 20))
    ctxscore("train", "labels", "context", fasta(tmp_path / "in.fa", PROTEINS[1:]), "-o", tmp_path / "labels")
    data = STRUCTURES, "--profiles", tmp_path / "family.a3m", "--labels", tmp_path / "labels"
    ctxscore("train", "network", *data, "--width", 24, "--epochs", 60, "-o", tmp_path / "student.npz")
    student, teacher = (
        np.log(load_provider(name).predict(PROTEINS[0])) for name in (tmp_path / "student.npz", "context")
    )
    assert np.corrcoef(student.ravel(), teacher.ravel())[0, 1] > 0.8


def test_vectors_learn_to_align_and_to_search(tmp_path, rng, ctxscore, monkeypatch):
    require(find_spec("torch"), "the extra [train]")
    monkeypatch.setattr("bio_ctxscore.training.pair_head.BATCHES_AN_EPOCH", 10)
    domains = [
        SequenceRecord(f"d{fold}_{k}", f"e.{fold}.1.1", mutated(rng, ancestor, 0.25))
        for fold, ancestor in enumerate(random_protein(rng, 60) for _ in range(70))
        for k in range(2)
    ]
    rows = "".join(f"d{fold}_0\td{fold}_1\t60M\n" for fold in range(30))
    (tmp_path / "pairs.tsv").write_text(f"target\tquery\tcigar\n{rows}")
    data = (
        "--proteins",
        fasta(tmp_path / "train.fa", domains[:60]),
        "--held-out",
        fasta(tmp_path / "held.fa", domains[60:120]),
    )
    ctxscore(
        "train", "scorer", "context", tmp_path / "pairs.tsv", *data, "--epochs", 2, "-o", model := tmp_path / "m.npz"
    )
    unseen = domains[120:]
    found = [
        {hit.target.description for hit in hits}
        for hits in search(unseen[::2], unseen[1::2], scorer=model, evalue=0.001)
    ]
    assert sum(classes == {query.description} for classes, query in zip(found, unseen[::2], strict=True)) >= 8
    assert ContextAligner(scorer=model).align(*unseen[:2])[0].counts().gaps == 0
    ctxscore("train", "calibration", data[3], "--scorer", model, "--seed", 1, "-o", again := tmp_path / "again.npz")
    before, after = (load_scorer(path).remote_channel().calibration.slope for path in (model, again))
    assert before != after == pytest.approx(before, rel=0.5)
