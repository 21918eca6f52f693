"""What the benchmarks share: data, judges, timing and tables."""

import csv
import gzip
import importlib
import os
import shutil
import subprocess
import sys
import tarfile
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np

from bio_ctxscore.formats.fasta import read_fasta
from bio_ctxscore.formats.records import SequenceRecord

SHARED = Path(os.environ.get("CTXSCORE_SHARED", Path(__file__).parents[2] / "shared"))
DATA = SHARED / "data"
WORK = Path(__file__).parent / "work"
WORK.mkdir(exist_ok=True)
PUBLISHED_CRF = "/usr/share/hhsuite/data/context_data.crf"
UNIPROT = Path("/usr/share/doc/mmseqs2/example-data")
SEARCH_KEYS = "tp@1%", "tp@10%", "roc5", "fp@0.01", "fp@0.1", "fp@1"
CTXSCORE = [sys.executable, "-m", "bio_ctxscore"]


@cache
def tool(name):
    sys.path.append(str(SHARED / "tools"))  # The judges import each other.
    return importlib.import_module(name)


@cache
def records(path):
    return list(read_fasta(DATA / path))


def write_fasta(path, entries):
    path.write_text("".join(f">{entry.id} {entry.description}\n{entry.letters}\n" for entry in entries))
    return path


def sample(items, count, seed=0):
    return [items[k] for k in sorted(np.random.default_rng(seed).permutation(len(items))[:count])]


def judge_search(domains, hits, searched=None):
    """Judge (query id, target id, E-value) triples among the labelled records `domains`."""
    index = {record.id: k for k, record in enumerate(domains)}
    evalues = np.full((len(index), len(index)), np.inf)
    for query, target, evalue in hits:
        if query in index and target in index:
            evalues[index[query], index[target]] = min(evalue, evalues[index[query], index[target]])
    asked = None if searched is None else [record.id in searched for record in domains]
    return tool("judge_search").judge([record.description.split()[0] for record in domains], evalues, asked)


def search_figures(domains, hits, searched=None):
    return list(map(judge_search(domains, hits, searched).get, SEARCH_KEYS))


def relation(first_class, second_class):
    """True for one fold, False for unrelated folds, and None for related ones, as the search judge has it."""
    folds = [".".join(name.split(".")[:2]) for name in (first_class, second_class)]
    if folds[0] == folds[1]:
        return True
    for group in tool("judge_search").RELATED_FOLDS:
        if all(name.startswith(tuple(f"{member}." for member in group)) for name in (first_class, second_class)):
            return None
    return False


def tabular_hits(path):
    with open(path) as lines:
        return [(fields[0], fields[1], float(fields[10])) for fields in map(str.split, lines) if len(fields) >= 12]


def hmmer_hits(path):
    """Those of a --tblout file."""
    return [
        (f[2], f[0], float(f[4])) for f in (line.split() for line in path.read_text().splitlines() if line[0] != "#")
    ]


def triples(results):
    return [(hits.query.id, hit.target.id, hit.evalue) for hits in results for hit in hits]


@cache
def pairs(path):
    with open(DATA / path) as file:
        return list(csv.DictReader(file, delimiter="\t"))


def judge_alignments(reference, align):
    """Judge `align(target id, query id)`, which returns a Biopython alignment or None."""
    guesses = {}
    for row in reference:
        alignment = align(row["target"], row["query"])
        blocks = [] if alignment is None else zip(*alignment.aligned, strict=True)
        guesses[row["target"], row["query"]] = {t + k: q + k for (t, stop), (q, _) in blocks for k in range(stop - t)}
    return tool("judge_alignments").judge(reference, guesses)


def first(alignments):
    return next(iter(alignments), None)


def run(*command, **options):
    """Run a program and return the seconds that it took."""
    start = time.perf_counter()
    options = {"stdout": subprocess.DEVNULL} | options
    subprocess.run([str(word) for word in command], check=True, **options)
    return time.perf_counter() - start


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def best_time(function, repeats=5):
    """Seconds for the fastest of several calls, after one to warm up."""
    function()
    return min(timed(function)[0] for _ in range(repeats))


