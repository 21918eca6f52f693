import io
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pyhmmer
import pytest
from Bio import AlignIO
from numpy.testing import assert_allclose
from pyhmmer.easel import Alphabet, DigitalSequenceBlock, MSAFile, TextMSA, TextSequence
from pyhmmer.plan7 import Background, Builder, HMMFile, Pipeline
from support import EXAMPLES, GLOBINS, PROTEINS, PYHMMER_DATA, QUERY, family, fasta, mutated, program, random_protein

from bio_ctxscore import (
    ContextBuilder,
    InputError,
    Profile,
    ProfileHMM,
    SettingError,
    add_context_pseudocounts,
    load_provider,
    read_hmms,
    search,
)
from bio_ctxscore.alphabet import BACKGROUND, encode
from bio_ctxscore.formats.a3m import parse_a3m
from bio_ctxscore.formats.alignments import read_alignments
from bio_ctxscore.hmm.calibration import REAL_PROTEIN_BITS, calibrate, moves_of, null_bits
from bio_ctxscore.hmm.hmmer import emissions_of, is_marked
from bio_ctxscore.kernels.plan7 import multihit_odds

AMINO = Alphabet.amino()
NULL = Background(AMINO)


def digital(name, letters):
    return TextSequence(name=name, sequence=letters).digitize(AMINO)


SEQUENCE = digital(QUERY.id, QUERY.letters)
TARGETS = DigitalSequenceBlock(AMINO, [digital(record.id, record.letters) for record in PROTEINS])


@pytest.fixture
def msa(rng):
    with MSAFile(io.BytesIO(family(rng, QUERY.letters, 6).encode()), "a2m", digital=True, alphabet=AMINO) as file:
        alignment = file.read()
    alignment.name = "family"
    return alignment


def scores(hits):
    return [(hit.name, round(hit.score, 3)) for hit in hits]


def test_build_gives_a_valid_model_of_the_prediction():
    hmm, profile, optimized = ContextBuilder(AMINO, provider="crf").build(SEQUENCE, NULL)
    hmm.validate()
    assert_allclose(np.asarray(hmm.match_emissions)[1:], load_provider("crf").predict(QUERY), atol=1e-5)
    assert hmm.consensus.upper() == QUERY.letters
    assert hmm.evalue_parameters == profile.evalue_parameters == optimized.evalue_parameters
    assert len({tuple(scores(Pipeline(AMINO).search_hmm(each, TARGETS))) for each in (hmm, optimized)}) == 1


@pytest.mark.parametrize(("cpus", "backend"), [(1, "threading"), (2, "threading"), (2, "multiprocessing")])
def test_phmmer_really_uses_the_builder(msa, cpus, backend):
    builder = ContextBuilder(AMINO, provider="library", popen=0.03)
    models = builder.build(SEQUENCE, NULL)[0], builder.build_msa(msa, NULL)[0]
    # pyhmmer cannot send an alignment to another process, whatever the builder.
    for query, model in zip((SEQUENCE, msa) if backend == "threading" else [SEQUENCE], models, strict=False):
        found = pyhmmer.phmmer([query] * 2, TARGETS, builder=builder, cpus=cpus, backend=backend)
        assert [scores(hits) for hits in found] == [scores(Pipeline(AMINO).search_hmm(model, TARGETS))] * 2
        assert scores(Pipeline(AMINO).search_hmm(model, TARGETS)) != scores(next(pyhmmer.phmmer(query, TARGETS)))


@pytest.mark.parametrize("cpus", [1, 2])
def test_every_round_of_jackhmmer_uses_the_builder(cpus):
    builder = ContextBuilder(AMINO)
    rounds, _ = pyhmmer.jackhmmer([SEQUENCE] * 2, TARGETS, builder=builder, cpus=cpus, checkpoints=True)
    direct = list(Pipeline(AMINO).iterate_seq(SEQUENCE, TARGETS, builder))
    assert len(rounds) == len(direct) > 1
    assert all(is_marked(result.hmm) and len(SEQUENCE) == result.hmm.M for result in rounds + direct)
    assert {hit.name for hit in rounds[-1].hits.included} <= {record.id for record in GLOBINS}


