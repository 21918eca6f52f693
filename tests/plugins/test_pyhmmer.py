import io
import pickle

import numpy as np
import pyhmmer
import pytest
from numpy.testing import assert_allclose
from pyhmmer.easel import Alphabet, DigitalSequenceBlock, MSAFile, TextSequence
from pyhmmer.plan7 import Background, Builder, HMMFile, Pipeline
from support import EXAMPLES, GLOBINS, PROTEINS, PYHMMER_DATA, QUERY, family, fasta, program, random_protein

from bio_ctxscore import ContextBuilder, InputError, SettingError, add_context_pseudocounts, load_provider
from bio_ctxscore.alphabet import encode
from bio_ctxscore.formats.a3m import parse_a3m
from bio_ctxscore.hmm.calibration import REAL_PROTEIN_BITS, calibrate, moves_of, null_bits
from bio_ctxscore.hmm.hmmer import is_marked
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
