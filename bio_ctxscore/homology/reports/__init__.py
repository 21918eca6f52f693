"""Hits as text, a module a format."""

from collections.abc import Callable

from bio_ctxscore.homology.hits import Hits
from bio_ctxscore.homology.reports import hhr, text
from bio_ctxscore.homology.reports.table import table_of

REPORTS: dict[str, Callable[[Hits], str]] = {
    "tabular": table_of("6 std"),
    "text": text.text,
    "table": table_of("6 std probability"),
    "hhr": hhr.hhr,
}
