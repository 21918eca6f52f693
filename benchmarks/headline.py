"""Draws the README's plot from the table of scorers in docs/benchmarks.md."""

from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parents[1] / "docs"
SHOWN = "blastp", "`blosum62`", "HH-suite's .crf", "`context`", "`esm2`"
PANELS = {"tp@10%": "remote homologues found at 10% FDR (weighted)", "global Q": "share of residue pairs aligned right"}

lines = (DOCS / "benchmarks.md").read_text().split("## Scorers")[1].split("\n|", 1)[1].split("\n\n")[0].splitlines()
header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
table = {row[0]: dict(zip(header, row, strict=True)) for row in rows}
figure, panels = pyplot.subplots(1, 2, figsize=(9, 2.4), sharey=True, layout="constrained")
for ax, (column, label) in zip(panels, PANELS.items(), strict=True):
    texts = [table[name][column] for name in SHOWN]
    colours = ["#0072B2" if name in SHOWN[-2:] else "#AAAAAA" for name in SHOWN]
    bars = ax.barh([name.strip("`") for name in SHOWN], [float(text or 0) for text in texts], color=colours)
    ax.bar_label(bars, texts, padding=3)
    ax.set(xlabel=label, xmargin=0.12)
    ax.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "headline.png", dpi=100)
