import gzip

import pytest
from support import QUERY, STRUCTURES

from bio_ctxscore import InputError, InputWarning, ProfileHMM
from bio_ctxscore.homology.sources import read_records, records_of

PDB = gzip.decompress((STRUCTURES / "1A8O.pdb.gz").read_bytes()).decode()
DNA = "ATOM      1  P    DA A   1       0.000   0.000   0.000  1.00  0.00           P\n"


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def ids(records):
    return [record.id for record in records]


@pytest.mark.filterwarnings("error")
def test_subfolders_are_read_once(tmp_path):
    fill(tmp_path, {"a.pdb1": PDB, "more/b.pdb": PDB, "x/model.pdb": PDB, "y/model.pdb": PDB, ".hidden/c.pdb": PDB})
    (tmp_path / "more/up").symlink_to(tmp_path)
    assert ids(read_records(tmp_path)) == ["a", "b", "x_model", "y_model"]


def test_a_predictors_folder_gives_its_structures(tmp_path):
    files = {"a.pdb": PDB, "b.pdb": PDB, "dna.pdb": DNA, "a.json": "{}", "log.txt": "ok", "msas/a.a3m": ">q\nMKT\n"}
    for records in records_of(fill(tmp_path, files), "target"), read_records(tmp_path, "structure"):
        with pytest.warns(InputWarning) as caught:
            assert ids(records) == ["a", "b"]
        for warning, words in zip(caught, ("a.json, log.txt, msas/a.a3m", "dna.pdb", "1 of 3 files"), strict=True):
            assert words in str(warning.message)


def test_other_names_are_read_if_they_hold_sequences_or_the_type_is_given(tmp_path):
    fill(tmp_path, {"one": ">a\nMKT\n", "two.txt": ">b\nMKT\n", "README.md": "> Note\nsome words\n"})
    for kind in None, "alignment":
        with pytest.warns(InputWarning, match="README.md"):
            assert ids(read_records(tmp_path, kind)) == ["a", "b"]


@pytest.mark.parametrize(
    ("files", "words"),
    [({"a.pdb": PDB, "b.pdb": DNA, "c.pdb": ""}, "b.pdb.*2 of the 3 files"), ({"a.json": "{}"}, "a.json.*rename")],
)
def test_a_folder_of_mostly_bad_files_is_an_error(tmp_path, files, words):
    with pytest.raises(InputError, match=words):
        list(read_records(fill(tmp_path, files)))


def test_names_that_collide_across_files_take_the_stem(tmp_path):
    batch = ">101\nMKT\n\0>102\nWW\n"
    files = {"kinase.a3m": ">query\nMKT\n", "ligase.afa": ">query\nWW\n", "own.a3m": ">fam\nMK\n"}
    fill(tmp_path, files | {"run1.a3m": batch, "run2.a3m": batch})
    ProfileHMM.from_sequence(QUERY._replace(id="query")).save(tmp_path / "model.hhm")
    expected = ["kinase", "ligase", "model", "fam", "run1_101", "run1_102", "run2_101", "run2_102"]
    assert ids(read_records(tmp_path)) == ids(records_of(sorted(tmp_path.iterdir()), "query")) == expected
