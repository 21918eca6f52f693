"""Hits as text, a module a format."""

from collections.abc import Callable
from typing import NamedTuple

from bio_ctxscore.homology.hits import Hits
from bio_ctxscore.homology.reports import domains, hhr, text
from bio_ctxscore.homology.reports.table import table_of


class Report(NamedTuple):
    """`of` gives one query's text. A file has the `header` once, and several queries unless `is_for_one_query`."""

    of: Callable[[Hits], str]
    suffix: str = ".tsv"
    header: str = ""
    is_for_one_query: bool = False


REPORTS = {
    "tabular": Report(table_of("6 std")),
    "text": Report(text.text, ".txt"),
    "domains": Report(domains.domains, header=domains.HEADER),
    "table": Report(table_of("6 std probability")),
    "hhr": Report(hhr.hhr, ".hhr", is_for_one_query=True),  # Parsers stop after the first.
}
