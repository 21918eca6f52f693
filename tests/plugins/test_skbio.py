import inspect
import io
import pickle

import numpy as np
import pytest
import skbio
from numpy.testing import assert_array_equal
from skbio import Protein, SubstitutionMatrix, TabularMSA, TreeNode
from skbio.stats.ordination import pcoa
from skbio.tree import nj
from support import EXAMPLES, GLOBINS, PROTEINS, QUERY, family, mutated, random_protein

from bio_ctxscore import ContextAligner, InputError, SettingError, align_multiple
from bio_ctxscore.alphabet import AMINO_ACIDS
from bio_ctxscore.plugins.skbio import distance_matrix, multi_align, pair_align, to_tabular_msa


@pytest.mark.parametrize("mode", ["local", "global"])
@pytest.mark.parametrize(
    "free_ends", [True, False, (True, False), (True, False, False, True), (False, True, False, False)]
)
@pytest.mark.parametrize("gap_cost", [3, (11, 1)])
def test_blosum62_gives_scikit_bios_scores(rng, mode, free_ends, gap_cost):
    for _ in range(10):
        pair = [Protein(random_protein(rng, rng.integers(5, 40), "ACDWKL")) for _ in range(2)]
        options = {"mode": mode, "gap_cost": gap_cost, "free_ends": free_ends}
        ours = pair_align(*pair, scorer="blosum62", **options)
        assert ours.score == skbio.alignment.pair_align(*pair, sub_score="BLOSUM62", **options).score
        assert list(map(str, ours.msa)) == list(map(str, TabularMSA.from_path_seqs(ours.paths[0], pair)))


def test_an_alignment_can_be_the_query(rng):
    msa = TabularMSA.read(io.StringIO(family(rng, QUERY.letters, 5)), format="a3m")
    result = pair_align(Protein(GLOBINS[0].letters, metadata={"id": "target"}), msa)
    assert str(result.msa[1].degap()) == QUERY.letters
    assert result.msa[0].metadata["id"] == "target"


def test_distances_feed_a_tree_and_an_ordination(rng):
    roots = {"a": QUERY.letters, "b": PROTEINS[0].letters}
    sequences = [
        Protein(mutated(rng, root, 0.3), metadata={"id": f"{name}{k}"})
        for name, root in roots.items()
        for k in range(3)
    ]
    distances = distance_matrix(sequences)
    tree = nj(distances).root_at_midpoint()
    assert {frozenset(tip.name[0] for tip in side.tips()) for side in tree.children} == {frozenset("a"), frozenset("b")}
    axis = pcoa(distances).samples["PC1"]
    assert axis["a0"] * axis["a1"] > 0 > axis["a0"] * axis["b0"]
    with pytest.raises(InputError, match="different id"):
        distance_matrix(sequences * 2)


def test_a3m_round_trip_leaves_fasta_unambiguous(rng):
    text = family(rng, QUERY.letters, 8)
    msa = TabularMSA.read(io.StringIO(text), format="a3m")
    assert msa.write(io.StringIO(), format="a3m").getvalue() == text
    assert TabularMSA.read(io.StringIO(text), format="a3m", insertions=False).shape == (8, len(QUERY.letters))
    assert skbio.io.sniff(str(EXAMPLES / "proteins.fa"))[0] == "fasta"


def described(paths):
    return None if paths is None else sorted((path.to_cigar(), path.ranges.tolist()) for path in paths)


def test_the_signature_and_fields_are_scikit_bios():
    ours, stock = (inspect.signature(each).parameters for each in (pair_align, skbio.alignment.pair_align))
    assert [(p.name, p.kind) for p in ours.values()][:-1] == [(p.name, p.kind) for p in stock.values()]
    result = pair_align(QUERY.letters, GLOBINS[0].letters)
    score, paths, msa = result
    assert (score, paths, msa, None) == (result.score, result.paths, result.msa, result.matrices)
    assert pickle.loads(pickle.dumps(result)).msa == msa


SKEWED = SubstitutionMatrix(AMINO_ACIDS, np.arange(400).reshape(20, 20) % 7 - 4 + 6 * np.eye(20))


