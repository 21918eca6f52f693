"""Domains either way round, architectures, and what `max_hits` holds."""

import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support import GLOBINS, PROTEINS, QUERY, family, fasta, mutated, random_protein

from bio_ctxscore import Domain, Hit, Hits, ProfileHMM, SettingError, search
from bio_ctxscore.formats.a3m import a3m_rows, parse_a3m
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.homology import indexing
from bio_ctxscore.homology.architecture import without_overlaps

SLACK = 8  # Residues by which a local alignment's end may miss the planted one.
PLANTED = [("alpha", 30, 110), ("beta", 140, 260), ("alpha", 290, 370)]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Models, of which 'cousin' is a worse 'beta', and two proteins of one name, the first with `PLANTED`."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("library")
    masters = {"alpha": random_protein(rng, 80), "beta": random_protein(rng, 120)}
    masters = {"cousin": mutated(rng, masters["beta"], 0.3)[20:]} | masters
    with open(folder / "models.hmm", "wb") as file:
        for number, (name, master) in enumerate(masters.items()):
            (msa,) = parse_a3m(family(rng, master, 6, 0.2), name, name)
            msa = replace(msa, id=name, description=f"The {name} family", accession=f"PF{number}.1")
            ProfileHMM.from_alignment(msa).to_pyhmmer().write(file)
    letters = "".join(random_protein(rng, 30) + masters[name] for name, _, _ in PLANTED)
    proteins = [SequenceRecord("p", "a protein", each) for each in (letters, masters["cousin"])]
    return fasta(folder / "proteins.fa", proteins), folder / "models.hmm"


@pytest.fixture(params=["proteins first", "models first"])
def sides(request, library):
    return library if request.param == "proteins first" else library[::-1]


def domains_of(results, length):
    found = [domain for hits in results for _, domain in hits.rows() if len(domain.protein.letters) == length]
    return sorted(found, key=lambda domain: domain.protein_span)


def test_every_domain_has_its_bounds_and_its_models_names(sides):
    results = list(search(*sides, evalue=1e-4))
    found = domains_of(results, 370)
    assert [domain.model.id for domain in found] == ["alpha", "beta", "cousin", "alpha"]
    for domain, (name, start, stop) in zip([*found[:2], found[3]], PLANTED, strict=True):
        assert domain.protein_span == pytest.approx((start, stop), abs=SLACK)
        assert domain.model_span == pytest.approx((0, stop - start), abs=SLACK)
        assert domain.model.description == f"The {name} family"
    assert [domain.model.accession for domain in found] == ["PF1.1", "PF2.1", "PF0.1", "PF1.1"]
    for hits in results:
        frame, models = hits.to_dataframe(), [domain.model for _, domain in hits.rows()]
        prefix = "query_" * hits[0].query_is_model
        assert list(frame[f"{prefix}accession"]) == [model.accession for model in models]
        assert list(frame[f"{prefix}description"]) == [model.description for model in models]
        assert [hit.model.accession for hit in pickle.loads(pickle.dumps(hits))] == [h.model.accession for h in hits]


def test_an_architecture_has_the_best_of_overlapping_families(sides):
    results = list(search(*sides, evalue=1e-4, architecture=True))
    assert [domain.model.id for domain in domains_of(results, 370)] == ["alpha", "beta", "alpha"]
    assert [domain.model.id for domain in domains_of(results, 100)] == ["cousin"]
    assert [hits.query for hits in results] == [hits.query for hits in search(*sides, evalue=1e-4)]


def test_overlaps_are_settled_before_max_hits(library):
    *_, beta = search(*library[::-1], evalue=1e-4)
    assert len(beta) == 2
    cousin, _, beta = search(*library[::-1], evalue=1e-4, architecture=True, max_hits=1)
    assert [[hit.target_index for hit in hits] for hits in (cousin, beta)] == [[1], [0]]