def test_the_alignment_is_untouched_and_a_seed_repeats(msa):
    original = msa.copy()
    builders = ContextBuilder(AMINO), pickle.loads(pickle.dumps(ContextBuilder(AMINO))), ContextBuilder(AMINO, seed=7)
    first, second, other = (list(b.build_msa(msa, NULL)[0].evalue_parameters.as_vector()) for b in builders)
    assert first == second != other
    assert msa == original


def test_other_libraries_alignments_keep_the_first_rows_columns(rng):
    (ours,) = parse_a3m(family(rng, QUERY.letters, 6), "text", "")
    assert len(QUERY.letters) == ContextBuilder(AMINO).build_msa(ours, NULL)[0].M


def test_real_seed_alignments_get_the_stock_columns():
    with MSAFile(PYHMMER_DATA / "msa/LuxC.sto", digital=True) as file:
        seed = file.read()
    seed.reference = None
    ours, stock = ContextBuilder(AMINO).build_msa(seed, NULL)[0], Builder(AMINO).build_msa(seed.copy(), NULL)[0]
    assert ours.M == stock.M
    assert np.corrcoef(np.ravel(ours.match_emissions), np.ravel(stock.match_emissions))[0, 1] > 0.8


def test_our_forward_score_is_hmmers(rng, msa):
    hmm, letters = Builder(AMINO).build_msa(msa, NULL)[0], random_protein(rng, 40) + QUERY.letters[30:50]
    odds = (np.asarray(hmm.match_emissions)[1:] / np.asarray(NULL.residue_frequencies)).repeat(8, axis=1)
    ours = np.log2(multihit_odds(odds, moves_of(hmm), 8 * encode(letters).astype(int)[None], True)[0, 0]) - null_bits(
        60
    )
    (hit,) = Pipeline(AMINO, F1=1, F2=1, F3=1, null2=False).search_hmm(
        hmm, DigitalSequenceBlock(AMINO, [digital("t", letters)])
    )
    assert ours == pytest.approx(hit.pre_score, abs=0.01)


def test_calibration_recovers_the_stock_parameters(msa):
    stock = Builder(AMINO, EmN=2000, EvN=2000, EfN=2000).build_msa(msa, NULL)[0]
    ours = np.mean(
        [calibrate(stock.copy(), NULL, seed)[0].evalue_parameters.as_vector() for seed in range(1, 9)], axis=0
    )
    ours[4] -= REAL_PROTEIN_BITS
    assert_allclose(ours, stock.evalue_parameters.as_vector(), atol=0.3)


def test_pseudocounts_for_an_existing_model_are_added_once():
    with HMMFile(PYHMMER_DATA / "hmms/txt/PF02826.hmm") as file:
        pfam = file.read()
    original, added = pfam.copy(), add_context_pseudocounts(pfam)
    assert pfam == original
    assert (added.name, added.accession, added.cutoffs.gathering) == (pfam.name, pfam.accession, None)
    assert 0.01 < np.abs(np.asarray(added.match_emissions) - pfam.match_emissions).max() <= 0.3
    added.write(stored := io.BytesIO())
    reread = HMMFile(io.BytesIO(stored.getvalue())).read()
    assert add_context_pseudocounts(reread) == reread


def test_refusals():
    dna = Alphabet.dna()
    with pytest.raises(InputError, match="nucleotide"):
        add_context_pseudocounts(
            Builder(dna).build(TextSequence(name="x", sequence="ACGT" * 9).digitize(dna), Background(dna))[0]
        )
    for alphabet, options in (dna, {}), (AMINO, {"score_matrix": "PAM30"}), (AMINO, {"admixture": 2}):
        with pytest.raises(SettingError):
            ContextBuilder(alphabet, **options)


