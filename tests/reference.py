"""Slow, readable twins of the kernels. A path is (target start, query start, steps of M, D and I)."""

import math
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np


@dataclass
class Problem:
    """`match` is (n, m). Gap terms are (length + 1, 4): open, extend, skip open, skip extend."""

    match: np.ndarray
    target_gaps: np.ndarray
    query_gaps: np.ndarray

    def gap(self, step, j, i, extends):
        """The score of a gap step from cell (j, i)."""
        if step == "D":
            return self.query_gaps[i, extends] + (0 < i < self.match.shape[1]) * self.target_gaps[j, 2 + extends]
        return self.target_gaps[j, extends] + (0 < j < self.match.shape[0]) * self.query_gaps[i, 2 + extends]

    def rescore(self, path):
        j, i, steps = path
        score = 0.0
        for before, step in pairwise(" " + steps):
            score += self.match[j, i] if step == "M" else self.gap(step, j, i, int(before == step))
            j, i = j + (step != "I"), i + (step != "D")
        return score

    def _cells(self, local, combine):
        """For each step, the combined score of the paths that reach each cell by it."""
        n, m = self.match.shape
        cells = {step: np.full((n + 1, m + 1), -np.inf) for step in "MDI"}
        cells["M"][0, 0] = -np.inf if local else 0
        for j, i in product(range(n + 1), range(m + 1)):
            if j and i:
                before = combine([0 if local else -np.inf, *(cells[step][j - 1, i - 1] for step in "MDI")])
                cells["M"][j, i] = before + self.match[j - 1, i - 1]
            for gap, (a, b) in ("D", (j - 1, i)), ("I", (j, i - 1)):
                if a >= 0 and b >= 0:
                    ways = [cells[step][a, b] + self.gap(gap, a, b, int(step == gap)) for step in "MDI"]
                    cells[gap][j, i] = combine(ways)
        return cells

    def best(self, local):
        cells = self._cells(local, max)
        return max(cells["M"].max(), 0) if local else max(cells[step][-1, -1] for step in "MDI")

    def forward_backward(self):
        """For scores in bits: log2 of the sum over the local paths that are not empty, and each pair's posterior."""
        (n, m), reaching = self.match.shape, self._cells(True, _log2_sum)["M"][1:, 1:]
        leaving = {step: np.full((n + 1, m + 1), -np.inf) for step in "MDI"}
        for j, i, step in product(range(n, 0, -1), range(m, 0, -1), "MDI"):
            ways = [0 if step == "M" else -np.inf]
            if j < n and i < m:
                ways.append(self.match[j, i] + leaving["M"][j + 1, i + 1])
                ways.append(self.gap("D", j, i, int(step == "D")) + leaving["D"][j + 1, i])
                ways.append(self.gap("I", j, i, int(step == "I")) + leaving["I"][j, i + 1])
            leaving[step][j, i] = _log2_sum(ways)
        total = _log2_sum(reaching.ravel())
        return total, np.exp2(reaching + leaving["M"][1:, 1:] - total)


def _log2_sum(bits):
    highest = max(bits)
    return highest if highest == -np.inf else highest + math.log2(sum(2.0 ** (each - highest) for each in bits))


def _steps(n, m):
    if not n and not m:
        yield ""
    for step, a, b in ("M", n - 1, m - 1), ("D", n - 1, m), ("I", n, m - 1):
        if a >= 0 and b >= 0:
            yield from (step + rest for rest in _steps(a, b))


def every_path(n, m, local):
    if not local:
        return [(0, 0, steps) for steps in _steps(n, m)]
    boxes = [
        (j, i, a, b) for j, i in product(range(n), range(m)) for a in range(1, n - j + 1) for b in range(1, m - i + 1)
    ]
    return [(0, 0, "")] + [(j, i, s) for j, i, a, b in boxes for s in _steps(a, b) if s[0] == s[-1] == "M"]


def path_of(corners):
    if not len(corners):
        return 0, 0, ""
    steps = "".join(("M" if a and b else "D" if a else "I") * max(a, b) for a, b in np.diff(corners, axis=0))
    return int(corners[0][0]), int(corners[0][1]), steps


def pairs_of(path):
    j, i, steps = path
    for step in steps:
        if step == "M":
            yield j, i
        j, i = j + (step != "I"), i + (step != "D")
