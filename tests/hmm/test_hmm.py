import io
import pickle
import re

import numpy as np
import pyhmmer
import pytest
from Bio import Align, SearchIO
from numpy.testing import assert_allclose
from pyhmmer.easel import Alphabet, TextSequence
from pyhmmer.plan7 import HMMFile
from reference import every_path, pairs_of
from support import GLOBINS, PROTEINS, PYHMMER_DATA, QUERY, family, hhmake, mutated, program, random_protein

from bio_ctxscore import ContextAligner, HMMScorer, InputError, ProfileHMM, SettingError, index, read_hmms, search
from bio_ctxscore.formats.a3m import a3m_rows, parse_a3m
from bio_ctxscore.homology import records
from bio_ctxscore.kernels import hmm as kernels

OTHERS = [record for record in PROTEINS if record not in GLOBINS and "doxin" not in record.description][:12]


def model_of(rng, letters, rows=12, name="master"):
    return ProfileHMM.from_alignment(parse_a3m(family(rng, letters, rows).replace("master", name), "text", "")[0])


@pytest.fixture
def folder(rng, tmp_path):
    (path := tmp_path / "families").mkdir()
    for number, record in enumerate([*GLOBINS[:2], *OTHERS]):
        (path / f"f{number:02}.a3m").write_text(
            family(rng, record.letters, 6).replace("master", f"f{number:02} family")
        )
    return path


def path_bits(pairs, match, target, query):
    """The scores of every way to join these pairs. A side advances alone by its deletes or the other's inserts."""
    totals = [sum(match[cell] for cell in pairs)]
    for (j, i), (next_j, next_i) in zip(pairs, pairs[1:], strict=False):  # noqa: RUF007
        if next_j > j + 1 and next_i > i + 1:
            return []
        (moving, a, b), (resting, c) = (
            ((target, j, next_j), (query, i)) if next_j > j + 1 else ((query, i, next_i), (target, j))
        )
        ways = [moving[a + 1, kernels.M_M] + resting[c + 1, kernels.M_M]]
        if b > a + 1:
            deleted = moving[a + 1, kernels.M_D] + moving[a + 2 : b, kernels.D_D].sum() + moving[b, kernels.D_M]
            inserted = (
                resting[c + 1, kernels.M_I] + (b - a - 2) * resting[c + 1, kernels.I_I] + resting[c + 1, kernels.I_M]
            )
            ways = [deleted + resting[c + 1, kernels.M_M], inserted + moving[a + 1 : b + 1, kernels.M_M].sum()]
        totals = [total + way for total in totals for way in ways]
    return totals


@pytest.mark.parametrize("local", [True, False])
def test_viterbi_and_posteriors_equal_enumeration(rng, local):
    scorer = HMMScorer(correlation_weight=0, gap_open=0.2, shift=1.0)
    for n, m in (4, 5), (5, 3), (1, 4), (4, 4):
        target, query = (scorer.prepare(random_protein(rng, size, "WCAL")) for size in (n, m))
        for side in target, query:
            side.columns[:, kernels.M_M : kernels.D_D + 1] = -rng.random((len(side.columns), 7))
        first, second = target.columns[1:].astype(float), query.columns[1:]
        match = np.log2(first[:, :20] * 2 / (target.composition + query.composition) @ second[:, :20].T) + scorer.shift
        match += first[:, 20 : kernels.FEATURES] @ second[:, 20 : kernels.FEATURES].T
        paths = {tuple(pairs_of(path)) for path in every_path(n, m, True)} - {()}
        if not local:
            paths = {path for path in paths if 0 in path[0] and (path[-1][0] == n - 1 or path[-1][1] == m - 1)}
        scored = [(path, bits) for path in paths for bits in path_bits(path, match, target.columns, query.columns)]
        expected = np.zeros((n, m))
        for path, bits in scored:
            expected[tuple(np.transpose(path))] += 2**bits / sum(2**each for _, each in scored)
        assert_allclose(scorer.posteriors(target, query, local), expected, atol=1e-4)
        if local:  # As in HH-suite, a global path pays for leaving the begin states too.
            found, (path, bits) = scorer.viterbi(target, query), max(scored, key=lambda entry: entry[1])
            assert (found.bits, found.pairs.tolist()) == (pytest.approx(bits, abs=1e-3), list(map(list, path)))


def test_posteriors_survive_scores_past_double_precision(rng):
    model = model_of(rng, random_protein(rng, 1500))
    posteriors = ContextAligner(scorer=HMMScorer(), mode="local").posteriors(model, model)
    assert posteriors.diagonal()[5:-5].min() > 0.9
    assert posteriors.sum(axis=1).max() < 1 + 1e-6


