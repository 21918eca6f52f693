"""Minimise |w|^2 / 2 + C * mean(slack) by cutting planes (Tsochantaridis et al. 2005).

Examples are dealt into groups, and a group has one slack and its own working set of constraints. With one
example a group this is the paper's algorithm. Fewer groups have the same optimum and need far less memory.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bio_ctxscore.alphabet import Floats
from bio_ctxscore.kernels.structural import improve_mixture

# For a group and weights: the mean of features(reference) - features(most violated), and the mean loss.
Oracle = Callable[[int, Floats], tuple[Floats, float]]
_WORKING_SET = 8
_SWEEPS = 2  # Over the stored constraints, after each pass through the oracle.


class _WorkingSet:
    """One group's constraints and their dual variables, as shares that sum to 1."""

    def __init__(self, size: int) -> None:
        # Unused slots hold the constraint that slack is not negative.
        self.planes, self.losses = np.zeros((_WORKING_SET, size), np.float32), np.zeros(_WORKING_SET)
        self.shares, self.gram = np.eye(_WORKING_SET)[0], np.zeros((_WORKING_SET, _WORKING_SET))
        self.last_used = np.zeros(_WORKING_SET)

    def _put(self, slot: int, plane: Floats, loss: float) -> None:
        self.planes[slot], self.losses[slot] = plane, loss
        self.gram[slot] = self.gram[:, slot] = self.planes @ self.planes[slot]

    def add(self, plane: Floats, loss: float) -> None:
        """Replace an idle constraint, or else make room by merging the two lightest, which keeps the dual's value."""
        slot, other = np.lexsort((self.last_used, self.shares))[:2]
        if self.shares[slot] > 0:
            parts = self.shares[[slot, other]] / self.shares[[slot, other]].sum()
            self._put(other, parts.astype(np.float32) @ self.planes[[slot, other]], parts @ self.losses[[slot, other]])
            self.shares[[slot, other]] = 0, self.shares[slot] + self.shares[other]
        self._put(slot, plane, loss)
        self.last_used[slot] = self.last_used.max() + 1

    def optimise(self, weights: Floats, budget: float) -> None:
        """Improve the shares with the other groups fixed, and move `weights` along."""
        before = self.shares.copy()
        improve_mixture(budget * self.gram, self.losses - self.planes @ weights, self.shares)
        if (self.shares != before).any():
            weights += (budget * (self.shares - before)).astype(np.float32) @ self.planes
            self.last_used[self.shares > 0] = self.last_used.max()


class CuttingPlanes:
    """`portions` are the groups' shares of the examples. Constraints carry over from one C to the next."""

    def __init__(self, oracle: Oracle, portions: Sequence[float], size: int, seed: int = 0) -> None:
        self.oracle, self.portions, self.size = oracle, portions, size
        self.sets, self.rng = [_WorkingSet(size) for _ in portions], np.random.default_rng(seed)

    def primal(self, weights: Floats, c: float) -> float:
        planes = (self.oracle(group, weights) for group in range(len(self.sets)))
        slack = sum(
            share * max(loss - float(plane @ weights), 0)
            for share, (plane, loss) in zip(self.portions, planes, strict=True)
        )
        return float(weights @ weights / 2 + c * slack)

    def _dual(self, weights: Floats, c: float) -> float:
        losses = sum(share * each.shares @ each.losses for share, each in zip(self.portions, self.sets, strict=True))
        return float(c * losses - weights @ weights / 2)

    def _sweep(self, weights: Floats, c: float) -> None:
        for group in self.rng.permutation(len(self.sets)):
            self.sets[group].optimise(weights, c * self.portions[group])

    def solve(self, c: float, precision: float, report: Callable[[int, float], None] | None = None) -> Floats:
        """Return weights whose objective is within c * precision of the least, by the duality gap."""
        weights = np.zeros(self.size, np.float32)
        for share, each in zip(self.portions, self.sets, strict=True):
            weights += (c * share * each.shares).astype(np.float32) @ each.planes
        passes, average = 0, weights.copy()
        while True:
            passes += 1
            for _ in range(_SWEEPS):
                self._sweep(weights, c)
            for done, group in enumerate(self.rng.permutation(len(self.sets)), 1):
                self.sets[group].add(*self.oracle(group, weights))
                self.sets[group].optimise(weights, c * self.portions[group])
                # The weights zigzag, and their recent average is much nearer the optimum.
                average += np.float32(min(1, 6 / ((passes - 1) * len(self.sets) + done + 5))) * (weights - average)
            if passes % 3 == 0:
                gap = (self.primal(average, c) - self._dual(weights, c)) / c
                if report:
                    report(passes, gap)
                if gap <= precision:
                    return average
