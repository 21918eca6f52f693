from importlib.util import find_spec

import numpy as np
import pytest
from reference import every_path, pairs_of
from support import STRUCTURES, family, fasta, mutated, random_protein, require

from bio_ctxscore import ContextAligner, InputError, Template, load_provider, predict_structure, search
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.scoring.features import FEATURE_SETS, feature_set
from bio_ctxscore.scoring.pairwise import aligned_pairs
from bio_ctxscore.scoring.threader import ThreadingScorer
from bio_ctxscore.training import Reference
from bio_ctxscore.training.alignment_svm import AlignmentProblem, describe_references


def random_template(rng, length):
    return Template.from_annotation(
        random_protein(rng, length), random_protein(rng, length, "HHEC"), rng.random(length)
    )


def random_weights(rng, problem, scale):
    weights = rng.normal(0, scale, problem.size).astype(np.float32)
    weights[problem.features.match_size :] *= np.tile(problem.features.gap_mask.ravel(), 2)
    return weights


def corners_of(path):
    steps = [(step != "I", step != "D") for step in path[2]]
    points = np.cumsum([path[:2], *steps], axis=0)
    return points[[0, *(k for k in range(1, len(steps)) if steps[k] != steps[k - 1]), len(steps)]]


def score_of(problem, weights, case, corners):
    return float(weights @ problem.feature_sum([(case, corners, np.column_stack(aligned_pairs(corners)))], [1]))


@pytest.mark.parametrize("mode", ["local", "global"])
@pytest.mark.parametrize("name", FEATURE_SETS[:-1])  # The last differs in its provider alone.
def test_weights_times_features_is_the_alignments_score(rng, name, mode, monkeypatch):
    monkeypatch.setattr("bio_ctxscore.scoring.threader._END_REACH", 0)  # That limit on gaps is not among the features.
    problem = AlignmentProblem(feature_set(name))
    weights = random_weights(rng, problem, 0.2)
    if name in ("context", "vectors"):  # The scorer keeps a limited rank.
        rows, columns = problem.features.shape
        weights[: rows * columns] = (rng.normal(0, 0.1, (rows, 9)) @ rng.normal(size=(9, columns))).ravel()
    for _ in range(4):
        template, query = random_template(rng, 30), random_protein(rng, 25)
        alignment = ContextAligner(scorer=ThreadingScorer(name, weights), mode=mode).align(template, query)[0]
        (case,) = describe_references(problem.features, [Reference.from_cigar(template, query, "9M")])
        assert alignment.coordinates.shape[1] > 2
        assert score_of(problem, weights, case, alignment.coordinates.T.copy()) == pytest.approx(
            alignment.score, abs=1e-2
        )


@pytest.mark.parametrize("local", [True, False])
@pytest.mark.parametrize(
    ("name", "loss", "n", "m"), [("simple", "q", 4, 4), ("simple", "q4", 2, 8), ("context", "q", 4, 3)]
)
def test_the_most_violated_constraint_equals_enumeration(rng, name, loss, n, m, local):
    problem = AlignmentProblem(feature_set(name), loss, local)
    for _ in range(3):
        reference = Reference.from_cigar(random_template(rng, n), random_protein(rng, m), "1M1I1M")
        (case,), weights = describe_references(problem.features, [reference]), random_weights(rng, problem, 0.04)

        def violation(path, case=case, weights=weights):
            right = sum(
                case.partners[j] >= 0 and abs(case.partners[j] - i) <= problem.tolerance for j, i in pairs_of(path)
            )
            return 1 - right / 2 + (score_of(problem, weights, case, corners_of(path)) if path[2] else 0)

        ((value, *_),) = problem.most_violated(weights, [case])
        assert value == pytest.approx(max(map(violation, every_path(n, m, local))), abs=1e-4)


def related(rng, count):
    templates = [random_template(rng, 30) for _ in range(count)]
    return [Reference.from_cigar(t, mutated(rng, t.letters[:12] + t.letters[15:], 0.6), "12M3D15M") for t in templates]


def test_grouped_slacks_reach_the_same_objective(rng):
    problem, c, precision = AlignmentProblem(feature_set("simple")), 0.05, 0.002
    cases, equal = describe_references(problem.features, related(rng, 12)), np.full(12, 1 / 12)
    paper = problem.solver(cases, equal, groups=12)
    objectives = [paper.primal(problem.solver(cases, equal, groups).solve(c, precision), c) for groups in (12, 3, 1)]
    assert np.ptp(objectives) <= c * precision
    assert max(objectives) < 0.9 * paper.primal(np.zeros(problem.size, np.float32), c)


def test_references_from_alignments_and_bad_cigars():
    template = Template.from_annotation("MKTAYWHC", "C" * 8)
    alignment = ContextAligner(scorer="blosum62", mode="local").align(template, "GGGAYWH")[0]
    assert Reference.from_alignment(template, "GGGAYWH", alignment).corners.tolist() == [
        [0, 0],
        [3, 0],
        [3, 3],
        [7, 7],
        [8, 7],
    ]
    for cigar in "9M", "3X", "2D":
        with pytest.raises(InputError):
            Reference.from_cigar(template, "GGGAYWH", cigar)


@pytest.fixture
def users_files(rng, tmp_path):
    templates = [Template.from_file(STRUCTURES / f"{name}.cif.gz") for name in ("1A7G", "1A8O", "1LCD")]
    pairs = [
        (t, SequenceRecord(f"{t.id}q{k}", "", mutated(rng, t.letters[:20] + t.letters[23:], 0.7)))
        for t in templates
        for k in range(6)
    ]
    rows = [f"{t.id}\t{q.id}\t20M3D{len(t) - 23}M\t{t.id}\n" for t, q in pairs]
    (table := tmp_path / "pairs.tsv").write_text("target\tquery\tcigar\tgroup\n" + "".join(rows))
    data = table, "--proteins", STRUCTURES, fasta(tmp_path / "queries.fa", [query for _, query in pairs])
    return data, templates, *pairs[-1]


def test_threading_trains_on_a_users_files(users_files, tmp_path, ctxscore):
    data, _, template, query = users_files
    output = ctxscore("train", "threading", *data, "--features", "simple", "-C", 0.01, 0.1, "-o", tmp_path / "t.npz")
    assert float(output.split()[-1]) > 0.5
    assert ContextAligner(scorer=tmp_path / "t.npz").align(template, query)[0].indices[:, -5].tolist() == [46, 43]
    assert next(search(template.profile, STRUCTURES, scorer=tmp_path / "t.npz"))[0].target.id == template.id


def test_the_networks_train_on_a_users_files(users_files, rng, tmp_path, ctxscore):
    require(find_spec("torch"), "the extra [train]")
    data, templates, template, _ = users_files
    ctxscore("train", "structure", *data, "--epochs", 1, "-o", tmp_path / "s.npz")
    assert load_provider(tmp_path / "s.npz").predict(template).shape == (len(template), 20)

    (tmp_path / "profile.a3m").write_text(family(rng, template.letters, 20, share=0.9))
    predictor = "train", "predictor", STRUCTURES, "--profiles", tmp_path / "profile.a3m", "--width", 16
    ctxscore(*predictor, "--epochs", 150, "-o", tmp_path / "p.npz")
    ctxscore(*predictor, "--epochs", 1, "--start", tmp_path / "p.npz", "-o", tmp_path / "p2.npz")
    learned = [predict_structure(t.letters, predictor=tmp_path / "p2.npz").secondary_structure for t in templates]
    truth = "".join(t.three_states for t in templates)
    assert np.mean([a == b for a, b in zip("".join(learned), truth, strict=True)]) > 0.7
