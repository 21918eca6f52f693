"""Pictures of profiles, alignments and hits. Each returns its matplotlib axes. Needs the extra [plot]."""

from collections.abc import Iterable
from functools import cache
from itertools import cycle, product
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import AMINO_ACIDS, BACKGROUND
from bio_ctxscore.context.providers import add_pseudocounts, counted, default_provider, load_provider
from bio_ctxscore.context.structure_prediction import predict_structure
from bio_ctxscore.errors import SettingError
from bio_ctxscore.homology.architecture import domains_by_protein
from bio_ctxscore.homology.hits import Hits
from bio_ctxscore.plugins.biopython import ContextAligner
from bio_ctxscore.scoring.pairwise import aligned_pairs
from bio_ctxscore.structure.template import Template, three_state_codes

try:
    from matplotlib import pyplot
    from matplotlib.collections import PathCollection
    from matplotlib.colors import CenteredNorm, ListedColormap, Normalize
    from matplotlib.font_manager import FontProperties
    from matplotlib.patches import Patch
    from matplotlib.textpath import TextPath
    from matplotlib.transforms import Affine2D
except ImportError as error:
    raise SettingError('plots need matplotlib: in a clone, run pip install ".[plot]"') from error

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_GROUPS = {"AVLIMC": "#333333", "FWY": "#CC79A7", "STNQ": "#009E73", "KRH": "#0072B2", "DE": "#D55E00", "GP": "#E69F00"}
_COLOURS = [next(colour for group, colour in _GROUPS.items() if acid in group) for acid in AMINO_ACIDS]
_STATE_COLOURS = {"helix": "#D55E00", "strand": "#0072B2", "coil": "#DDDDDD"}
_FAMILY_COLOURS = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442"
_HATCHES = "", "///", "...", "xxx", "|||"  # For when the colours run out.
_LONGEST_LOGO = 500
_SMALLEST_BITS = 0.01
_SUREST = 30  # Powers of ten at the end of the E-value scale.


def _axes(given: Any, width: float, height: float) -> Any:
    return given or pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def _plain(text: str) -> str:
    """Keep a name's dollar signs from being read as mathematics."""
    return text.replace("$", r"\$")


@cache
def _glyph(letter: str) -> Any:
    """A letter that fills the unit square, but for the narrow I."""
    path = TextPath((0, 0), letter, prop=FontProperties(family="DejaVu Sans", weight="bold"))
    box, share = path.get_extents(), 0.35 if letter == "I" else 0.92
    centred = Affine2D().translate(-(box.x0 + box.x1) / 2, -box.y0)
    return path.transformed(centred.scale(share / box.width, 1 / box.height))