def test_written_models_work_in_hmmer(rng, tmp_path, ctxscore):
    (folder := tmp_path / "in").mkdir()
    fasta(folder / "a.fa", [QUERY, QUERY._replace(id="tiny", letters="W")])
    (folder / "b.a3m").write_text(family(rng, QUERY.letters, 5))
    ctxscore("profile", folder, "--format", "hmm", "-o", models := tmp_path / "models.hmm")
    program("hmmpress", models)
    for name, columns in ("hmmsearch", (2, 0)), ("hmmscan", (0, 2)):
        program(name, "-E", 1e-3, "--tblout", tmp_path / "hits", models, EXAMPLES / "proteins.fa")
        hits = [line.split() for line in (tmp_path / "hits").read_text().splitlines() if line[0] != "#"]
        assert {hit[columns[0]] for hit in hits} == {QUERY.id, "master"}
        assert {hit[columns[1]] for hit in hits} <= {record.id for record in GLOBINS}
    ctxscore("profile", EXAMPLES / "query.fa", "--format", "hmm", "-o", tmp_path / "one.hmm")
    assert QUERY.letters[2:] in program("hmmalign", "--outformat", "pfam", tmp_path / "one.hmm", EXAMPLES / "query.fa")


def emissions(hmm):
    return np.asarray(hmm.match_emissions)[1:]


@pytest.mark.parametrize("ending", ["*", "**", "*MKW*"])
def test_proteins_that_end_in_a_stop_work_as_with_the_stock_builder(ending):
    targets = DigitalSequenceBlock(AMINO, [digital(record.id, record.letters + ending) for record in GLOBINS])
    query, builder = digital("gene_1", QUERY.letters + ending), ContextBuilder(AMINO)
    (rounds,) = pyhmmer.jackhmmer([query], targets, builder=builder, cpus=1, checkpoints=True)
    assert len(rounds) > 1
    for result in rounds:
        result.hmm.validate()
        assert len(query) == result.hmm.M
    assert len(rounds[-1].hits.included) == len(GLOBINS)
    assert next(pyhmmer.phmmer([query], targets, builder=builder))[0].best_domain.alignment.hmm_length == len(query)
    add_context_pseudocounts(Builder(AMINO).build(query, NULL)[0]).validate()


def test_a_final_stop_changes_no_other_column():
    plain, stopped = (ContextBuilder(AMINO).build(digital("q", QUERY.letters + end), NULL)[0] for end in ("", "*"))
    assert_allclose(emissions(stopped)[:-1], emissions(plain), atol=1e-6)


@pytest.fixture
def seed_file(rng, tmp_path):
    """Stockholm with cutoffs, masked columns, a repeated row, and insertions that are not flush left."""
    rows = [mutated(rng, QUERY.letters[:60], 0.4) for _ in range(7)]
    rows = [row[:30] + (".kw" if k == 2 else "...") + row[30:] for k, row in enumerate([*rows, rows[0]])]
    lines = ["# STOCKHOLM 1.0", "#=GF ID family", "#=GF AC PF99999.1"]
    lines += [f"#=GF {name} 25.0 25.0;" for name in ("GA", "TC", "NC")]
    lines += [f"row{k} {row}" for k, row in enumerate(rows)]
    lines += [f"#=GC RF {'x' * 30}...{'x' * 30}", f"#=GC MM {'.' * 10}mmmmm{'.' * 48}", "//", ""]
    (path := tmp_path / "seed.sto").write_text("\n".join(lines))
    return path


def read_msa(path):
    with MSAFile(path, digital=True, alphabet=AMINO) as file:
        return file.read()


def provenance(hmm):
    return hmm.reference, hmm.checksum, hmm.nseq, hmm.nseq_effective, list(hmm.__getstate__()["map"])


def mapped_alignment(hmm, seed_file):
    with open(model := seed_file.with_suffix(".hmm"), "wb") as file:
        hmm.write(file)
    return program("hmmalign", "--mapali", seed_file, model, EXAMPLES / "query.fa")


def test_models_keep_the_stock_annotation_and_masks_but_not_the_cutoffs(seed_file):
    stock = Builder(AMINO, architecture="hand").build_msa(read_msa(seed_file), NULL)[0]
    assert stock.cutoffs.gathering == (25, 25)
    built, *profiles = ContextBuilder(AMINO).build_msa(read_msa(seed_file), NULL)
    for model in built, *profiles, (added := add_context_pseudocounts(stock)):
        assert model.cutoffs.gathering is model.cutoffs.trusted is model.cutoffs.noise is None
    for hmm in built, added:
        assert (hmm.accession, provenance(hmm)) == ("PF99999.1", provenance(stock))
        assert hmm.to_profile(NULL).to_optimized().model_mask[8:17] == "--mmmmm--"
        is_background = np.isclose(emissions(hmm), NULL.residue_frequencies, atol=1e-6).all(axis=1)
        assert np.flatnonzero(is_background).tolist() == [10, 11, 12, 13, 14]
        assert "row7" in mapped_alignment(hmm, seed_file)


