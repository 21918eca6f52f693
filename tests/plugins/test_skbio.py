import io

import pytest
import skbio
from skbio import Protein, TabularMSA
from skbio.stats.ordination import pcoa
from skbio.tree import nj
from support import EXAMPLES, GLOBINS, PROTEINS, QUERY, family, mutated, random_protein

from bio_ctxscore import InputError
from bio_ctxscore.plugins.skbio import distance_matrix, pair_align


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