@pytest.mark.parametrize("sub_score", ["pam250", (2, -1), SKEWED], ids=["name", "pair", "matrix"])
@pytest.mark.parametrize("mode", ["local", "global"])
@pytest.mark.parametrize("free_ends", [True, False, (False, True), (True, False, False, True)])
@pytest.mark.parametrize("trim_ends", [False, True])
def test_sub_score_gives_scikit_bios_results(rng, sub_score, mode, free_ends, trim_ends):
    for gaps in [{}, {"gap_cost": (3, 1)}, {"gap_cost": (1, 0.5)}] * 4:
        pair = [Protein(random_protein(rng, rng.integers(1, 14), "ACDWKL")) for _ in range(2)]
        options = {"free_ends": free_ends, "trim_ends": trim_ends} | gaps
        stock = skbio.alignment.pair_align(*pair, mode, sub_score, max_paths=None, keep_matrices=True, **options)
        score, paths, matrices = pair_align(*pair, mode, sub_score, max_paths=None, keep_matrices=True, **options)
        assert (score, described(paths)) == (stock.score, described(stock.paths))
        assert_array_equal(matrices, stock.matrices)
        one, none = (pair_align(*pair, mode, sub_score, max_paths=count, **options) for count in (1, 0))
        assert (one.score, none.score, none.paths, len(one.paths)) == (score, score, None, min(len(paths), 1))
        assert all(path in described(paths) for path in described(one.paths))


@pytest.mark.parametrize("mode", ["local", "global"])
def test_context_scores_give_every_path_and_the_matrices(mode):
    pair = Protein(GLOBINS[0].letters), Protein(QUERY.letters[20:90])
    assert pair_align(*pair, mode).score == ContextAligner(mode=mode).score(*pair)
    one = pair_align(*pair, mode, gap_cost=(11, 1), trim_ends=True)  # With gap costs, the path is the best one.
    every = pair_align(*pair, mode, trim_ends=True, max_paths=None, keep_matrices=True)
    assert every.score == pytest.approx(one.score)
    assert described(one.paths)[0] in described(every.paths)
    assert one.msa.shape[1] < 100
    assert [matrix.shape for matrix in every.matrices] == [(len(pair[0]) + 1, 71)] * 3


def test_a_substitution_matrix_is_a_scorer():
    proteins, matrix = [Protein(p.letters, {"id": p.id}) for p in GLOBINS[:3]], SubstitutionMatrix.by_name("BLOSUM62")
    assert pair_align(*proteins[:2], scorer=matrix).score == pair_align(*proteins[:2], scorer="blosum62").score
    assert distance_matrix(proteins, scorer=matrix) == distance_matrix(proteins, scorer="blosum62")


def test_a_distance_matrix_never_lacks_a_bad_sequence():
    with pytest.raises(InputError, match="at position 3"):
        distance_matrix(["MKVLAW", "MKILAW", "MK?LAW"])


def test_multi_align_is_shaped_like_scikit_bios():
    ours, stock = (inspect.signature(each).parameters for each in (multi_align, skbio.alignment.multi_align))
    assert [(p.name, p.kind) for p in ours.values()][:-2] == [(p.name, p.kind) for p in stock.values()]
    proteins = [Protein(p.letters, {"id": p.id}) for p in GLOBINS]
    path, tree, distances = multi_align(proteins, keep_tree=True, keep_distmat=True)
    expected = to_tabular_msa(align_multiple(proteins))
    assert list(map(str, TabularMSA.from_path_seqs(path, proteins))) == list(map(str, expected))
    assert {tip.name for tip in tree.tips()} == set(distances.ids) == {p.id for p in GLOBINS}
    assert multi_align(proteins)[1:] == (None, None)
    by_matrix = multi_align(proteins, "BLOSUM62", (11, 1)).path.to_aligned(list(map(str, proteins)))
    assert by_matrix == list(align_multiple(proteins, scorer="blosum62"))


def test_multi_align_takes_a_guide_tree_and_refuses_what_it_cannot_honour():
    letters, tree = [p.letters for p in GLOBINS[:3]], TreeNode.read(["((2,0),1);"])
    result = multi_align(letters, guide_tree=tree, keep_tree=True)
    assert result.tree is tree
    assert [row.replace("-", "") for row in result.path.to_aligned(letters)] == letters
    with pytest.raises(InputError, match="one tip for each id"):
        multi_align(letters, guide_tree=tree, ids="abc")
    with pytest.raises(InputError, match="bare residues"):
        multi_align([letters[0] + "*", letters[1]])
    with pytest.raises(SettingError, match="free_ends"):
        multi_align(letters, free_ends=False)
