"""Progressive alignment along a guide tree, and its refinement. An alignment is a column for each residue."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.kernels import multiple as kernels
from bio_ctxscore.multiple.posteriors import Posteriors

_REFINEMENTS = 20
_SHORTEST_BRANCH = 0.01
_LONGEST_OVERLAY = 10  # Columns. Stretches that nothing pairs lie over each other if they are this short.

Merge = tuple[Sequence[int], Sequence[int]]


def merges_of(children: Iterable[Sequence[int]], leaves: Sequence[Sequence[int]]) -> list[Merge]:
    """Return the leaves' members on either side of each inner node. Nodes are numbered as in SciPy's linkage."""
    groups, merges = list(leaves), []
    for left, right in children:
        merges.append((groups[left], groups[right]))
        groups.append([*groups[left], *groups[right]])
    return [merge for merge in merges if all(merge)]


def guide_tree(similarity: Floats) -> tuple[list[Merge], Floats]:
    """Return UPGMA's merges, and weights that share each branch among the sequences below it."""
    tree, count = linkage(squareform(1 - similarity, checks=False), "average"), len(similarity)
    children, heights = tree[:, :2].astype(int), np.append(np.zeros(count), tree[:, 2])
    merges, weights = merges_of(children.tolist(), [[k] for k in range(count)]), np.zeros(count)
    for merge, branches in zip(merges, tree[:, 2:3] - heights[children] + _SHORTEST_BRANCH, strict=True):
        for group, branch in zip(merge, branches, strict=True):
            weights[group] += branch / len(group)
    return merges, weights / weights.sum()


def _interleaved(chain: Integers, widths: Sequence[int]) -> list[Integers]:
    """Return where each column of two alignments goes, once those of `chain` are joined."""
    anchors = np.vstack([[-1, -1], chain, widths])
    free = np.diff(anchors, axis=0) - 1  # Before each anchor.
    overlaid = (free.max(axis=1) <= _LONGEST_OVERLAY) & (len(chain) > 0)
    sizes = np.where(overlaid, free.max(axis=1), free.sum(axis=1))
    joined, places = np.cumsum(sizes + 1) - 1, []
    for side, width in enumerate(widths):
        following = np.searchsorted(chain[:, side], np.arange(width))
        distance = anchors[following + 1, side] - np.arange(width)
        is_flush_right = (distance == 0) | np.where(overlaid[following], following == 0, side == 1)
        room = sizes[following] - free[following, side]
        places.append(joined[following] - distance - room * ~is_flush_right)
    return places


def _join(posteriors: Posteriors, weights: Floats, columns: Integers, *sides: NDArray[np.bool_]) -> None:
    """Align the residues of two groups of sequences in place, leaving each group's own alignment as it is."""
    small, large = sorted(map(np.flatnonzero, sides), key=len)
    small = small[np.argsort(columns[small], kind="stable")]
    own = [np.cumsum(np.bincount(columns[part]) > 0)[columns[part]] - 1 for part in (small, large)]
    widths = [int(part.max()) + 1 for part in own]
    places = np.full(len(columns), widths[1], np.int32)
    places[large] = own[1]
    chain = kernels.heaviest_chain(*posteriors.matrix, weights, small, own[0], places, widths[1])
    for part, old, new in zip((small, large), own, _interleaved(chain, widths), strict=True):
        columns[part] = new[old]


def aligned_columns(posteriors: Posteriors, weights: Floats, merges: Sequence[Merge]) -> Integers:
    """Merge for the most expected correct pairs. Then split the rows, by a branch or at random, and merge again."""
    owners, sequences, rng = posteriors.owners, np.arange(len(weights)), np.random.RandomState(0)
    columns, by_residue = np.arange(len(owners)) - posteriors.offsets[owners], weights[owners]
    for merge in merges:
        _join(posteriors, by_residue, columns, *(np.isin(sequences, group)[owners] for group in merge))
    for k in range(min(_REFINEMENTS, 3 * (len(weights) - 2))):
        clade = merges[rng.randint(len(merges))][rng.randint(2)]
        chosen = np.isin(sequences, clade if k % 2 else rng.permutation(sequences)[::2])[owners]
        _join(posteriors, by_residue, columns, chosen, ~chosen)
    return columns


def confidence_of(posteriors: Posteriors, columns: Integers) -> Floats:
    """Return each residue's mean posterior with the other residues in its column, or 0 if it has none."""
    others = np.bincount(columns)[columns] - 1
    return np.minimum(kernels.column_support(*posteriors.matrix, columns) / np.maximum(others, 1), 1)