def row(*cells):
    print("|", " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def blast_database(fasta):
    database = WORK / f"{Path(fasta).stem}.blast"
    if not (made := Path(f"{database}.pin")).exists() or made.stat().st_mtime < Path(fasta).stat().st_mtime:
        run("makeblastdb", "-in", fasta, "-dbtype", "prot", "-out", database)
    return database


def ours(queries, targets, *options):
    """Run the command on one thread. Returns its seconds, and the file of its rows."""
    rows = WORK / f"ours_{os.getpid()}.tsv"
    return run(*CTXSCORE, "search", queries, targets, "--threads", 1, *options, "-o", rows), rows


def blastp(queries, targets, *options):
    """The same for blastp, whose database is made beforehand."""
    rows, database = WORK / f"blastp_{os.getpid()}.tsv", blast_database(targets)
    return run("blastp", "-query", queries, "-db", database, "-outfmt", 6, *options, "-out", rows), rows


def swissprot():
    """The distinct sequences of Debian's metastudent-data, as FASTA."""
    path = WORK / "swissprot.fa"
    if not path.exists():
        distinct = {}
        for part in sorted(Path("/usr/share/metastudent-data").glob("*/*/goasp.fasta.pin")):
            run("blastdbcmd", "-db", part.with_suffix(""), "-entry", "all", "-out", WORK / "part.fa")
            for record in read_fasta(WORK / "part.fa"):
                distinct.setdefault(record.letters, record._replace(id=f"sp{len(distinct)}", description=""))
        write_fasta(WORK / "part.fa", distinct.values()).rename(path)
    return path


def _unlike_held_out(proteins):
    """Those under 50% identity to every validation and test domain."""
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        held_out = write_fasta(scratch / "held_out.fa", records("scop/validation40.fa") + records("scop/test40.fa"))
        options = "-s", 2, "--min-seq-id", 0.5, "--alignment-mode", 3, "--threads", 1
        close = scratch / "close.tsv"
        run("mmseqs", "easy-search", write_fasta(scratch / "given.fa", proteins), held_out, close, scratch, *options)
        banned = {query for query, _, _ in tabular_hits(close)}
    return [record for record in proteins if record.id not in banned]


def whole_proteins(count):
    """FASTA of random Swiss-Prot proteins, none close to a validation or test domain."""
    if not (path := WORK / f"whole_{count}.fa").exists():
        write_fasta(path, _unlike_held_out(sample(records(swissprot()), count)))
    return path


def _representatives():
    """FASTA of Swiss-Prot clustered at 60% identity."""
    if not (path := WORK / "sp60.fa").exists():
        with TemporaryDirectory() as folder:
            run("mmseqs", "easy-linclust", swissprot(), f"{folder}/all", f"{folder}/tmp", "--min-seq-id", 0.6)
            shutil.move(f"{folder}/all_rep_seq.fasta", path)
    return path


def diverse_swissprot():
    """FASTA of up to 600 residues from each cluster of Swiss-Prot, none close to a validation or test domain."""
    if not (path := WORK / "diverse.fa").exists():
        rng, pieces = np.random.default_rng(0), []
        for record in read_fasta(_representatives()):
            if len(record.letters) >= 40:
                start = rng.integers(max(len(record.letters) - 600, 0) + 1)  # Attention's cost grows with length.
                pieces.append(record._replace(letters=record.letters[start:][:600]))
        write_fasta(path, _unlike_held_out([pieces[k] for k in rng.permutation(len(pieces))]))
    return path


def train_alignments():
    """A folder with an A3M for each train domain, made as those of the validation and test domains were."""
    folder, scratch = WORK / "train40_msas", WORK / "sp60"
    if not folder.exists():
        if not (table := scratch / "train.tsv").exists():
            scratch.mkdir(exist_ok=True)
            options = (
                "-s 6.5 -e 1e-3 --max-seqs 300 -c 0.5 --cov-mode 2 --format-output query,target,qstart,qend,qaln,taln"
            )
            sides = DATA / "scop/train40.fa", _representatives()
            run("mmseqs", "easy-search", *sides, table, scratch / "tmp", *options.split())
        domains = {record.id: record for record in records("scop/train40.fa")}
        texts = {name: f">{name}\n{record.letters}\n" for name, record in domains.items()}
        for name, target, start, stop, own, theirs in map(str.split, table.read_text().splitlines()):
            row = "".join(b.lower() if a == "-" else b for a, b in zip(own, theirs, strict=True))
            texts[name] += f">{target}\n{'-' * (int(start) - 1)}{row}{'-' * (len(domains[name].letters) - int(stop))}\n"
        (draft := scratch / "alignments").mkdir(exist_ok=True)
        for name, text in texts.items():
            (draft / f"{name}.a3m").write_text(text)
        draft.rename(folder)
    return folder


def unpacked(archive):
    """The folder that an archive of the data holds, such as scop/test20_msas."""
    if not (folder := WORK / Path(archive).name).exists():
        with tarfile.open(DATA / f"{archive}.tar.xz") as file:
            file.extractall(WORK, filter="data")
    return folder


def homstrad(which="all"):
    """A folder of HOMSTRAD's alignments: 'all', 'test', or 'other' for those outside the test folds."""
    folder, test = WORK / f"homstrad_{which}", {record.id for record in records("homstrad/test_families.fa")}
    if not folder.exists():
        draft = WORK / "unpacking"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        with tarfile.open(DATA / "homstrad/msas.tar.xz") as archive:
            for member in archive:
                name = Path(member.name)
                if member.isfile() and (which == "all" or (name.stem in test) == (which == "test")):
                    (draft / name.name).write_bytes(archive.extractfile(member).read())
        draft.rename(folder)
    return folder


def families_in(part):
    """HOMSTRAD's families whose fold is among the SCOP domains of 'train' or 'validation'."""
    folds = {record.description.rsplit(".", 2)[0] for record in records(f"scop/{part}40.fa")}
    return [record for record in records("homstrad/families.fa") if record.description.rsplit(".", 2)[0] in folds]


def threading_queries():
    """FASTA of every query that threading is trained or tuned on, which the structure predictor must not see."""
    with gzip.open(DATA / "homstrad/domains.tsv.gz", "rt") as file:
        proteins = [SequenceRecord(row["id"], "", row["sequence"]) for row in csv.DictReader(file, delimiter="\t")]
    proteins += records("scop/train40.fa") + records("scop/validation40.fa")
    tables = "scop/train_pairs.tsv", "scop/validation_pairs.tsv", "homstrad/train_pairs.tsv"
    with gzip.open(DATA / "scop/structure.tsv.gz", "rt") as file:
        annotated = {line.split("\t")[0] for line in file}
    names = {row["query"] for path in tables for row in pairs(path) if row["target"] in annotated or "homstrad" in path}
    return write_fasta(WORK / "threading_queries.fa", [protein for protein in proteins if protein.id in names])


def profiled_proteins():
    """FASTA of the proteins of the training profiles."""
    from bio_ctxscore.training.columns import read_training_profiles

    profiles = read_training_profiles(DATA / "profiles/train.npz")
    return write_fasta(WORK / "profiled.fa", [SequenceRecord(str(k), "", p.letters) for k, p in enumerate(profiles)])


def decoys(path):
    """Write pieces of UniProt proteins that MMseqs2 finds no link between, as the package bundles them."""
    rng, scratch = np.random.default_rng(0), WORK / "decoys"
    scratch.mkdir(exist_ok=True)
    pieces = []
    for record in sample([r for r in read_fasta(UNIPROT / "DB.fasta.gz") if r.id.startswith("sp|")], 260):
        length = min(int(np.exp(rng.uniform(np.log(10), np.log(600)))), len(record.letters))
        start = rng.integers(len(record.letters) - length + 1)
        name = f"{record.id.split('|')[1]}/{start + 1}-{start + length}"
        pieces.append(SequenceRecord(name, "", record.letters[start : start + length]))
    drawn = write_fasta(scratch / "drawn.fa", pieces)
    run("mmseqs", "easy-search", drawn, drawn, scratch / "links.tsv", scratch, "-s", 7.5, "-e", 0.01)
    linked = {max(query, target) for query, target, _ in tabular_hits(scratch / "links.tsv") if query != target}
    return write_fasta(Path(path), [piece for piece in pieces if piece.id not in linked][:200])


def run_sections(*sections):
    """Run the functions named on the command line, or all of them."""
    by_name = {section.__name__: section for section in sections}
    for name in sys.argv[1:] or by_name:
        if name not in by_name:
            sys.exit(f"choose from: {' '.join(by_name)}")
        by_name[name]()
