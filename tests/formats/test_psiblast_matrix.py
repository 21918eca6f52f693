import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import EXAMPLES, GLOBINS, PROTEINS, QUERY, fasta, program

from bio_ctxscore.alphabet import FROM_NCBI
from bio_ctxscore.profiles.karlin_altschul import blosum62_rows, gapped, ungapped


def scores(lines):
    return np.array([line.split()[2:22] for line in lines[3:-6]], int)[:, FROM_NCBI]


def statistics(lines):
    return np.array([line.split()[2:] for line in lines[-4:]], float)


@pytest.mark.parametrize("protein", [GLOBINS[0], *PROTEINS[:3]], ids=lambda protein: protein.id)
def test_the_closing_lines_are_psiblasts(tmp_path, ctxscore, protein):
    query, matrix = fasta(tmp_path / "q.fa", [protein]), tmp_path / "theirs.pssm"
    program("makeblastdb", "-in", EXAMPLES / "proteins.fa", "-dbtype", "prot", "-out", tmp_path / "db")
    saving = "-out_ascii_pssm", matrix, "-save_pssm_after_last_round"
    program("psiblast", "-query", query, "-db", tmp_path / "db", "-num_iterations", 2, *saving)
    ours, theirs = ctxscore("profile", query, "--format", "pssm").splitlines(), matrix.read_text().splitlines()
    assert len(ours) == len(theirs) == 3 + len(protein.letters) + 6
    assert ours[-6:-3] == theirs[-6:-3]
    assert [(line[:21], len(line)) for line in ours[-3:]] == [(line[:21], len(line)) for line in theirs[-3:]]
    # Four decimals are printed.
    assert_allclose(ungapped(scores(theirs)), statistics(theirs)[2], atol=1e-4)
    assert_allclose(gapped(ungapped(scores(theirs))).k, statistics(theirs)[3, 0], atol=1e-4)
    assert_allclose(statistics(ours)[2:], [own := ungapped(scores(ours)), gapped(own)], atol=1e-4)


def test_doubled_scores_halve_lambda_and_keep_k():
    k, slope = ungapped(rows := blosum62_rows(QUERY.letters))
    assert_allclose(ungapped(2 * rows), (k, slope / 2))


def test_a_matrix_without_positive_scores_has_no_statistics(tmp_path, ctxscore):
    query = fasta(tmp_path / "q.fa", [QUERY._replace(letters="XXXX")])
    lines = ctxscore("profile", query, "--format", "pssm", "--admixture", 0).splitlines()
    assert statistics(lines).tolist() == [[0, 0], [0.041, 0.267], [0, 0], [0, 0]]
