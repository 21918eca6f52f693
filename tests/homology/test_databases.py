import errno
import os
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support import EXAMPLES, GLOBINS, PROTEINS, QUERY, STRUCTURES, fasta, mutated, random_protein

from bio_ctxscore import InputError, ProfileHMM, SettingError, Template, index, search
from bio_ctxscore.formats.database import DatabaseReader, checked_parts, resumable_writer
from bio_ctxscore.homology.filters import PassRates
from bio_ctxscore.scoring.two_sided import TwoSidedScorer

TARGETS = EXAMPLES / "proteins.fa"


@pytest.fixture
def prepared(monkeypatch):
    """The letters of each target that gets vectors."""
    seen, encode = [], TwoSidedScorer._targets
    monkeypatch.setattr(
        TwoSidedScorer, "_targets", lambda own, batch: seen.extend(r.letters for r in batch) or encode(own, batch)
    )
    return seen


@pytest.mark.parametrize("scorer", [None, "crf", "blosum62"])
def test_an_index_gives_the_hits_of_its_sequences_and_records_its_scorer(tmp_path, small_shards, scorer):
    index(TARGETS, tmp_path / "db", scorer=scorer)
    assert list(search(GLOBINS, tmp_path / "db")) == list(search(GLOBINS, TARGETS, scorer=scorer))
    for other in "context", "library":
        assert list(search(QUERY, tmp_path / "db", scorer=other)) == list(search(QUERY, TARGETS, scorer=other))
    assert os.listdir(tmp_path) == ["db"]


def test_indexed_targets_are_mapped_and_not_prepared_again(tmp_path, prepared):
    index(TARGETS, tmp_path / "db")
    prepared.clear()
    assert len(next(search(QUERY, tmp_path / "db"))) > 1
    assert not {protein.letters for protein in PROTEINS} & set(prepared)
    with open(tmp_path / "db", "rb") as file:
        vectors = DatabaseReader(file, "db")[0]["remote values"]
    assert (vectors.flags.owndata, vectors.ctypes.data % 64) == (False, 0)


def test_structures_can_be_indexed(tmp_path):
    query = [Template.from_file(STRUCTURES / "1A7G.cif.gz").letters]
    index(STRUCTURES, tmp_path / "db")
    for scorer in None, "context", "crf":
        (stored,), (direct,) = (search(query, t, scorer=scorer, evalue=1e9) for t in (tmp_path / "db", STRUCTURES))
        assert [(h.target.id, h.log_pvalue) for h in stored] == [(h.target.id, h.log_pvalue) for h in direct]
    (stored,), (direct,) = search(query, tmp_path / "db"), search(query, STRUCTURES)
    assert list(stored[0].target.residue_numbers) == list(direct[0].target.residue_numbers)


def _failing_after(count):
    yield from PROTEINS[:count]
    raise KeyboardInterrupt