def logo(query: Any, *, provider: Any = None, start: int = 0, stop: int | None = None, ax: Any = None) -> Any:
    """Draw positions start to stop of a sequence, alignment, HMM or template, with the provider's pseudocounts.

    A stack's height is its information in bits. Positions are numbered from 1.
    """
    query = counted(query)
    profile = add_pseudocounts(query, default_provider(query) if provider is None else load_provider(provider))
    positions = np.arange(len(profile))[start:stop]
    if not 0 < len(positions) <= _LONGEST_LOGO:
        raise SettingError(f"a logo shows 1 to {_LONGEST_LOGO} positions, not {len(positions)}; set start and stop")
    ax, profile = _axes(ax, np.clip(0.14 * len(positions), 4, 30), 2.4), profile[positions]
    heights = profile * (profile * np.log2(profile / BACKGROUND + 1e-9)).sum(axis=1, keepdims=True)
    paths, colours = [], []
    for position, stack in zip(positions, heights, strict=True):
        order = np.argsort(stack)
        for code, top in zip(order, np.cumsum(stack[order]), strict=True):
            if stack[code] >= _SMALLEST_BITS:
                placed = Affine2D().scale(1, stack[code]).translate(position + 1, top - stack[code])
                paths.append(_glyph(AMINO_ACIDS[code]).transformed(placed))
                colours.append(_COLOURS[code])
    ax.add_collection(PathCollection(paths, facecolors=colours, linewidths=0, transform=ax.transData), autolim=False)
    ax.set(xlim=(positions[0] + 0.4, positions[-1] + 1.6), ylim=(0, max(1.05 * heights.sum(axis=1).max(), 1)))
    ax.set(xlabel=_plain(query.id), ylabel="bits")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def pair_map(
    target: Any, query: Any, *, aligner: ContextAligner | None = None, show: str = "posteriors", ax: Any = None
) -> Any:
    """Draw the 'posteriors' or the 'scores' of all pairs of positions, with the best path over them."""
    if show not in ("posteriors", "scores"):
        raise SettingError(f"show is 'posteriors' or 'scores', not {show!r}")
    aligner, ax = aligner or ContextAligner(mode="local"), _axes(ax, 5.5, 4.5)
    if show == "posteriors":
        values, style, label = (
            aligner.posteriors(target, query),
            {"cmap": "Blues", "norm": Normalize(0, 1)},
            "probability",
        )
    else:
        values, style, label = aligner.match_scores(target, query), {"cmap": "RdBu_r", "norm": CenteredNorm()}, "score"
    extent = 0.5, values.shape[1] + 0.5, values.shape[0] + 0.5, 0.5
    ax.figure.colorbar(ax.imshow(values, extent=extent, aspect="auto", **style), ax=ax, label=label)
    for alignment in aligner.align(target, query):
        ax.plot(*alignment.coordinates[::-1] + 0.5, color="#E69F00" if show == "posteriors" else "black", linewidth=0.8)
    names = (_plain(str(getattr(side, "id", ""))) for side in (query, target))
    ax.set(xlabel=f"query {next(names)}", ylabel=f"target {next(names)}")
    return ax


def hits_along_query(hits: Hits, *, most: int = 30, ax: Any = None) -> Any:
    """Draw the span of the query that each domain of the best hits covers, coloured by E-value."""
    shown = hits[:most]
    ax, scale = _axes(ax, 8, 1.6 + 0.22 * len(shown)), pyplot.cm.ScalarMappable(Normalize(0, _SUREST), "viridis_r")
    for row, hit in enumerate(shown):
        for domain in reversed(hit.domains):  # The best lies on top.
            (start, stop), powers = domain.query_span, -(domain.log_pvalue + np.log(hits.database_size)) / np.log(10)
            ax.barh(row, stop - start, 0.7, start + 0.5, color=scale.to_rgba(powers), edgecolor="white")
    ax.set_yticks(range(len(shown)), [_plain(hit.target.id[:40]) for hit in shown], fontsize=8)
    ax.set(
        xlim=(0.5, len(hits.query.letters) + 0.5), ylim=(max(len(shown), 1) - 0.4, -0.6), xlabel=_plain(hits.query.id)
    )
    ax.figure.colorbar(scale, ax=ax, label="$-\\log_{10} E$", extend="both")
    return ax


