"""Training examples held end to end where the network is, so that a batch is one lookup. Needs torch."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bio_ctxscore.portions import portions
from bio_ctxscore.training.modules import Layout, on_device, torch
from bio_ctxscore.training.network import Example

_PORTION_RESIDUES = 100_000


class PackedExamples:
    """`fields` has a tensor in half precision for each field of `Example` that any has. Row 0 stands for None."""

    def __init__(self, examples: Iterable[Example]) -> None:
        lengths, present, digest = list[int](), list[Any](), hashlib.sha256()
        chunks: list[list[Any]] = [[] for _ in Example._fields]
        for portion in portions(examples, lambda example: len(example.inputs), _PORTION_RESIDUES):
            lengths += [len(example.inputs) for example in portion]
            present += [[array is not None for array in example] for example in portion]
            digest.update(np.concatenate([example.counts[len(example.counts) // 2] for example in portion]).tobytes())
            for field, arrays in zip(chunks, zip(*portion, strict=True), strict=True):
                if given := [array for array in arrays if array is not None]:
                    field.append(on_device(np.concatenate(given)).half())
        self.lengths, self.digest, self._present = np.array(lengths), digest.hexdigest(), np.array(present).T
        sizes = self._present * self.lengths
        self._starts = 1 + np.cumsum(sizes, axis=1) - sizes
        self.fields = Example(*(self._joined(chunks.pop(0)) for _ in Example._fields))

    @staticmethod
    def _joined(chunks: list[Any]) -> Any:
        return torch.cat([torch.zeros_like(chunks[0][:1]), *chunks]) if chunks else None

    def batch(self, chosen: Sequence[int], gap: int) -> tuple[Layout, Example]:
        """Return the layout of the chosen examples, and their fields in it."""
        layout = Layout(self.lengths[chosen].tolist(), gap)

        def gathered(field: Any, starts: Any, present: Any) -> Any:
            known = present[chosen][layout.proteins] & layout.inside
            return field.index_select(0, on_device(known * (starts[chosen][layout.proteins] + layout.positions)))

        fields = zip(self.fields, self._starts, self._present, strict=True)
        return layout, Example._make(None if each[0] is None else gathered(*each) for each in fields)
