"""What every way of comparing queries with targets has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from bio_ctxscore.formats.database import Arrays
from bio_ctxscore.formats.progress import progress
from bio_ctxscore.homology.hits import Hit
from bio_ctxscore.homology.shards import portions
from bio_ctxscore.homology.threads import map_in_order

_STEP_RESIDUES = 4000


class Limits(NamedTuple):
    """What a search asks for. `log_count` is the highest ln(chance alignments expected in a pair) to report.

    `size` multiplies P-values. `prefiltered` is the number of targets if prefilters are on, and otherwise 0.
    """

    log_count: float
    size: float
    prefiltered: int
    threads: int


EVERYTHING = Limits(float("inf"), 1, 0, 1)


class Comparison(ABC):
    scorer: Any
    shard_residues: int
    cells_a_second: float  # A rough figure that sizes the threads' tasks.
    prepares_targets = True  # Whether a shard takes more work than reading it.
    most_unfiltered = 5000  # Targets, by default.

    @property
    def provider(self) -> Any:
        return getattr(self.scorer, "provider", None)

    @property
    def encoder(self) -> Any:
        """The language model behind the scorer, if there is one."""
        return getattr(self.provider, "encoder", None)

    def steps(self, records: Sequence[Any]) -> Iterator[list[int]]:
        """Group the records' indices for preparation, like lengths together."""
        lengths = [len(record.letters) for record in records]
        size = self.encoder.step_residues if self.encoder else _STEP_RESIDUES
        return portions(sorted(range(len(records)), key=lengths.__getitem__), lengths.__getitem__, size)

    def read_ahead(self, records: Iterable[Any]) -> None:
        """Let a language model read a step's proteins in batches. It remembers them for the calls that follow."""
        if self.encoder:
            self.provider.read_sequences(record.letters for record in records)

    @abstractmethod
    def shard_arrays(self, targets: Sequence[Any], threads: int = 1) -> Arrays:
        """Prepare consecutive targets."""

    @abstractmethod
    def open_shard(self, arrays: Arrays, first: int) -> Any: ...

    @abstractmethod
    def prepare(self, query: Any, round_number: int, limits: Limits, /) -> Any: ...

    @abstractmethod
    def compare(self, prepared: Any, shard: Any, limits: Limits, /) -> list[Hit]: ...

    @classmethod
    def is_prefiltered(cls, count: int, choice: bool | None) -> bool:
        return count > cls.most_unfiltered if choice is None else choice

    def close(self) -> None:  # noqa: B027  Most hold nothing.
        """Stop any work in progress, and free what was kept for the search."""

    def prepared(self, prepare: Callable[[Any], Any], records: Sequence[Any], threads: int) -> list[Any]:
        """Return `prepare` of each record, worked out on threads."""

        def prepare_step(step: list[Any]) -> list[Any]:
            self.read_ahead(step)
            return list(map(prepare, step))

        return self.prepared_in_steps(prepare_step, records, threads)

    def prepared_in_steps(self, prepare: Callable[[list[Any]], Any], records: Sequence[Any], threads: int) -> list[Any]:
        """The same, where `prepare` takes several records and returns a result for each."""

        def run(step: list[int]) -> list[tuple[int, Any]]:
            return list(zip(step, prepare([records[k] for k in step]), strict=True))

        results: list[Any] = [None] * len(records)
        with progress(None, "preparing", "proteins", len(records)) as bar:
            for done in map_in_order(run, self.steps(records), threads):
                for k, result in done:
                    results[k] = result
                bar.update(len(done))
        return results
