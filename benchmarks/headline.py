"""Draws the README's plot from the table of peers in docs/benchmarks.md."""

from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parents[1] / "docs"

lines = (DOCS / "benchmarks.md").read_text().split("## Peers")[1].split("\n|", 1)[1].split("\n\n")[0].splitlines()
header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
ax = pyplot.subplots(figsize=(7, 3.6), layout="constrained")[1]
for cells in (dict(zip(header, row, strict=True)) for row in rows):
    place, colour = (
        (float(cells["seconds"]), float(cells["tp@10%"])),
        "#0072B2" if "`" in cells["method"] else "#777777",
    )
    ax.scatter(*place, color=colour)
    ax.annotate(cells["method"].strip("`"), place, (0, 6), textcoords="offset points", ha="center", color=colour)
ax.set(xscale="log", xlabel="seconds on one thread", ylabel="remote homologues at 10% FDR (weighted)", xmargin=0.1)
ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
ax.spines[["top", "right"]].set_visible(False)
ax.figure.savefig(DOCS / "headline.png", dpi=100)
