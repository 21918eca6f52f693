import gzip
import io

import gemmi
import numpy as np
import pytest
from Bio.PDB import MMCIFParser, PDBParser
from numpy.testing import assert_allclose, assert_array_equal
from support import STRUCTURES, program

from bio_ctxscore import InputError, InputWarning, Template
from bio_ctxscore.structure import read_templates

CAPSID = gzip.decompress((STRUCTURES / "1A8O.pdb.gz").read_bytes()).decode()  # One chain, with MSE and waters.
CLEAN = Template.from_file(STRUCTURES / "1A8O.pdb.gz")
ATOMS = [line for line in CAPSID.splitlines() if line.startswith(("ATOM", "HETATM")) and "HOH" not in line]
FIRST_HALF, SECOND_HALF = ([line for line in ATOMS if (int(line[22:26]) < 186) == first] for first in (True, False))


def template_of(tmp_path, lines, name="x.pdb"):
    (tmp_path / name).write_text("\n".join(lines), newline="")
    return Template.from_file(tmp_path / name)


def assert_same(found, expected):
    assert (found.letters, found.secondary_structure) == (expected.letters, expected.secondary_structure)
    assert list(found.residue_numbers) == list(expected.residue_numbers)
    assert_allclose(found.accessibility, expected.accessibility, atol=1e-6)


def test_a_template_has_the_files_residues():
    assert (CLEAN.id, CLEAN.letters[:10], CLEAN.residue_numbers[0], len(CLEAN)) == ("1A8O", "MDIRQGPKEP", "151", 70)


def test_formats_and_biopython_objects_agree():
    structure = PDBParser(QUIET=True).get_structure("x", io.StringIO(CAPSID))
    with gzip.open(STRUCTURES / "1A8O.cif.gz", "rt") as file:
        from_cif = MMCIFParser(QUIET=True).get_structure("x", file)
    assert_same(Template.from_file(STRUCTURES / "1A8O.cif.gz"), CLEAN)
    for entity in structure, structure[0], structure[0]["A"], from_cif:
        assert_same(Template.from_biopython(entity), CLEAN)


def moved(line, altloc=" "):
    return f"{line[:16]}{altloc}{line[17:30]}{float(line[30:38]) + 3:8.3f}{line[38:]}"


LIGANDS = [
    "HETATM 9001 CA    CA A 900      90.000  90.000  90.000  1.00  0.00          CA",
    *(
        f"HETATM 900{k} {name:<4} GLY A 901      8{k}.000  80.000  80.000  1.00  0.00           {name[1]}"
        for k, name in enumerate((" N", " CA", " C"))
    ),
]


@pytest.mark.parametrize(
    "lines",
    [
        ATOMS,
        [line + "\r" for line in ATOMS],
        [line[:54] for line in ATOMS],
        [f"{line[:21]} {line[22:]}" for line in ATOMS],
        ["MODEL        1", *ATOMS, "ENDMDL", "MODEL        2", *map(moved, ATOMS[:99]), "ENDMDL"],
        [copy for line in ATOMS for copy in (f"{line[:16]}A{line[17:]}", moved(line, "B"))],
        ATOMS + LIGANDS,
        [*ATOMS, "TER", *LIGANDS, "END"],
        [f"{line[:72]}{'SEG ' if k % 3 else '    '}{line[76:]}" for k, line in enumerate(ATOMS)],
        [*FIRST_HALF, "TER", *SECOND_HALF],
        [*(f"{line[:16]}A{line[17:]}" for line in ATOMS), *(moved(line, "B") for line in ATOMS)],
        sorted(ATOMS, key=lambda line: line[12:16].strip() not in ("N", "CA", "C", "O")),
    ],
)
def test_files_as_people_save_them(tmp_path, lines):
    assert_same(template_of(tmp_path, lines), CLEAN)