@pytest.mark.parametrize(
    "settings",
    [
        {"ere": 0.1, "esigma": 0},
        {"ere": 0.59},
        {"ere": 1.2},
        {"esigma": 90},
        {"effective_number": 2},
        {"effective_number": "none"},
        {"effective_number": "exp"},
        {"effective_number": "clust", "eid": 0.3},
        {"prior_scheme": "laplace"},
    ],
    ids=str,
)
def test_settings_of_information_give_the_stock_relative_entropy(seed_file, settings):
    builders = ContextBuilder(AMINO, **settings).copy(), Builder(AMINO, architecture="hand", **settings)
    ours, stock = (builder.build_msa(read_msa(seed_file), NULL)[0] for builder in builders)
    ours.validate()
    assert ours.mean_match_relative_entropy(NULL) == pytest.approx(stock.mean_match_relative_entropy(NULL), abs=1e-3)
    assert ours.nseq_effective == stock.nseq_effective
    assert_allclose(ours.transition_probabilities, stock.transition_probabilities, atol=1e-6)


def test_without_a_prior_the_emissions_are_the_counts(seed_file):
    builders = ContextBuilder(AMINO, prior_scheme=None), ContextBuilder(AMINO, admixture=0)
    assert_allclose(*(emissions(each.build_msa(read_msa(seed_file), NULL)[0]) for each in builders), atol=1e-5)


@pytest.mark.parametrize(
    "settings", [{"weighting": name} for name in ("none", "given", "gsc")] + [{"weighting": "blosum", "wid": 0.4}]
)
def test_a_chosen_weighting_counts_the_emissions(seed_file, settings):
    counting = Builder(AMINO, architecture="hand", prior_scheme=None, effective_number="none", **settings)
    builders = ContextBuilder(AMINO, admixture=0, **settings), counting
    ours, stock = (builder.build_msa(read_msa(seed_file), NULL)[0] for builder in builders)
    assert_allclose(emissions(ours), emissions(stock), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "columns"), [({}, 60), ({"symfrac": 0.05}, 62), ({"symfrac": 0.05, "architecture": "hand"}, 60)]
)
def test_symfrac_chooses_the_columns_of_any_librarys_alignment(seed_file, settings, columns):
    for alignment in read_msa(seed_file), AlignIO.read(seed_file, "stockholm"):
        assert columns == ContextBuilder(AMINO, **settings).build_msa(alignment, NULL)[0].M


def test_fragthresh_says_whose_end_gaps_count():
    rows = [QUERY.letters[:40]] + [QUERY.letters[k : k + 15] + "-" * 25 for k in range(3)]
    text = TextMSA(name="a", sequences=[TextSequence(name=f"r{k}", sequence=row) for k, row in enumerate(rows)])
    settings = {"symfrac": 0.9}
    lengths = [ContextBuilder(AMINO, fragthresh=share, **settings).build_msa(text, NULL)[0].M for share in (0.5, 0)]
    assert lengths == [40, 15]


def test_a_sequences_gap_probabilities_and_edited_attributes_survive_a_copy():
    builder = ContextBuilder(AMINO, popen=0.05)
    builder.pextend, builder.window_length = 0.6, 50
    ours, stock = (each.build(SEQUENCE, NULL)[0] for each in (builder.copy(), Builder(AMINO, popen=0.05, pextend=0.6)))
    assert_allclose(ours.transition_probabilities, stock.transition_probabilities, atol=1e-6)
    assert builder.copy().window_length == 50


