#!/usr/bin/env bash
# Rebuilds the bundled models: all of them, or those named. Each step needs the ones above it.
set -euo pipefail
cd "$(dirname "$0")"
data="${CTXSCORE_SHARED:-../../shared}/data"
providers=../bio_ctxscore/context/weights
scorers=../bio_ctxscore/scoring/weights
statistics=../bio_ctxscore/homology/weights
profiles="$data/profiles/train.npz"
stored=(--embeddings work/embeddings)
train() { python -m bio_ctxscore train "$@"; }
made() { python -c "from common import *; print($1)"; }

# Arguments: the model's name on the hub, the columns of profiles, and the share of the SCOP domains.
heads() {
    train heads "facebook/esm2_$1_UR50D" "$(made "scop_share('train40', $3)")" "$(made "structure_share($3)")" \
        --shapes "$data/scop/train_3di.tsv.gz" --profiles "$profiles" --columns "$2" "${stored[@]}" -o "work/$1.npz"
}
vectors() {
    train scorer "work/$1.npz" "$(made "pairs_share($3)")" --proteins "$(made "scop_share('train40', $3)")" \
        --held-out "$(made "scop_share('validation40', $3)")" --decoys "$(made "profile_proteins($2)")" \
        "${stored[@]}" -o "$providers/$4.npz"
}
teacher() { heads t6_8M 500000 1; }
labels() { train labels work/t6_8M.npz "$(made 'diverse_swissprot(20_000_000)')" --rough -o work/labels; }
library() { train library "$profiles" work/labels -o $providers/library.npz; }
crf() { train crf "$profiles" work/labels --start library --epochs 16 --mutation 0.2 -o $providers/crf.npz; }
network() {
    train network "$data"/structure/train_{ss3,dssp}.tsv.gz "$data/scop/structure.tsv.gz" \
        "$data/homstrad/domains.tsv.gz" --profiles "$profiles" --labels work/labels \
        --exclude "$(made 'threading_queries()')" --epochs 2 -o work/network.npz
}
context() {
    train scorer work/network.npz "$data/scop/train_pairs.tsv" --proteins "$data"/scop/train{40,_extra}.fa \
        --held-out "$data/scop/validation40.fa" --decoys "$(made 'whole_proteins(3000)')" --epochs 30 \
        -o $providers/context.npz
}
esm2_8m() { vectors t6_8M 350000 1 esm2-8m; }
esm2() { heads t12_35M 350000 1 && vectors t12_35M 350000 1 esm2; }
esm2_150m() { heads t30_150M 100000 0.4 && vectors t30_150M 100000 0.4 esm2-150m; }
sequence_statistics() {
    train statistics "$data/scop/train40.fa" /usr/share/doc/mmseqs2/example-data/DB.fasta.gz \
        "$(made "homstrad('other')")" -o $statistics/sequences.npz
}
proteins=(--proteins "$data"/scop/{train40.fa,validation40.fa,structure.tsv.gz} "$data/homstrad/domains.tsv.gz")
validation=(--validation "$data/scop/validation_pairs.tsv")
structure() { train structure "$data"/{scop,homstrad}/train_pairs.tsv "${proteins[@]}" -o $providers/structure.npz; }
threading() {
    train threading "$data"/{scop,homstrad}/train_pairs.tsv "${proteins[@]}" "${validation[@]}" \
        -o $scorers/threading.npz
}
threading_esm2() {
    train threading "$data/scop/train_pairs.tsv" "${proteins[@]}" "${validation[@]}" --features esm2 "${stored[@]}" \
        -o $scorers/threading-esm2.npz
}
hmm_statistics() {
    train hmm-statistics "$(made "homstrad('other')")" \
        "$(made "write_fasta(WORK / 'train_families.fa', families_in('train') + families_in('validation'))")" -o $statistics/models.npz
}

all="teacher labels library crf sequence_statistics network context esm2_8m esm2 esm2_150m structure threading"
for step in ${@:-$all threading_esm2 hmm_statistics}; do "$step"; done
