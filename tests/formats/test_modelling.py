import gzip
import io
import shutil

import numpy as np
import pytest
from Bio.PDB import PDBParser
from Bio.SeqUtils import seq1
from support import QUERY, STRUCTURES, fasta, program

from bio_ctxscore import Template
from bio_ctxscore.formats.modelling import without_stranded_ends

FILE = STRUCTURES / "1A7G.cif.gz"
TEMPLATE = Template.from_file(FILE)


def query_file(folder, letters):
    return fasta(folder / "q.fa", [QUERY._replace(letters=letters)])


def pir_entries(text):
    return [(lines[1].split(":"), "".join(lines[2:])[:-1]) for lines in map(str.splitlines, text.split("\n\n"))]


def test_mkdssp_reads_the_backbone(tmp_path, ctxscore):
    ctxscore("align", FILE, query_file(tmp_path, TEMPLATE.letters), "--format", "pdb", "-o", tmp_path / "m.pdb")
    (tmp_path / "m.dssp").write_text(text := program("mkdssp", "--output-format", "dssp", tmp_path / "m.pdb"))
    assert "MOLECULE: BACKBONE MODEL;" in text
    model = Template.from_file(tmp_path / "m.dssp")
    assert (model.letters, model.three_states) == (TEMPLATE.letters, TEMPLATE.three_states)


def test_pir_names_the_file_as_it_is(tmp_path, ctxscore):
    arguments = query_file(tmp_path, TEMPLATE.letters), "--format", "pir"
    text = ctxscore("align", shutil.copy(FILE, tmp_path / "my model.cif.gz"), *arguments)
    assert text.startswith(">P1;my_model\nstructureX:my model.cif.gz:")
    assert "rename" in ctxscore("align", shutil.copy(FILE, tmp_path / "a:b.cif.gz"), *arguments, fails=True)


@pytest.mark.parametrize(
    ("runs", "kept"),
    [
        ([(0, 0, 30), (30, 48, 1)], [0]),
        ([(0, 0, 2), (9, 2, 1), (20, 3, 30), (50, 40, 4)], [2]),
        ([(0, 0, 3), (3, 6, 30), (33, 60, 5)], [0, 1, 2]),
        ([(0, 0, 20), (20, 40, 1), (21, 60, 20)], [0, 1, 2]),
        ([(0, 0, 3), (3, 40, 1)], [0]),
        ([(5, 5, 1)], [0]),
    ],
)
def test_only_short_runs_at_the_ends_are_stranded(runs, kept):
    pairs = [[[i + k, j + k] for k in range(length)] for i, j, length in runs]
    assert without_stranded_ends(np.vstack(pairs)).tolist() == [pair for k in kept for pair in pairs[k]]


def test_models_leave_out_a_stranded_end_residue(tmp_path, ctxscore):
    # Cheap gaps let the first two residues reach across the linker.
    letters = TEMPLATE.letters[:2] + "GSSGSSGSSGSSGSSGSS" + TEMPLATE.letters[2:]
    command = "align", FILE, query_file(tmp_path, letters), "--scorer", "blosum62"
    command += "--open-gap-score", -2, "--extend-gap-score", -0.125
    assert ctxscore(*command, "--format", "fasta").splitlines()[1].startswith(TEMPLATE.letters[:2] + "-" * 18)
    model = PDBParser().get_structure("m", io.StringIO(ctxscore(*command, "--format", "pdb")))[0]["A"]
    assert [residue.id[1] for residue in model] == list(range(21, len(letters) + 1))
    (_, top), (_, bottom) = pir_entries(ctxscore(*command, "--format", "pir"))
    assert (top, bottom) == (TEMPLATE.letters[:2] + "-" * 20 + TEMPLATE.letters[2:], "--" + letters)


@pytest.mark.parametrize("mode", ["global", "local"])
def test_pir_lists_only_the_residues_of_atom_records(tmp_path, ctxscore, mode):
    file = STRUCTURES / "1A8O.pdb.gz"  # Four selenomethionines, the first residue among them.
    with gzip.open(file, "rt") as text:
        residues = [
            residue for residue in PDBParser(QUIET=True).get_structure("t", text)[0]["A"] if residue.id[0] == " "
        ]
    letters = Template.from_file(file).letters
    text = ctxscore("align", file, query_file(tmp_path, letters), "--format", "pir", "--mode", mode)
    (fields, top), (_, bottom) = pir_entries(text)
    assert top.replace("-", "") == "".join(seq1(residue.resname) for residue in residues)
    assert (top, bottom) == (letters.replace("M", "-"), letters)
    assert fields[2:6] == [str(residues[0].id[1]), "A", str(residues[-1].id[1]), "A"]
