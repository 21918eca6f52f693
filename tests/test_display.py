"""Plots, HTML and data frames."""

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from support import GLOBINS, PROTEINS, QUERY, STRUCTURES, random_protein

from bio_ctxscore import ContextAligner, Profile, ProfileHMM, SettingError, Template, load_provider, plot, search
from bio_ctxscore.alphabet import BACKGROUND

matplotlib.use("agg")
HOSTILE = QUERY._replace(id=r"<b>$\nope$", description="<script>alert(1)</script> & more")


@pytest.fixture(autouse=True)
def drawn():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")


def test_a_logos_stacks_are_as_high_as_their_information():
    boxes = [path.get_extents() for path in plot.logo(HOSTILE, start=10, stop=30).collections[0].get_paths()]
    tops = [max(box.y1 for box in boxes if box.x0 < position < box.x1) for position in range(11, 31)]
    profile = load_provider().predict(QUERY)[10:30]
    assert_allclose(tops, (profile * np.log2(profile / BACKGROUND)).sum(axis=1), atol=1e-3)
    with pytest.raises(SettingError, match="start and stop"):
        plot.logo(QUERY.letters * 5)


@pytest.mark.parametrize("target", [GLOBINS[0], ProfileHMM.from_sequence(GLOBINS[0])])
def test_a_pair_map_shows_the_values_and_the_path(target):
    aligner = ContextAligner(mode="local")
    for show, values in ("posteriors", aligner.posteriors), ("scores", aligner.match_scores):
        ax = plot.pair_map(target, HOSTILE, show=show)
        assert_allclose(ax.images[0].get_array(), values(target, QUERY))
        assert_array_equal(ax.lines[0].get_xydata().T[::-1] - 0.5, aligner.align(target, QUERY)[0].coordinates)


def test_hits_are_drawn_at_their_spans():
    (hits,) = search(HOSTILE, [HOSTILE, *PROTEINS])
    bars = plot.hits_along_query(hits).patches
    assert [(bar.get_x() - 0.5, bar.get_x() - 0.5 + bar.get_width()) for bar in bars] == [
        domain.query_span for hit in hits for domain in reversed(hit.domains)
    ]
    assert len(plot.hits_along_query(next(search([QUERY.letters * 3], [QUERY]))).patches) == 3
    assert not plot.hits_along_query(next(search(["XXX"], PROTEINS[:1]))).patches


@pytest.mark.parametrize("step", [1, -1], ids=["proteins first", "models first"])
def test_an_architecture_has_a_line_a_protein_and_a_colour_a_family(rng, step):
    other = QUERY._replace(id="_other", letters=random_protein(rng, 90))
    protein = HOSTILE._replace(letters=QUERY.letters + other.letters + QUERY.letters)
    sides = [protein, other], [ProfileHMM.from_sequence(each) for each in (HOSTILE, other)]
    results = list(search(*sides[::step], evalue=1e-4, architecture=True))
    ax = plot.architectures(results)
    assert sorted(line.get_xdata()[1] - 0.5 for line in ax.lines) == [90, len(protein.letters)]
    spans = [domain.protein_span for hits in results for _, domain in hits.rows()]
    assert sorted((bar.get_x() - 0.5, bar.get_x() - 0.5 + bar.get_width()) for bar in ax.patches) == sorted(spans)
    first, second, third = (bar.get_facecolor() for bar in sorted(ax.patches[:3], key=lambda bar: bar.get_x()))
    assert first == third != second
    assert len(ax.get_legend().get_texts()) == 2
    assert len(plot.architectures(results, most=1).lines) == 1
    assert not plot.architectures([]).patches


def test_threading_tracks_put_the_template_under_the_query():
    template = Template.from_file(STRUCTURES / "1A8O.cif.gz")
    burial = plot.threading_tracks(template, template.letters[5:]).images[3].get_array()
    assert_allclose(burial[0], template.accessibility[5:])


def test_html_keeps_text_as_text():
    (hits,) = search(HOSTILE, [HOSTILE] * 25)
    template = Template.from_annotation(HOSTILE, "H" * len(QUERY.letters))
    for each in hits, Profile.from_alignment(HOSTILE), ProfileHMM.from_sequence(HOSTILE), template:
        text = each._repr_html_()
        assert "&lt;b&gt;<span>$</span>" in text
        assert "<script>" not in text
    assert "&lt;script&gt;" in hits._repr_html_()
    assert "and 5 more" in hits._repr_html_()


def test_hits_convert_to_a_data_frame():
    hits, nothing = search([QUERY, "XXX"], PROTEINS)
    frame = hits.to_dataframe()
    assert list(zip(frame.target, frame.evalue, frame.query_start, frame.query_stop, strict=True)) == [
        (domain.target.id, domain.evalue, *domain.query_span) for _, domain in hits.rows()
    ]
    assert nothing.to_dataframe().dtypes.equals(frame.dtypes)