@pytest.mark.parametrize(
    ("corners", "stays"),
    [
        ([(0, 55), (40, 95)], True),  # Within the better one's insertion.
        ([(0, 140), (45, 185)], True),  # Their ends run into each other.
        ([(0, 130), (45, 175)], False),
        ([(0, 10), (20, 30)], False),
        ([(0, 0), (300, 300)], False),
    ],
)
def test_only_paired_residues_overlap(corners, stays):
    protein, model = (SequenceRecord(name, "", "A" * 300) for name in "pm")
    paths = [(0, 0), (50, 50), (50, 100), (100, 150)], corners
    found = [
        Domain.of_path(protein, model, np.array(path), count, 1) for path, count in zip(paths, (-20, -10), strict=True)
    ]
    hits = Hits(protein, 2, tuple(Hit.of_domains((domain,), k) for k, domain in enumerate(found)))
    (resolved,) = without_overlaps(iter([hits]), True, None)
    assert list(resolved) == list(hits)[: 1 + stays]


def test_the_command_annotates_alike_either_way_round(sides, ctxscore):
    command = "search", *sides, "--evalue", 1e-4, "--architecture"
    header, *rows = (line.split("\t") for line in ctxscore(*command, "--format", "domains").splitlines())
    rows = [dict(zip(header, row, strict=True)) for row in rows]
    expected = domains_of(search(*sides, evalue=1e-4, architecture=True), 370)
    names = "start", "end", "model_start", "model_end"
    assert sorted(
        (*(int(row[name]) for name in names), row["accession"], row["description"])
        for row in rows
        if row["length"] == "370"
    ) == [
        (
            d.protein_span[0] + 1,
            d.protein_span[1],
            d.model_span[0] + 1,
            d.model_span[1],
            d.model.accession,
            d.model.description,
        )
        for d in expected
    ]
    assert "beta PF2.1 The beta family" in ctxscore(*command, "--format", "text")
    table = ctxscore(*command, "--outfmt", "6 qacc qtitle sacc stitle")
    assert table.count("PF1.1\talpha The alpha family") == 2


@pytest.mark.parametrize("as_models", [False, True])
@pytest.mark.parametrize("iterations", [1, 3])
def test_max_hits_limits_the_report_and_not_the_alignment(monkeypatch, iterations, as_models):
    monkeypatch.setattr(indexing, "_SHARD_RESIDUES", dict.fromkeys(indexing._SHARD_RESIDUES, 1000))
    targets = [*PROTEINS[:15], *GLOBINS, *GLOBINS]
    targets = list(map(ProfileHMM.from_sequence, targets)) if as_models else targets
    with ThreadPoolExecutor(1) as executor:
        (whole,), (cut,), (remote,), (bare,) = (
            search(QUERY, targets, iterations=iterations, **options)
            for options in (
                {},
                {"max_hits": 3},
                {"max_hits": 3, "executor": executor},
                {"max_hits": 3, "keep_alignment": False},
            )
        )
    assert list(cut) == list(remote) == list(bare) == list(whole)[:3]
    assert len(whole.included) > 3
    for hits in cut, remote, pickle.loads(pickle.dumps(cut)):
        assert (hits.included, hits.iterations, hits.converged) == (whole.included, whole.iterations, whole.converged)
        assert a3m_rows(hits.to_alignment()) == a3m_rows(whole.to_alignment())
    with pytest.raises(SettingError, match="keep_alignment=True"):
        bare.to_alignment()


def test_max_hits_bounds_memory(rng, tmp_path, monkeypatch):
    monkeypatch.setitem(indexing._SHARD_RESIDUES, "sequence", 2000)
    master = random_protein(rng, 40)
    targets = fasta(tmp_path / "t.fa", (SequenceRecord(f"t{k}", "", mutated(rng, master, 0.03)) for k in range(500)))

    def peak(**options):
        results = search([master] * 9, targets, scorer="blosum62", threads=1, **options)
        gc.collect()
        tracemalloc.start()
        try:
            assert len(list(results)) == 9
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    list(search([master], targets, scorer="blosum62"))  # Loading the kernels takes memory too.
    whole, packed, bare = peak(), peak(max_hits=1), peak(max_hits=1, keep_alignment=False)
    assert bare < whole / 4
    assert packed < whole / 2