def architectures(results: Hits | Iterable[Hits], *, most: int = 30, ax: Any = None) -> Any:
    """Draw each protein that has domains as a line, with a box a domain and a colour a family.

    `results` come from one search, either way round, usually with `architecture=True`. Of more than `most` proteins,
    those with the best domains are drawn.
    """
    proteins = domains_by_protein([results] if isinstance(results, Hits) else results)
    shown = sorted(proteins, key=lambda domains: domains[0].rank)[:most]
    families = dict.fromkeys(domain.model.id for domains in shown for domain in domains)
    looks = cycle(product(_HATCHES, _FAMILY_COLOURS))
    styles: dict[str, Any] = {
        name: {"facecolor": colour, "hatch": hatch, "edgecolor": "black", "linewidth": 0.5}
        for name, (hatch, colour) in zip(families, looks, strict=False)
    }
    ax = _axes(ax, 9, 1 + max(0.3 * len(shown), 0.2 * len(styles), 0.5))
    for row, domains in enumerate(shown):
        ax.plot([0.5, len(domains[0].protein.letters) + 0.5], [row, row], color="#777777", zorder=0)
        for domain in reversed(domains):  # The best lies on top.
            start, stop = domain.protein_span
            ax.barh(row, stop - start, 0.6, start + 0.5, **styles[domain.model.id])
    ax.set_yticks(range(len(shown)), [_plain(domains[0].protein.id[:40]) for domains in shown], fontsize=8)
    ax.set(xlim=(0.5, None), ylim=(max(len(shown), 1) - 0.4, -0.6), xlabel="residue")
    ax.spines[["top", "right"]].set_visible(False)
    if styles:
        keys, names = [Patch(**style) for style in styles.values()], [_plain(name[:40]) for name in styles]
        ax.legend(keys, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    return ax


def alignment_confidence(alignment: Any, *, most: int = 60, ax: Any = None) -> Any:
    """Draw the first rows of a result of `align_multiple`, shaded by confidence, under that of its columns."""
    if "confidence" not in getattr(alignment, "column_annotations", {}):
        raise SettingError("this alignment has no confidence; make it with align_multiple")
    shown, columns = alignment.sequences[:most], alignment.column_annotations["confidence"]
    values, steps = np.full((len(shown), len(columns)), np.nan), np.diff(alignment.coordinates)
    for row, member, own in zip(values, shown, steps, strict=False):
        row[np.repeat(own > 0, steps.max(axis=0))] = member.letter_annotations["confidence"]
    ax, extent = _axes(ax, 9, 1.4 + 0.16 * len(shown)), (0.5, len(columns) + 0.5, len(shown) + 0.5, -0.5)
    style: dict[str, Any] = {"cmap": "viridis_r", "vmin": 0, "vmax": 1, "aspect": "auto", "interpolation": "nearest"}
    ax.figure.colorbar(ax.imshow(np.vstack([columns, values]), extent=extent, **style), ax=ax, label="confidence")
    ax.axhline(0.5, color="white", linewidth=2)
    ax.set_yticks(range(len(shown) + 1), ["all rows", *(_plain(member.id[:40]) for member in shown)], fontsize=8)
    ax.set(xlabel="column")
    return ax


def threading_tracks(template: Template, query: Any, *, aligner: ContextAligner | None = None, ax: Any = None) -> Any:
    """Draw along the query its predicted structure, that of the template where aligned, and how sure each pair is."""
    aligner, prediction = aligner or ContextAligner(), predict_structure(query)
    known = np.full((3, len(prediction.letters)), np.nan)
    for alignment in aligner.align(template, query):
        theirs, own = aligned_pairs(alignment.coordinates.T)
        states, sure = three_state_codes(template.secondary_structure), aligner.posteriors(template, query)[theirs, own]
        known[:, own] = np.where(states < 0, np.nan, states)[theirs], template.accessibility[theirs], sure
    by_state: dict[str, Any] = {"cmap": ListedColormap(list(_STATE_COLOURS.values())), "vmin": 0, "vmax": 2}
    exposure = {"cmap": "YlGn_r", "vmin": 0, "vmax": 0.9}
    tracks: dict[str, Any] = {
        "query: predicted state": (prediction.states.argmax(axis=1), by_state),
        "template: state": (known[0], by_state),
        "query: predicted burial": (prediction.accessibility, exposure),
        "template: burial": (known[1], exposure),
        "probability of the pair": (known[2], {"cmap": "Greys", "vmin": -0.1, "vmax": 1}),
    }
    ax, end = _axes(ax, 9, 2.6), known.shape[1] + 0.5
    for row, (values, style) in enumerate(tracks.values()):
        ax.imshow([values], extent=(0.5, end, row + 0.4, row - 0.4), aspect="auto", interpolation="nearest", **style)
    ax.set_yticks(range(len(tracks)), list(tracks))
    ax.set(xlim=(0.5, end), ylim=(len(tracks) - 0.5, -0.5), xlabel=_plain(f"{prediction.id} on {template.id}"))
    keys = [Patch(color=colour, label=name) for name, colour in _STATE_COLOURS.items()]
    keys += [Patch(color="#004529", label="buried"), Patch(color="black", label="sure")]
    ax.legend(handles=keys, ncols=len(keys), loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    return ax