def test_indexing_resumes_and_notices_changed_input(tmp_path, small_shards, prepared):
    index(PROTEINS, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        index(_failing_after(70), tmp_path / "db")
    assert not (tmp_path / "db").exists()
    prepared.clear()
    index(PROTEINS, tmp_path / "db")
    assert PROTEINS[0].letters not in prepared
    assert PROTEINS[-1].letters in prepared
    assert list(search(GLOBINS, tmp_path / "db")) == list(search(GLOBINS, tmp_path / "whole"))

    with pytest.raises(KeyboardInterrupt):
        index(_failing_after(70), tmp_path / "db")
    changed = [*PROTEINS[:30], QUERY, *PROTEINS[31:]]
    index(changed, tmp_path / "db")
    assert list(search(QUERY, tmp_path / "db", evalue=1e9)) == list(search(QUERY, changed, evalue=1e9))
    assert sorted(os.listdir(tmp_path)) == ["db", "whole"]


@pytest.mark.parametrize("part", ["shards", "journal"])
def test_a_damaged_draft_is_mended(tmp_path, small_shards, part):
    with pytest.raises(KeyboardInterrupt):
        index(_failing_after(70), tmp_path / "db", scorer="crf")
    path = tmp_path / "db.partial" / part
    os.truncate(path, path.stat().st_size // 2)
    index(PROTEINS, tmp_path / "db", scorer="crf")
    assert list(search(QUERY, tmp_path / "db", evalue=1e9)) == list(search(QUERY, PROTEINS, scorer="crf", evalue=1e9))


_SMALL_SHARDS = (
    "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"  # A background job ignores it.
    "from bio_ctxscore.cli import program; from bio_ctxscore.homology import indexing;"
    "indexing._SHARD_RESIDUES['sequence'] = 2000; program()"
)


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
def test_a_killed_command_leaves_no_database_and_carries_on(tmp_path, ctxscore, small_shards, ending, status):
    source, journal = fasta(tmp_path / "in.fa", PROTEINS * 8), tmp_path / "db.partial/journal"
    command = "index", source, "-o", tmp_path / "db"
    with subprocess.Popen([sys.executable, "-c", _SMALL_SHARDS, *command], stderr=subprocess.PIPE) as process:
        while process.poll() is None and not (journal.exists() and journal.stat().st_size):
            time.sleep(0.01)
        process.send_signal(ending)
        assert (process.stderr.read(), process.wait()) == (b"", status)
    assert not (tmp_path / "db").exists()
    assert "damaged" in ctxscore("search", EXAMPLES / "query.fa", journal.with_name("shards"), fails=True)
    ctxscore(*command)
    assert list(search(QUERY, tmp_path / "db")) == list(search(QUERY, source))


def test_a_full_disk_keeps_the_old_database(tmp_path, small_shards):
    index(GLOBINS, tmp_path / "db")
    before, limits = (tmp_path / "db").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            index(PROTEINS, tmp_path / "db")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(tmp_path / "db"))
    assert (tmp_path / "db").read_bytes() == before
    index(PROTEINS, tmp_path / "db")
    assert list(search(QUERY, tmp_path / "db")) == list(search(QUERY, PROTEINS))


def test_two_processes_cannot_make_one_database(tmp_path):
    with resumable_writer(tmp_path / "db") as writer:
        with pytest.raises(SettingError, match="another process"):
            index(GLOBINS, tmp_path / "db")
        writer.finish({})
    assert os.listdir(tmp_path) == ["db"]


@pytest.mark.parametrize("targets", [GLOBINS, [ProfileHMM.from_sequence(protein) for protein in GLOBINS]])
def test_damage_anywhere_is_an_error_or_harmless(tmp_path, rng, targets):
    index(targets, tmp_path / "db")
    whole, expected, errors = (tmp_path / "db").read_bytes(), list(search(QUERY, tmp_path / "db")), 0
    for place in [*rng.integers(20, len(whole), 12), *(len(whole) - rng.integers(1, 700, 12))]:
        (tmp_path / "bad").write_bytes(whole[:place])
        with pytest.raises(InputError, match="damaged"):
            search(QUERY, tmp_path / "bad")
        (tmp_path / "bad").write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            assert list(search(QUERY, tmp_path / "bad")) == expected
        except InputError:
            errors += 1
    assert errors > 12


def test_only_the_vectors_that_a_search_needs_are_checked(tmp_path):
    index([QUERY, GLOBINS[0]], path := tmp_path / "db")
    with open(path, "r+b") as file:
        reader = DatabaseReader(file, "db")
        file.seek(reader.contents[0]["remote values"][2] + 100)
        file.write(b"damage")
        file.flush()
        shard = reader[0]
        assert len(checked_parts(shard, "remote values", shard["offsets"], np.array([1]))) == shard["offsets"][-1]
        with pytest.raises(InputError, match="damaged"):
            checked_parts(shard, "remote values", shard["offsets"], np.array([1, 0]))
    with pytest.raises(InputError, match="damaged"):
        list(search(PROTEINS[-1], path))


@pytest.mark.parametrize(("scorer", "indexed"), [("context", False), ("context", True), ("crf", False)])
def test_prefilters_only_select(tmp_path, rng, prepared, scorer, indexed):
    targets = [mutated(rng, QUERY.letters, share) for share in np.linspace(0, 0.7, 20)]
    targets += [random_protein(rng, length) for length in rng.integers(1, 200, 500)]
    if indexed:
        index(targets, targets := tmp_path / "db")
    (some,) = search(QUERY, targets, scorer=scorer, evalue=1e-3, prefilter=True)
    assert indexed or len(prepared) < 20 + 1.5 * 500 * PassRates.needed_for(1e-3, 520).gapped < 80
    assert some == next(search(QUERY, targets, scorer=scorer, evalue=1e-3, prefilter=False))
    assert len(some) > 15
