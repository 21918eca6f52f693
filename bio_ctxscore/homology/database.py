"""Prepared targets, spooled for one search or kept as an index."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from tempfile import SpooledTemporaryFile
from typing import IO, Any, Protocol, Self

from bio_ctxscore.alphabet import LETTERS
from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.database import Arrays, DatabaseReader, write_database
from bio_ctxscore.homology.hits import Hit
from bio_ctxscore.homology.prepared_search import PreparedComparison
from bio_ctxscore.homology.sequence_search import SequenceComparison
from bio_ctxscore.homology.shards import portions
from bio_ctxscore.homology.sources import kind_of, records_of
from bio_ctxscore.scoring.scorers import load_scorer
from bio_ctxscore.scoring.sides import Scorer

_SPOOL_BYTES = 1 << 28  # Past this, prepared targets go to a temporary file.


class Comparison(Protocol):
    """One way of comparing queries with targets."""

    shard_residues: int
    cells_a_second: float  # A rough figure that sizes the threads' tasks.

    def shard_arrays(self, targets: Sequence[Any]) -> Arrays: ...

    def open_shard(self, arrays: Arrays, first: int) -> Any: ...

    def prepare(self, query: Any, round_number: int, /) -> Any: ...

    def compare(self, prepared: Any, shard: Any, max_log_count: float, size: float) -> list[Hit]: ...


def _is_one_sided(scorer: Scorer) -> bool:
    """Whether a target is just its residue codes, as the byte scan needs."""
    if scorer.open_gap_score is None:
        return False
    codes = scorer.prepare_target(LETTERS[::-1]).codes
    return (
        codes is not None
        and codes.ravel().tolist()[::-1] == list(range(len(LETTERS)))
        and scorer.prepare_query("A").is_plain_query
    )


def _comparison(kind: str, scorer: Any) -> Comparison:
    if kind == "alignment":
        raise InputError("the targets must be sequences or structures; alignments can only be queries")
    scorer = load_scorer(scorer or ("threading" if kind == "structure" else "context"))
    return SequenceComparison(scorer) if _is_one_sided(scorer) else PreparedComparison(scorer, kind == "structure")


def write_targets(file: IO[bytes], targets: Any, kind: str | None, scorer: Any) -> Comparison:
    records = records_of(targets, "target", kind)
    first = next(records, None)
    if first is None:
        raise InputError("there are no targets to search")
    comparison = _comparison(kind_of(first), scorer)
    facts: dict[str, Any] = {"kind": kind_of(first), "counts": [], "residues": 0}

    def shards() -> Iterator[Arrays]:
        for portion in portions(chain([first], records), lambda r: len(r.letters) + 20, comparison.shard_residues):
            for other in portion:
                if type(other) is not type(first) and kind_of(other) != kind_of(first):
                    raise InputError(
                        f"the targets mix two types, as '{first.id}' and '{other.id}' do; search each apart"
                    )
            arrays = comparison.shard_arrays(portion)
            facts["counts"].append(len(portion))
            facts["residues"] += len(arrays["codes"])
            yield arrays

    write_database(file, shards(), facts)
    return comparison


class Database:
    """Targets that can be read a shard at a time, as often as needed."""

    def __init__(self, reader: DatabaseReader, comparison: Comparison) -> None:
        self.reader, self.comparison = reader, comparison
        *self._firsts, self.count = accumulate(reader.facts["counts"], initial=0)
        self.residues = reader.facts["residues"]
        self._last: tuple[int, Any] = -1, None

    @classmethod
    def of(cls, targets: Any, kind: str | None, scorer: Any) -> Self:
        spool: Any = SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115  `close` closes it.
        try:
            comparison = write_targets(spool, targets, kind, scorer)
            return cls(DatabaseReader(spool, "the temporary database"), comparison)
        except BaseException:
            spool.close()
            raise

    def shard(self, number: int) -> Any:
        held, shard = self._last
        if held != number:
            shard = self.comparison.open_shard(self.reader[number], self._firsts[number])
            self._last = number, shard
        return shard

    def close(self) -> None:
        self.reader.file.close()
