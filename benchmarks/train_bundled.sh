#!/usr/bin/env bash
# Rebuilds the bundled models: all of them, or those named. Each step needs the ones above it.
set -euo pipefail
cd "$(dirname "$0")"
data="${CTXSCORE_SHARED:-../../shared}/data"
package=../bio_ctxscore
ctxscore() { python -m bio_ctxscore "$@"; }
families() { python -c "import common; print(common.homstrad('other'))"; }

library() { ctxscore train library "$data/profiles/train.npz" -o $package/context/weights/library.npz; }
crf() { ctxscore train crf "$data/profiles/train.npz" --start library -o $package/context/weights/crf.npz; }
sequence_statistics() {
    ctxscore train statistics "$data/scop/train40.fa" /usr/share/doc/mmseqs2/example-data/DB.fasta.gz "$(families)" \
        -o $package/homology/weights/sequences.npz
}
train_predictor() {
    ctxscore train predictor "$data"/structure/train_{ss3,dssp}.tsv.gz "$data/scop/structure.tsv.gz" \
        "$data/homstrad/domains.tsv.gz" --profiles "$data/profiles/train.npz" \
        --exclude "$(python -c 'import common; print(common.threading_queries())')" "$@"
}
teacher() { train_predictor -o work/teacher.npz; }
predictor() { train_predictor --start work/teacher.npz --rounds 2 -o $package/context/weights/predictor.npz; }
proteins=("$data"/scop/{train40.fa,validation40.fa,structure.tsv.gz} "$data/homstrad/domains.tsv.gz")
structure() {
    ctxscore train structure "$data"/{scop,homstrad}/train_pairs.tsv --proteins "${proteins[@]}" \
        -o $package/context/weights/structure.npz
}
threading() {
    ctxscore train threading "$data"/{scop,homstrad}/train_pairs.tsv --proteins "${proteins[@]}" \
        --validation "$data/scop/validation_pairs.tsv" -o $package/scoring/weights/threading.npz
}
hmm_statistics() {
    classes=$(python -c "from common import *; print(write_fasta(WORK / 'train_families.fa', families_in('train')))")
    ctxscore train hmm-statistics "$(families)" "$classes" -o $package/homology/weights/models.npz
}

for step in ${@:-library crf sequence_statistics teacher predictor structure threading hmm_statistics}; do "$step"; done