def test_insertion_codes_and_missing_parts(tmp_path):
    lines = [f"{line[:22]} 159A{line[27:]}" if line[22:26] == " 160" else line for line in ATOMS]
    lines = [line for line in lines if line[22:26] != " 165" and line[12:26] != " N   LEU A 172"]
    template = template_of(tmp_path, lines)
    assert list(template.residue_numbers[8:15]) == ["159", "159A", "161", "162", "163", "164", "166"]
    assert template.secondary_structure[template.residue_numbers.index("172")] == "?"
    backbone = template_of(tmp_path, [line for line in ATOMS if line[12:16].strip() in ("N", "CA", "C", "O")])
    assert backbone.secondary_structure == CLEAN.secondary_structure


def test_several_chains_are_listed_and_nucleic_acids_left_out():
    fibril = STRUCTURES / "2BEG.pdb.gz"
    assert [template.id for template in read_templates(fibril)] == [f"2BEG_{chain}" for chain in "ABCDE"]
    assert Template.from_file(fibril, "C").three_states.count("E") > 10  # Its sheets run between the chains.
    with pytest.raises(InputError, match="'A', 'B', 'C', 'D', 'E'"):
        Template.from_file(fibril)
    assert len(Template.from_file(STRUCTURES / "1LCD.cif.gz")) == 51


@pytest.mark.parametrize(
    ("lines", "name", "words"),
    [
        ([line for line in ATOMS if line[12:16] == " CA "], "x.pdb", "C-alpha"),
        ([line for line in ATOMS if line[12:16] != " N  "], "x.pdb", "lack backbone atoms"),
        (LIGANDS, "x.pdb", "no protein chain"),
        ([], "x.cif", "no protein chain"),
        (["data_x", "loop_", "_atom_site.id", "_atom_site.type_symbol", "1 N 2"], "x.cif", "not a whole"),
    ],
)
def test_errors(tmp_path, lines, name, words):
    with pytest.raises(InputError, match=f"{name}.*{words}"):
        template_of(tmp_path, lines, name)


@pytest.mark.parametrize("name", ["1A7G", "2BEG"])
def test_annotation_agrees_with_mkdssp(tmp_path, name):
    structure = gemmi.read_structure(str(next(STRUCTURES.glob(f"{name}.*"))))
    del structure[1:]
    structure.write_minimal_pdb(str(tmp_path / "bare.pdb"))
    (tmp_path / "x.pdb").write_text("HEADER".ljust(80) + "\n" + (tmp_path / "bare.pdb").read_text())
    program("mkdssp", "--output-format", "dssp", tmp_path / "x.pdb", tmp_path / "x.dssp")
    for ours, theirs in zip(read_templates(tmp_path / "x.pdb"), read_templates(tmp_path / "x.dssp"), strict=True):
        assert (ours.secondary_structure, ours.residue_numbers) == (theirs.secondary_structure, theirs.residue_numbers)
        assert np.corrcoef(ours.accessibility, theirs.accessibility)[0, 1] > 0.98


def test_given_annotation():
    template = Template.from_annotation("mkta", "h-P?", [0.1, -1, 1.2, 0])
    assert (template.letters, template.secondary_structure) == ("MKTA", "HCC?")
    assert_array_equal(template.accessibility, [0.1, np.nan, 1, 0])
    for states, exposure in ("HH", None), ("HHHQ", None), ("HHHH", [10, 50, 80, 0]):
        with pytest.raises(InputError):
            Template.from_annotation("MKTA", states, exposure)


def copy_of(chain="A", shift=0, segment="", away=0):
    """The atoms under other labels, and moved far along x."""
    return [
        f"{line[:21]}{chain}{int(line[22:26]) + shift:4}{line[26:30]}{float(line[30:38]) + away:8.3f}"
        f"{line[38:72]}{segment:4}{line[76:]}"
        for line in ATOMS
    ]