@pytest.mark.parametrize("mode", ["-loc", "-glob"])
def test_scores_agree_with_hhalign_on_our_files(rng, tmp_path, mode):
    scorer, paths = HMMScorer.hhsuite(), [tmp_path / "a.hhm", tmp_path / "b.hhm"]
    for other in GLOBINS[0], GLOBINS[1], OTHERS[0]:
        for path, record in zip(paths, (QUERY, other), strict=True):
            model_of(rng, record.letters).with_pseudocounts().save(path)
        program("hhalign", "-i", paths[0], "-t", paths[1], "-norealign", mode, "-o", tmp_path / "out.hhr")
        expected = float(re.search(r"Score=(\S+)", (tmp_path / "out.hhr").read_text())[1])
        aligner = ContextAligner(scorer=scorer, mode="local" if mode == "-loc" else "global")
        assert aligner.score(*map(ProfileHMM.from_file, paths[::-1])) / 2 == pytest.approx(expected, abs=0.1)


def test_hhmakes_files_are_read_and_its_match_transitions_matched(rng, tmp_path):
    (source := tmp_path / "x.a3m").write_text(
        f">ss_pred\n{'H' * len(QUERY.letters)}\n" + family(rng, QUERY.letters.replace("ZB", "ED"), 20)
    )
    program("hhmake", "-i", source, "-o", tmp_path / "x.hhm", "-diff", 0)
    ours, theirs = ProfileHMM.from_file(source), ProfileHMM.from_file(tmp_path / "x.hhm")
    assert (theirs.id, theirs.letters, theirs.profile.annotations) == (ours.id, ours.letters, ours.profile.annotations)
    assert_allclose(theirs.profile.frequencies, hhmake(source, "-diff", 0)[0])
    assert_allclose(ours.transitions[8:-8, :3], theirs.transitions[8:-8, :3], atol=0.01)


def test_pseudocounts_are_marked_and_added_once(rng, tmp_path, ctxscore):
    (tmp_path / "x.a3m").write_text(family(rng, QUERY.letters, 5))
    (path := tmp_path / "x.hhm").write_text(text := ctxscore("profile", tmp_path / "x.a3m", "--format", "hhm"))
    assert "\nPCT   true\n" in text
    assert ctxscore("profile", path, "--format", "hhm").partition("\nHMM ")[2] == text.partition("\nHMM ")[2]
    scores = [ContextAligner().score(ProfileHMM.from_file(tmp_path / name), GLOBINS[0]) for name in ("x.a3m", "x.hhm")]
    assert scores[0] == pytest.approx(scores[1], rel=0.15)
    path.write_text(text * 2)
    assert len(list(read_hmms(path))) == 2
    path.write_text(text + text[:-300])
    with pytest.raises(InputError, match="truncated"):
        list(read_hmms(path))


def test_hmmer_models_on_either_side_and_back(rng):
    with HMMFile(PYHMMER_DATA / "hmms/txt/Thioesterase.hmm") as file:
        pfam = file.read()
    alignment = ContextAligner(mode="local").align(pfam, pfam)[0]
    assert alignment[0].replace("-", "") in pfam.consensus.upper()
    assert alignment.counts().identities > 0.9 * pfam.M
    assert alignment.target.id == pfam.name
    assert next(search(pfam, PYHMMER_DATA / "hmms/txt/RREFam.hmm", evalue=1e-3)).hits == ()
    assert next(search(pfam, [pfam.consensus, QUERY]))[0].query_span[1] > 200
    exported = model_of(rng, QUERY.letters).to_pyhmmer()
    exported.validate()
    (hits,) = pyhmmer.hmmsearch([exported], [TextSequence(name="q", sequence=QUERY.letters).digitize(Alphabet.amino())])
    assert hits[0].evalue < 1e-20
    with pytest.raises(InputError, match="nucleotide"):
        list(read_hmms(PYHMMER_DATA / "hmms/txt/RF00001.hmm"))


@pytest.mark.parametrize("scorer", [None, HMMScorer()])
def test_the_aligner_compares_models(rng, scorer):
    target, query = model_of(rng, GLOBINS[0].letters), model_of(rng, QUERY.letters)
    aligner = pickle.loads(pickle.dumps(ContextAligner(scorer=scorer)))
    for alignment in aligner.align(target, query)[0], aligner.align_accurately(target, query):
        assert [row.replace("-", "") for row in alignment] == [target.letters, query.letters]
        assert alignment.counts().aligned > 100
    assert aligner.score(target.profile.alignment, query) == aligner.score(target, query)
    assert ContextAligner(scorer="library").score(target, query) != aligner.score(target, query)
    with pytest.raises(SettingError, match="gap scores"):
        ContextAligner(scorer=HMMScorer(), gap_score=-3).score(target, query)


