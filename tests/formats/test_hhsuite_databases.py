import pytest
from support import family, program, random_protein

from bio_ctxscore import InputError, InputWarning, search
from bio_ctxscore.formats.a3m import a3m_rows
from bio_ctxscore.formats.ffindex import first_sequence, list_entries
from bio_ctxscore.homology.sources import read_records


def write_part(prefix, part, entries):
    offset = 0
    with open(f"{prefix}_{part}.ffdata", "wb") as data, open(f"{prefix}_{part}.ffindex", "w") as index:
        for name, text in entries:
            index.write(f"{name}\t{offset}\t{(size := data.write(text.encode() + bytes(1)))}\n")
            offset += size


@pytest.fixture
def families(rng):
    texts = {name: family(rng, random_protein(rng, 300), 5) for name in "abc"}
    return {name: text.replace(">master", f">fam{name}").replace(">row", f">{name}") for name, text in texts.items()}


def master(text):
    return text.split()[1]


def test_compressed_alignments_equal_hhsuites_extraction(tmp_path, families):
    prefix = tmp_path / "db"
    texts = {name: f"#fam{name} text\n>fam{name}_consensus\n{master(text)}\n{text}" for name, text in families.items()}
    rows = sorted(record.split() for text in families.values() for record in text.split(">")[1:])
    write_part(tmp_path / "plain", "a3m", texts.items())
    write_part(prefix, "sequence", [(name, row.replace("-", "").upper() + "\n") for name, row in rows])
    write_part(prefix, "header", [(name, f">{name}\n") for name, _ in rows])
    program("a3m_database_reduce", "-i", tmp_path / "plain_a3m", "-o", f"{prefix}_ca3m", "-d", f"{prefix}_sequence")
    parts = "-d", f"{prefix}_sequence", "-q", f"{prefix}_header"
    program("a3m_database_extract", "-i", f"{prefix}_ca3m", "-o", tmp_path / "extracted_a3m", *parts)
    expected = list(read_records(tmp_path / "extracted"))
    for path in prefix, f"{prefix}_ca3m.ffdata":
        found = [(msa.id, msa.headers, a3m_rows(msa)) for msa in read_records(path)]
        assert found == [(msa.id, msa.headers, a3m_rows(msa)) for msa in expected]
    assert [first_sequence(str(prefix), entry) for entry in list_entries(str(prefix))] == [m.letters for m in expected]

    (tmp_path / "b.a3m").write_text(families["b"])
    write_part(prefix, "hhm", [("b", program("hhmake", "-i", tmp_path / "b.a3m", "-o", "stdout", "-v", 0))])
    assert [entry.part for entry in list_entries(str(prefix))] == ["ca3m", "hhm", "ca3m"]
    for prefilter in False, True:
        results = search(list(map(master, families.values())), prefix, prefilter=prefilter)
        assert [(hits[0].target.id, hits.database_size) for hits in results] == [(f"fam{n}", 3) for n in families]
    write_part(prefix, "sequence", [("one", "MKT\n")])
    with pytest.raises(InputError, match=r"entry 'a'.*_sequence"):
        list(read_records(prefix))


@pytest.mark.parametrize("prefilter", [False, True])
def test_a_bad_entry_costs_only_itself(tmp_path, families, prefilter):
    write_part(tmp_path / "db", "a3m", [*families.items(), ("odd.a3m", families["a"] + ">short\nMK\n")])
    with pytest.warns(InputWarning) as caught:
        (hits,) = search([master(families["a"])], tmp_path / "db", prefilter=prefilter, evalue=1e-3)
    assert [hit.target.id for hit in hits] == ["fama"]
    assert "entry 'odd', row 'short'" in str(caught[0].message)
    assert [str(each.message) for each in caught[1:]] == [f"{tmp_path / 'db'}: skipped 1 of 4 entries"]


@pytest.mark.filterwarnings("ignore::bio_ctxscore.InputWarning")
@pytest.mark.parametrize("prefilter", [False, True])
def test_mostly_bad_entries_are_an_error(tmp_path, families, prefilter):
    write_part(tmp_path / "db", "a3m", [(n, text + ">short\nMK\n" * (n != "a")) for n, text in families.items()])
    with pytest.raises(InputError, match="2 of the 3 entries cannot be used"):
        list(search([master(families["a"])], tmp_path / "db", prefilter=prefilter))


@pytest.mark.parametrize("part", ["a3m", "ca3m"])
def test_entries_and_their_names_are_hhsearchs(tmp_path, families, part):
    prefix, text, query = tmp_path / "db", families["a"], tmp_path / "query.a3m"
    query.write_text(text)
    consensus = f">some_consensus\n{master(text)}\n"
    texts = {
        "modelled": consensus + text,
        "predicted": f"#PF1 with structure\n>ss_pred\n{'C' * 300}\n>ss_conf\n{'5' * 300}\n{consensus}{text}",
        "titled": f"#PF2 ; Name ; words\n{consensus}{text}",
        "unlisted": f"#PF3\n{consensus}{text}",
    }
    write_part(tmp_path / "plain" if part == "ca3m" else prefix, "a3m", texts.items())
    if part == "ca3m":
        rows = sorted(record.split() for record in text.split(">")[1:])
        write_part(prefix, "sequence", [(name, row.replace("-", "").upper() + "\n") for name, row in rows])
        write_part(prefix, "header", [(name, f">{name}\n") for name, _ in rows])
        program("a3m_database_reduce", "-i", tmp_path / "plain_a3m", "-o", f"{prefix}_ca3m", "-d", f"{prefix}_sequence")
    write_part(prefix, "hhm", [("modelled", program("hhmake", "-i", query, "-name", "made", "-o", "stdout", "-v", 0))])
    write_part(prefix, "cs219", [(name, "A" * 300) for name in texts if name != "unlisted"])
    program("hhsearch", "-i", query, "-d", prefix, "-o", tmp_path / "out.hhr", "-cpu", 1, "-v", 0)
    expected = {line[1:] for line in (tmp_path / "out.hhr").read_text().splitlines() if line.startswith(">")}
    assert len(expected) == len(texts) - 1
    for prefilter in False, True:
        with pytest.warns(InputWarning, match="'unlisted'"):
            (hits,) = search(query, prefix, prefilter=prefilter)
        assert {f"{hit.target.id} {hit.target.description}".strip() for hit in hits} == expected


def test_entries_are_those_that_cs219_lists(tmp_path, families):
    write_part(prefix := tmp_path / "db", "a3m", [(f"{name}.a3m", text) for name, text in families.items()])
    write_part(prefix, "cs219", [(name, "x") for name in ("a.a3m", "b", "lost")])
    with pytest.warns(InputWarning) as caught:
        assert [msa.id for msa in read_records(prefix)] == ["fama", "famb"]
    assert ("'lost'" in str(caught[0].message), "'c'" in str(caught[1].message)) == (True, True)


def test_names_that_recur_or_say_nothing(tmp_path):
    entries = [("cut", ">x\nMKT\n"), ("cut", ">y\nMKT\n"), ("kinase.a3m", ">query\nMKT\n"), ("7", "#PF7\n>z\nMKT\n")]
    write_part(tmp_path / "db", "a3m", entries)
    assert [msa.id for msa in read_records(tmp_path / "db")] == ["x", "y", "kinase", "PF7"]