@pytest.mark.parametrize(
    ("lines", "chains"),
    [
        ([*copy_of(" "), "TER", *copy_of(" ", 70, away=99)], ["1", "2"]),
        ([*copy_of(" "), "TER", *copy_of(" ", 500, away=99)], ["1", "2"]),
        ([*copy_of(), "TER", *copy_of(shift=70, away=99)], ["A1", "A2"]),
        ([*copy_of(" "), *copy_of(" ", away=99)], ["1", "2"]),
        ([*copy_of(), *copy_of(shift=-9, away=99)], ["A1", "A2"]),
        ([*copy_of("P", 0, "PROA"), *copy_of("P", 0, "PROB", 99)], ["PROA", "PROB"]),
        ([*copy_of(" ", 0, "H"), *copy_of(" ", 300, "L", 99)], ["H", "L"]),
        ([*copy_of(), "END", *copy_of("B", away=99), "END"], ["A", "B"]),
        (["MODEL        1", *copy_of(), "ENDMDL", "END", "MODEL        1", *copy_of("B", away=99)], ["A", "B"]),
    ],
)
def test_chains_as_simulation_programs_write_them(tmp_path, lines, chains):
    (path := tmp_path / "x.pdb").write_text("\n".join(lines))
    templates = read_templates(path)
    assert [(each.id, each.chain) for each in templates] == [(f"x_{chain}", chain) for chain in chains]
    assert {(each.letters, each.secondary_structure) for each in templates} == {
        (CLEAN.letters, CLEAN.secondary_structure)
    }
    assert Template.from_file(path, chains[1]).id == templates[1].id


def test_segments_of_a_biopython_structure():
    text = "\n".join([*copy_of(" ", 0, "H"), *copy_of(" ", 300, "L", 99)])
    assert (
        Template.from_biopython(PDBParser(QUIET=True).get_structure("x", io.StringIO(text)), "L").letters
        == CLEAN.letters
    )


def test_a_fusion_numbered_out_of_order_is_one_chain(tmp_path):
    shifted = zip(ATOMS, copy_of(shift=1000), strict=True)
    lines = [other if 170 < int(line[22:26]) < 190 else line for line, other in shifted if line[22:26] != " 190"]
    assert len(template_of(tmp_path, lines)) == 69


@pytest.mark.parametrize(
    ("lines", "words", "length"),
    [
        ([*ATOMS, "END", *map(moved, ATOMS), "END"], "only the first is read", 70),
        ([*FIRST_HALF, "TER", *(line for line in SECOND_HALF if line[22:26] != " 186")], "it is one chain", 69),
        ([*ATOMS, *(line for line in copy_of("B", away=99) if line[12:16] == " CA ")], "'B'.*only C-alpha", 70),
    ],
)
def test_nothing_is_left_out_or_joined_in_silence(tmp_path, lines, words, length):
    lines = [line.replace("HETATM", "ATOM  ") for line in lines]
    with pytest.warns(InputWarning, match=words):
        assert len(template_of(tmp_path, lines)) == length


def test_missing_oxygens_are_placed(tmp_path):
    template = template_of(tmp_path, [line for line in ATOMS if line[12:16] not in (" O  ", " OXT")])
    assert np.linalg.norm(template.backbone - CLEAN.backbone, axis=2)[:-1].max() < 0.2
    assert template.three_states == CLEAN.three_states


@pytest.mark.parametrize("column", ["label_alt_id", "id", "label_asym_id", "occupancy", "auth_seq_id", "Cartn_y"])
def test_an_mmcif_column_is_done_without_or_named(tmp_path, column):
    document = gemmi.cif.read(str(STRUCTURES / "1A8O.cif.gz"))
    document[0].find_values(f"_atom_site.{column}").erase()
    document.write_file(str(path := tmp_path / "x.mmcif"))
    if column == "Cartn_y":
        with pytest.raises(InputError, match=r"_atom_site\.Cartn_y is missing"):
            Template.from_file(path)
    else:
        assert Template.from_file(path).secondary_structure == CLEAN.secondary_structure


def test_mmcif_chains_that_share_the_authors_id(tmp_path):
    document = gemmi.cif.read(str(STRUCTURES / "1A8O.cif.gz"))
    table = document[0].find_mmcif_category("_atom_site.")
    label, x = (list(table.tags).index(f"_atom_site.{name}") for name in ("label_asym_id", "Cartn_x"))
    for row in [list(row) for row in table if row[label] == "A"]:
        row[label], row[x] = "Z", f"{float(row[x]) + 99:.3f}"
        table.append_row(row)
    document.write_file(str(path := tmp_path / "x.cif"))
    assert [(each.chain, each.letters) for each in read_templates(path)] == [(c, CLEAN.letters) for c in "AZ"]