@pytest.mark.parametrize("scorer", [None, HMMScorer(alignments=3)])
def test_repeats_give_further_alignments(rng, scorer):
    unit = QUERY.letters[:70]
    target, query = model_of(rng, unit + mutated(rng, unit, 0.3)), model_of(rng, unit)
    found = ContextAligner(scorer=scorer, mode="local").align_repeats(target, query, 2)
    assert [each.coordinates[0, 0] // 70 for each in found] == [0, 1]
    ((hit,),) = search(query, target, scorer=scorer, evalue=1e-2)
    assert [domain.target_span[0] // 70 for domain in hit.domains] == [0, 1]


def summary(results):
    return [(hit.query.id, hit.target.id, round(hit.log_pvalue, 3)) for hits in results for hit in hits]


def test_an_index_gives_the_same_hits_as_its_sources(folder, tmp_path, ctxscore):
    ctxscore("index", folder, "-o", tmp_path / "db")
    direct = list(search(folder, folder, threads=1))
    assert list(search(folder, tmp_path / "db", threads=2)) == direct
    assert all(hits[0].target.id == hits.query.id and hits[0].probability > 0.99 for hits in direct)
    assert summary(search(folder / "f00.a3m", folder / "f01.a3m")) == [
        entry for entry in summary(direct) if entry[:2] == ("f00", "f01")
    ]
    assert summary(search(folder, folder, evalue=1e-3, prefilter=True)) == summary(search(folder, folder, evalue=1e-3))
    other = HMMScorer(alignments=1)
    assert list(search(QUERY, tmp_path / "db", scorer=other)) == list(search(QUERY, folder, scorer=other))
    index(folder, tmp_path / "db", scorer=other)
    assert list(search(QUERY, tmp_path / "db")) == list(search(QUERY, folder, scorer=other))


def test_an_index_of_sequences_and_damaged_ones(tmp_path):
    index(PROTEINS, path := tmp_path / "db")
    assert list(search(QUERY, path)) == list(search(QUERY, PROTEINS))
    whole = path.read_bytes()
    damage = {"truncated": whole[:-9], "damaged": whole[:9000] + b"\xff" * 9 + whole[9009:]}
    for words, data in (damage | {"newer": whole.replace(b'"format_version": 3', b'"format_version": 9')}).items():
        path.write_bytes(data)
        with pytest.raises(InputError, match=words):
            list(search(QUERY, path))


def test_a_large_hhsuite_database_is_read_only_where_the_prefilter_passes(folder, tmp_path, rng, monkeypatch):
    monkeypatch.setattr("bio_ctxscore.homology.searching._LEAST_ENTRIES", 2)
    for k in range(60):
        (folder / f"other{k}.a3m").write_text(f">ss_pred\n{'C' * 50}\n>other{k}\n{random_protein(rng, 50)}\n")
    program("ffindex_build", "-s", tmp_path / "pdb_a3m.ffdata", tmp_path / "pdb_a3m.ffindex", f"{folder}/")
    everything, seen, read = list(search(GLOBINS[0], tmp_path / "pdb", evalue=1e-3)), [], records.read_hhsuite_entry
    monkeypatch.setattr(records, "read_hhsuite_entry", lambda *entry: seen.append(entry) or read(*entry))
    assert list(search(GLOBINS[0], tmp_path / "pdb", evalue=1e-3, prefilter=True)) == everything
    assert 0 < len(everything[0]) < len(seen) < 20


def test_hhsuite_databases_are_read(folder, tmp_path):
    prefix = tmp_path / "pdb"
    program("ffindex_build", "-s", f"{prefix}_a3m.ffdata", f"{prefix}_a3m.ffindex", f"{folder}/")
    assert summary(search(QUERY, prefix)) == summary(search(QUERY, folder))
    (models := tmp_path / "models").mkdir()
    program("hhmake", "-i", folder / "f00.a3m", "-o", models / "f00.hhm", "-name", "modelled")
    program("ffindex_build", "-s", f"{prefix}_hhm.ffdata", f"{prefix}_hhm.ffindex", f"{models}/")
    for path in prefix, f"{prefix}_hhm.ffdata", tmp_path:
        (hits,) = search(QUERY, path)
        assert (hits[0].target.id, hits.database_size) == ("modelled", 14)
    (tmp_path / "pdb_a3m.ffdata").write_bytes(b"")
    with pytest.raises(InputError, match="truncated"):
        search(QUERY, prefix)


def test_hhr_and_table_output(folder, ctxscore):
    command = "search", folder / "f00.a3m", folder, "--format"
    text, (hits,) = ctxscore(*command, "hhr"), search(*command[1:3])
    assert [list(each) for each in Align.parse(io.StringIO(text), "hhr")] == [list(hit.alignment) for hit in hits]
    (parsed,) = SearchIO.parse(io.StringIO(text), "hhsuite3-text")
    assert [(hsp.hit_id, hsp.hit_range) for hsp in parsed.hsps] == [(hit.target.id, hit.target_span) for hit in hits]
    probabilities = [float(line.split("\t")[12]) for line in ctxscore(*command, "table").splitlines()]
    assert probabilities == pytest.approx([hit.probability for hit in hits], abs=1e-4)


def test_iteration_merges_the_hits_alignments(folder):
    (hits,) = search(GLOBINS[0], folder, iterations=2)
    merged = hits.to_alignment()
    sources = "".join((folder / f"{hit.target.id}.a3m").read_text() for hit in hits.included).replace("-", "").upper()
    assert hits.iterations == 2
    assert len(merged.matches) >= 6
    assert all(row.replace("-", "").upper() in sources for row in a3m_rows(merged))
