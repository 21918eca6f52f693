#!/usr/bin/env bash
# Rebuilds the bundled models, or those named. Each step needs the ones above it.
#
# The bundled scorers start from the providers' networks of commit c4d890b, whose copy of this script
# trained them, `crf` and `library`. With the step `networks` in place of `released`, today's trainers make those anew, which takes hours.
set -euo pipefail
cd "$(dirname "$0")"
data="${CTXSCORE_SHARED:-../../shared}/data"
providers=../bio_ctxscore/context/weights
scorers=../bio_ctxscore/scoring/weights
profiles="$data/profiles/train.npz"
stored=(--embeddings work/embeddings)
train() { python -m bio_ctxscore train "$@"; }
made() { python -c "from common import *; print($1)"; }

# Arguments: the model's name on the hub, and ours.
heads() {
    train heads "facebook/esm2_$1_UR50D" "$data"/scop/{train40.fa,structure.tsv.gz} \
        --shapes "$data/scop/train_3di.tsv.gz" --profiles "$profiles" "${stored[@]}" -o "work/$2.npz"
}
labels() { train labels esm2-8m "$(made 'diverse_swissprot()')" "$(made 'profiled_proteins()')" --quantised -o work/labels; }
library() { train library "$profiles" work/labels -o $providers/library.npz; }
crf() { train crf "$profiles" work/labels --start library --epochs 16 --mutation 0.2 -o $providers/crf.npz; }
network() {
    train network "$data"/structure/train_{ss3,dssp}.tsv.gz "$data/scop/structure.tsv.gz" \
        "$data/homstrad/domains.tsv.gz" --profiles "$profiles" --labels work/labels \
        --exclude "$(made 'threading_queries()')" --epochs 2 -o work/context.npz
}
networks() {
    heads t6_8M esm2-8m; heads t12_35M esm2; heads t30_150M esm2-150m
    scorer esm2-150m "$data/scop/train40.fa" --epochs 4; cp $providers/esm2-150m.npz work
    esm2_8m; labels; library; crf; network
}
released() {
    mkdir -p work
    for name in context esm2-8m esm2 esm2-150m; do git show "c4d890b:${providers#../}/$name.npz" > "work/$name.npz"; done
}

# Arguments: the scorer's name, the files of domains, and further options.
scorer() {
    train scorer "work/$1.npz" "$data/scop/train_pairs.tsv" --held-out "$data/scop/validation40.fa" \
        --decoys "$(made 'whole_proteins(20000)')" "${stored[@]}" -o "$providers/$1.npz" --proteins "${@:2}"
}
validation_alignments() { made "unpacked('scop/validation20_msas')"; }
context() {
    scorer context "$data"/scop/train{40,_extra}.fa --epochs 12 \
        --alignments "$(made 'train_alignments()')" "$(validation_alignments)"
}
esm2_8m() { scorer esm2-8m "$data"/scop/train{40,_extra}.fa --epochs 6 --components 96; }
esm2() { scorer esm2 "$data"/scop/train{40,_extra}.fa --epochs 6; }
calibration() { train calibration "$data/scop/validation40.fa" --decoys "$(made 'whole_proteins(20000)')" "$@"; }
esm2_150m() { calibration --scorer work/esm2-150m.npz "${stored[@]}" -o $providers/esm2-150m.npz; }
calibrations() { calibration --alignments "$(validation_alignments)" -o $scorers/calibrations.npz; }
decoys() { made "decoys('$scorers/decoys.fa')"; }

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

all="released context esm2_8m esm2 esm2_150m calibrations decoys structure threading threading_esm2"
for step in ${@:-$all}; do "$step"; done
