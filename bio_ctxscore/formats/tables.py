"""Tab-separated training tables."""

import csv
from collections.abc import Iterator

from bio_ctxscore.errors import InputError
from bio_ctxscore.formats.files import PathLike, open_text


def read_table(path: PathLike, *needed: str) -> Iterator[dict[str, str]]:
    """Yield the rows of a table whose first line names the columns."""
    csv.field_size_limit(1 << 24)
    with open_text(path) as file:
        reader = csv.DictReader(filter(str.strip, file), delimiter="\t")
        reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or ()]
        if missing := [name for name in needed if name not in reader.fieldnames]:
            raise InputError(f"{path}: the first line must name tab-separated columns, among them {', '.join(missing)}")
        for row in reader:
            if any(not (row[name] or "").strip() for name in needed):
                raise InputError(f"{path}, row {reader.line_num}: each of {', '.join(needed)} needs a value")
            yield {name: (value or "").strip() for name, value in row.items() if name}
