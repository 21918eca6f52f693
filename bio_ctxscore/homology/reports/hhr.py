"""HH-suite's .hhr report."""

import re
import time
from typing import Any

from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.display import gapped
from bio_ctxscore.formats.html import digits
from bio_ctxscore.homology.domains import Domain, ModelDetails, accession_of
from bio_ctxscore.homology.hits import Hits

_WIDTH = 80
_HEADING = " No Hit                             Prob E-value P-value  Score    SS Cols Query HMM  Template HMM"


def details_of(hit: Domain) -> ModelDetails:
    if hit.details is None:
        raise SettingError("this format is for searches of alignments or HMMs; use tabular or text")
    return hit.details


def _title(record: Any) -> str:
    return " ".join(f"{record.id} {record.description or accession_of(record)}".split())


def _row_name(record: Any) -> str:
    """Parsers pass over rows that are named like annotation, but accept any beginning of a name."""
    return re.sub(r"^(Consensu(?=s)|ss(?=_(?:dssp|pred|conf))).*", r"\1", record.id)


def _confidence(hit: Domain, rows: list[str]) -> str:
    """A digit for each pair's posterior probability, in tenths, and a space for each gap."""
    if (posteriors := details_of(hit).posteriors) is None:
        raise SettingError(
            f"'{hit.query.id}' and '{hit.target.id}' are too long for the posteriors that hhr needs; "
            "split the query, or use another format"
        )
    tenths = iter(digits(posteriors, 1))
    return "".join(" " if "-" in pair else next(tenths) for pair in zip(*rows, strict=True))


def _summary(number: int, hit: Domain) -> str:
    (first, last), (start, stop), own = hit.target_span, hit.query_span, details_of(hit)
    # An exponent of three digits leaves room for one figure.
    chances = " ".join(f"{value:7.{1 if value < 1e-99 else 2}G}" for value in (hit.evalue, hit.pvalue))
    scores = f"{own.score - own.structure_score:6.1f} {own.structure_score:5.1f} {hit.identities + hit.mismatches:4d}"
    return (
        f"{number:3d} {_title(hit.target):<30.30} {100 * own.probability:5.1f} {chances} "
        f"{scores} {start + 1:4d}-{stop:<4d} {first + 1:4d}-{last:<4d}({len(hit.target.letters)})"
    )


def _block(number: int, hit: Domain) -> list[str]:
    own, pairs, sides = details_of(hit), hit.identities + hit.mismatches, (hit.target, hit.query)
    rows = [gapped(side.letters.replace("*", "X"), hit.coordinates.T, k) for k, side in enumerate(sides)]
    confidence = _confidence(hit, rows)
    lines = [
        f"No {number}",
        f">{_title(hit.target)}",
        f"Probab={100 * own.probability:.2f}  E-value={hit.evalue:.2g}  Score={own.score - own.structure_score:.2f}  "
        f"Aligned_cols={pairs}  Identities={hit.identities / pairs:.0%}  Similarity={own.score / pairs:.3f}  "
        f"Sum_probs={own.expected_pairs:.1f}  Template_Neff={own.target_neff:.3f}",
        "",
    ]
    used = hit.coordinates[:, 0].tolist()
    for start in range(0, len(rows[0]), _WIDTH):
        pieces, shown = [row[start : start + _WIDTH] for row in rows], []
        for k, piece in enumerate(pieces):
            first, used[k] = used[k] + 1, used[k] + len(piece) - piece.count("-")
            names = _row_name(sides[k]), "Consensus"
            shown.append(
                [f"{'TQ'[k]} {name:<14.14} {first:4d} {piece} {used[k]:4d} ({len(sides[k].letters)})" for name in names]
            )
        marks = "".join("|" if a == b else " " if "-" in (a, b) else "." for a, b in zip(*pieces, strict=True))
        lines += [*shown[1], f"{'':21} {marks}", *shown[0][::-1]]
        lines += [f"{'Confidence':21} {confidence[start : start + _WIDTH]}", "", ""]
    return lines


def hhr(hits: Hits) -> str:
    domains = [domain for _, domain in hits.rows()]
    rows = 1 if hits.seed is None else len(hits.seed.matches)
    lines = [
        f"Query         {_title(hits.query)}",
        f"Match_columns {len(hits.query.letters)}",
        f"No_of_seqs    {rows} out of {rows}",
        f"Neff          {details_of(hits[0]).query_neff if hits else 1:.1f}",
        f"Searched_HMMs {hits.database_size:.0f}",
        f"Date          {time.asctime()}",
        "Command       ctxscore search",
        "",
        _HEADING,
        *(_summary(number, hit) for number, hit in enumerate(domains, 1)),
        "",
    ]
    for number, hit in enumerate(domains, 1):
        lines += _block(number, hit)
    return "\n".join([*lines, "Done!", ""])
