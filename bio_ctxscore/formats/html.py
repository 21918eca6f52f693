"""What notebooks show of our objects."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

_LINE, _MOST_COLUMNS = 80, 800


def _text(value: Any) -> str:
    # In a notebook, a pair of dollar signs would start mathematics.
    return escape(str(value)).replace("$", "<span>$</span>")


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]], left_out: int = 0) -> str:
    head = "".join(f"<th>{_text(name)}</th>" for name in header)
    body = "".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    more = f"<p>and {left_out:,} more</p>" if left_out > 0 else ""
    return f"<p><b>{_text(title)}</b></p><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{more}"


def tracks(title: str, rows: Mapping[str, str]) -> str:
    """Show strings of equal length under one another, in numbered blocks."""
    length, width = len(next(iter(rows.values()))), max(map(len, rows))
    blocks = [
        "\n".join(
            [
                f"{'':{width}} {start + 1}",
                *(f"{name:{width}} {row[start : start + _LINE]}" for name, row in rows.items()),
            ]
        )
        for start in range(0, min(length, _MOST_COLUMNS), _LINE)
    ]
    blocks += [f"and {length - _MOST_COLUMNS:,} more"] * (length > _MOST_COLUMNS)
    shown = _text("\n\n".join(blocks))
    return f"<p><b>{_text(title)}</b></p><pre>{shown}</pre>"


def digits(values: Any, top: float) -> str:
    """One digit for each value from 0 to `top`, and ? for NaN."""
    return "".join("?" if value != value else str(min(max(int(10 * value / top), 0), 9)) for value in values)
