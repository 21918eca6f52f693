"""Batches of related and unrelated proteins, to train a two-sided score on."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats, Integers
from bio_ctxscore.errors import InputError
from bio_ctxscore.profiles import Profile
from bio_ctxscore.scoring.pairwise import aligned_pairs
from bio_ctxscore.training.flanks import Flanked, Flanks
from bio_ctxscore.training.proteins import Reference, class_of, fold_of

_ALIGNED, _OF_ONE_SUPERFAMILY, _OF_ONE_FOLD = 12, 12, 4  # Pairs in a batch.
_OF_ONE_KIND = 12  # Further proteins, whose flanks are of one kind.
_LONGEST = 280  # Residues. Of a longer protein, a batch holds a stretch.
_SAME_FOLD = 0.4  # What a pair from two superfamilies weighs as relatives.
_FLANKED_SHARE, _PROFILE_SHARE = 0.25, 0.45


class Member(NamedTuple):
    """A batch holds the `rows` of a protein. `profile` stands in for its domain, if it is not None."""

    domain: Any
    protein: Flanked
    rows: slice
    profile: Profile | None

    @property
    def shift(self) -> int:
        """From a position in the domain to its row."""
        return self.protein.start - self.rows.start


class Batch(NamedTuple):
    """Members 2k and 2k + 1 have the reference alignment `alignments[k]`: their rows, (2, pairs)."""

    members: list[Member]
    alignments: list[Integers]

    def kinship(self) -> Floats:
        """The weight of each pair as relatives, 0 for unrelated ones, and NaN where that is unknown."""
        domains = [member.domain for member in self.members]
        keys = (
            [domain.letters for domain in domains],
            *([class_of(domain.description, depth) for domain in domains] for depth in (3, 2)),
            [fold_of(domain.description) for domain in domains],
        )
        same_protein, same_superfamily, same_fold, related_folds = (np.equal.outer(each, each) for each in keys)
        unlabelled = np.logical_or.outer(*[np.array(keys[-1]) == ""] * 2)
        words = [member.protein.flank_words(member.domain.letters) for member in self.members]
        related_flanks = np.array([[len(own & other) > 1 for other in words] for own in words])
        kinds = same_protein | unlabelled, same_superfamily, same_fold, related_folds | related_flanks
        return np.select(kinds, [np.nan, 1, _SAME_FOLD, np.nan], 0)


def _grouped(items: Iterable[Any], key: Callable[[Any], Any], fewest: int = 1) -> list[list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return [group for group in groups.values() if len(group) >= fewest]


def _some(groups: Sequence[list[Any]], count: int, rng: np.random.Generator) -> list[list[Any]]:
    """Draw groups by the square root of their size."""
    if not groups:
        return []
    weights = np.sqrt([len(group) for group in groups])
    return [groups[k] for k in rng.choice(len(groups), min(count, len(groups)), False, weights / weights.sum())]


def _any(items: Sequence[Any], rng: np.random.Generator) -> Any:
    return items[int(rng.integers(len(items)))]


class Batches:
    """Each domain gets `copies` flanked forms on average. `profiles` are other forms of a domain, by its letters."""

    def __init__(
        self, references: Sequence[Reference], domains: Sequence[Any], profiles: Mapping[str, Sequence[Profile]],
        flanks: Flanks, copies: float, rng: np.random.Generator,
    ) -> None:  # fmt: skip
        self.references = _grouped(references, lambda reference: reference.group or reference.template.letters)
        self.superfamilies, self.folds = (
            _grouped(domains, lambda domain, depth=depth: class_of(domain.description, depth), 2)  # type: ignore[misc]
            for depth in (3, 2)
        )
        if len({fold_of(domain.description) for domain in domains}) < 2:
            raise InputError("training needs proteins of several folds, with a SCOP class after each id")
        chosen = np.resize(rng.permutation(len(domains)), max(int(copies * len(domains)), 1)).tolist()
        flanked = [(domains[k], flanks.around(domains[k].letters, rng)) for k in chosen]
        self.kinds, self.profiles = _grouped(flanked, lambda pair: pair[1].kind), profiles
        self.flanked = {group[0][0].letters: group for group in _grouped(flanked, lambda pair: pair[0].letters)}
        aligned = (side for reference in references for side in reference[:2])
        self.sequences = sorted({each.letters for each in [*domains, *aligned, *(pair[1] for pair in flanked)]})

    def _member(
        self, domain: Any, rng: np.random.Generator, protein: Flanked | None = None, centre: float | None = None
    ) -> Member:
        if protein is None:
            is_flanked = domain.letters in self.flanked and rng.random() < _FLANKED_SHARE
            protein = _any(self.flanked[domain.letters], rng)[1] if is_flanked else Flanked(domain.letters)
        spare = max(len(protein.letters) - _LONGEST, 0)
        start = rng.integers(-spare, 2 * spare + 1) if centre is None else protein.start + centre - _LONGEST / 2
        start = int(np.clip(start, 0, spare))
        forms = self.profiles.get(domain.letters)
        profile = _any(forms, rng) if forms and rng.random() < _PROFILE_SHARE else None
        return Member(domain, protein, slice(start, min(start + _LONGEST, len(protein.letters))), profile)

    def draw(self, rng: np.random.Generator) -> Batch:
        members, alignments = list[Member](), []
        for group in _some(self.references, _ALIGNED, rng):
            *sides, corners, _ = _any(group, rng)
            positions = np.array(aligned_pairs(corners))
            pair = [self._member(side, rng, centre=np.median(row)) for side, row in zip(sides, positions, strict=True)]
            rows = positions + [[member.shift] for member in pair]
            lengths = np.array([[member.rows.stop - member.rows.start] for member in pair])
            if (held := ((rows >= 0) & (rows < lengths)).all(axis=0)).any():
                members += pair
                alignments.append(rows[:, held])
        for group in _some(self.superfamilies, _OF_ONE_SUPERFAMILY, rng) + _some(self.folds, _OF_ONE_FOLD, rng):
            members += [self._member(group[k], rng) for k in rng.choice(len(group), 2, False)]
        alike = _some(self.kinds, 1, rng)[0]
        members += [self._member(alike[k][0], rng, alike[k][1]) for k in rng.permutation(len(alike))[:_OF_ONE_KIND]]
        return Batch(members, alignments)
