import io
from itertools import combinations

import numpy as np
import pyhmmer
import pytest
from Bio import Align
from support import GLOBINS, PROTEINS, QUERY, STRUCTURES, fasta, mutated, random_protein

from bio_ctxscore import ContextBuilder, InputError, ProfileHMM, Template, align_multiple, plot
from bio_ctxscore.formats.alignments import read_alignments
from bio_ctxscore.formats.records import SequenceRecord
from bio_ctxscore.multiple import representatives


def descendants(rng, count, share=0.3):
    """Records with one deletion each, and the ancestor's position of each of their residues."""
    ancestor, records, origins = PROTEINS[0].letters[:120], [], []
    for k in range(count):
        start = rng.integers(15, len(ancestor) - 25)
        origins.append(np.delete(np.arange(len(ancestor)), range(start, start + rng.integers(6))))
        records.append(SequenceRecord(f"s{k}", "", "".join(np.array(list(mutated(rng, ancestor, share)))[origins[-1]])))
    return records, origins


def pairs_with_the_first(rows):
    """A3M keeps these, but not how insertions lie against each other."""
    return [[own for first, own in zip(rows[0], row, strict=True) if first != "-"] for row in rows]


def share_of_true_pairs(alignment, origins):
    columns = [
        dict(zip(own, np.flatnonzero(row >= 0), strict=True))
        for own, row in zip(origins, alignment.indices, strict=True)
    ]
    return np.mean([a[k] == b[k] for a, b in combinations(columns, 2) for k in a.keys() & b.keys()])


@pytest.mark.parametrize("scorer", [None, "crf", "blosum62"])
def test_descendants_align_as_they_arose(rng, scorer):
    records, origins = descendants(rng, 8)
    assert share_of_true_pairs(align_multiple(records, scorer=scorer), origins) > 0.96


def test_sequences_past_the_representatives_are_added_by_profile(rng, monkeypatch):
    monkeypatch.setattr(representatives, "MOST", 12)
    records, origins = descendants(rng, 40)
    alignment = align_multiple(records, threads=1)
    assert share_of_true_pairs(alignment, origins) > 0.96
    assert list(align_multiple(records, threads=2)) == list(alignment)


def test_order_ids_letters_duplicates_and_fragments_are_kept(rng):
    first = GLOBINS[0]
    others = first._replace(letters=first.letters[40:70]), SequenceRecord("odd", "rare letters", "MXBZUOJ"), first
    records = [*GLOBINS[:4], *others, SequenceRecord("one", "", "W")]
    alignment = align_multiple(records)
    rows = list(alignment)
    assert [(each.id, row.replace("-", "")) for each, row in zip(alignment.sequences, rows, strict=True)] == [
        (record.id, record.letters) for record in records
    ]
    assert rows[6] == rows[0]
    assert all(own in ("-", theirs) for own, theirs in zip(rows[4], rows[0], strict=True))
    assert list(align_multiple([first])) == [first.letters]
    with pytest.raises(InputError, match="no sequences"):
        align_multiple([])


def test_confidence_tells_relatives_from_a_stranger(rng):
    alignment = align_multiple([*descendants(rng, 6)[0], random_protein(rng, 100)])
    means = [np.mean(each.letter_annotations["confidence"]) for each in alignment.sequences]
    assert min(means[:-1]) > 0.7 > 0.3 > means[-1]
    drawn = plot.alignment_confidence(alignment).images[0].get_array()
    assert (drawn.mask[1:] == (alignment.indices < 0)).all()


def test_a_template_may_be_among_the_inputs(rng):
    template = Template.from_file(STRUCTURES / "1A8O.cif.gz")
    rows = list(align_multiple([mutated(rng, template.letters, 0.3)[5:], template, template.letters[:-8]]))
    assert [len(row.strip("-")) for row in rows] == [len(template) - cut for cut in (5, 0, 8)]
    assert len(rows[0]) == len(template)


def test_the_result_makes_models():
    alignment, amino = align_multiple([QUERY, *GLOBINS]), pyhmmer.easel.Alphabet.amino()
    hmm = ContextBuilder(amino).build_msa(alignment, pyhmmer.plan7.Background(amino))[0]
    assert (hmm.nseq, abs(hmm.M - len(QUERY.letters)) < 15) == (1 + len(GLOBINS), True)
    assert ProfileHMM.from_alignment(alignment).letters == QUERY.letters


@pytest.mark.parametrize(("suffix", "format"), [("afa", "fasta"), ("sto", "stockholm"), ("aln", "clustal")])
def test_the_command_writes_what_the_name_says(tmp_path, ctxscore, suffix, format):
    ctxscore("msa", source := fasta(tmp_path / "in.fa", GLOBINS), "-o", output := tmp_path / f"out.{suffix}")
    expected = list(align_multiple(source))
    assert [row.upper() for row in Align.read(output, format)] == expected
    assert list(Align.read(io.StringIO(ctxscore("msa", source)), "fasta")) == expected
    assert "input" in ctxscore("msa", source, "-o", source, fails=True)


def test_stockholm_has_posteriors_and_a3m_reads_back(tmp_path, ctxscore):
    source = fasta(tmp_path / "in.fa", GLOBINS)
    for name in "out.sto", "out.a3m":
        ctxscore("msa", source, "-o", tmp_path / name)
    with pyhmmer.easel.MSAFile(tmp_path / "out.sto") as file:
        assert len(file.read().sequences) == len(GLOBINS)
    text = (tmp_path / "out.sto").read_text()
    assert (text.count("#=GR "), text.count("PP_cons")) == (len(GLOBINS), 1)
    rows = next(read_alignments(tmp_path / "out.a3m")).gapped_rows()[-len(GLOBINS) :]
    assert pairs_with_the_first(rows) == pairs_with_the_first(list(align_multiple(source)))