def test_hmmalign_maps_an_alignment_that_came_from_elsewhere(seed_file, tmp_path, ctxscore):
    stock = Builder(AMINO, architecture="hand").build_msa(read_msa(seed_file), NULL)[0]
    ctxscore("profile", seed_file, "--format", "hmm", "-o", tmp_path / "ours.hmm")
    with HMMFile(tmp_path / "ours.hmm") as file:
        written = file.read()
    for hmm in written, ContextBuilder(AMINO).build_msa(AlignIO.read(seed_file, "stockholm"), NULL)[0]:
        assert (hmm.reference, hmm.checksum, hmm.nseq) == (stock.reference, stock.checksum, 8)
        assert provenance(hmm)[-1] == provenance(stock)[-1]
        assert "row7" in mapped_alignment(hmm, seed_file)


def test_our_records_keep_their_accession(seed_file):
    builder, (msa,) = ContextBuilder(AMINO), read_alignments(seed_file)
    assert builder.build_msa(msa, NULL)[0].accession == "PF99999.1"
    assert builder.build_msa(replace(Profile.from_alignment(msa), accession="PF2"), NULL)[0].accession == "PF2"
    assert builder.build(replace(Profile.from_alignment(QUERY), accession="P3"), NULL)[0].accession == "P3"
    assert builder.build_msa(replace(msa, accession=""), NULL)[0].accession is None


def test_our_reader_gives_the_builder_the_files_mask_and_rows(seed_file):
    sources = next(read_alignments(seed_file)), read_msa(seed_file)
    ours, theirs = (ContextBuilder(AMINO).build_msa(source, NULL)[0] for source in sources)
    assert provenance(ours) == provenance(theirs)
    assert len({hmm.to_profile(NULL).to_optimized().model_mask for hmm in (ours, theirs)}) == 1
    is_background = np.isclose(emissions(ours), NULL.residue_frequencies, atol=1e-6).all(axis=1)
    assert np.flatnonzero(is_background).tolist() == [10, 11, 12, 13, 14]


def test_a_model_is_of_the_rows_that_an_alignment_has_now(seed_file):
    builder, (msa,) = ContextBuilder(AMINO), read_alignments(seed_file)
    assert builder.build_msa(msa.subset(np.arange(3)), NULL)[0].nseq == 3
    grown = next(search(msa, [QUERY], scorer="blosum62")).to_alignment()
    assert builder.build_msa(grown, NULL)[0].nseq > builder.build_msa(msa.subset(np.arange(7)), NULL)[0].nseq
    assert len(grown.matches) == 9 and grown.original is None


def test_the_insertions_of_a_deep_a3m_are_never_all_laid_out():
    letters, builder = QUERY.letters[:100], ContextBuilder(AMINO, provider="blosum62")
    rows = [letters] * 5000 + [letters[:k] + "a" * 200 + letters[k:] for k in range(1, 100)]
    (msa,) = parse_a3m("".join(f">row\n{row}\n" for row in rows), "text", "deep")
    builder.build_msa(msa.subset(np.arange(3)), NULL)
    tracemalloc.start()
    try:
        builder.build_msa(msa, NULL)
        assert tracemalloc.get_traced_memory()[1] < 30e6  # All rows and columns are 100 MB.
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("options", [(), ("--depth", "2")])
@pytest.mark.parametrize("has_reference", [True, False])
def test_hmmalign_maps_the_file_that_the_command_made_a_model_of(ctxscore, seed_file, has_reference, options):
    if not has_reference:
        seed_file.write_text(seed_file.read_text().replace("#=GC RF", "#=GC other"))
    ctxscore("profile", seed_file, "--format", "hmm", "-o", model := seed_file.with_suffix(".hmm"), *options)
    assert "row7" in program("hmmalign", "--mapali", seed_file, model, EXAMPLES / "query.fa")
    assert "ACC   PF99999.1" in model.read_text() and "MM    yes" in model.read_text()


def test_a_stock_model_of_a_protein_that_ends_in_a_stop(tmp_path):
    hmm = Builder(AMINO).build(digital("gene_1", QUERY.letters + "*"), NULL)[0]
    with open(path := tmp_path / "gene.hmm", "wb") as file:
        hmm.write(file)
    assert_allclose(emissions_of(hmm).frequencies[-1], BACKGROUND, atol=1e-6)
    for model in ProfileHMM.from_pyhmmer(hmm), *read_hmms(path):
        assert model.letters == QUERY.letters + "X"
        assert len(model) == model.to_pyhmmer().M == hmm.M
        assert next(search(model, PROTEINS))[0].target in GLOBINS
