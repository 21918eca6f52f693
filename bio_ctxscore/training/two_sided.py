"""Make a `NeuralProvider` a two-sided scorer too."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bio_ctxscore.alphabet import Floats, decode
from bio_ctxscore.context.neural import NeuralProvider, network_inputs, sequence_inputs
from bio_ctxscore.errors import SettingError
from bio_ctxscore.formats.arrays import as_group
from bio_ctxscore.formats.files import PathLike
from bio_ctxscore.formats.records import MSA
from bio_ctxscore.hmm.hmmer import emissions_of
from bio_ctxscore.profiles import Profile
from bio_ctxscore.scoring.pair_head import PairHead
from bio_ctxscore.scoring.two_sided import TwoSidedScorer, has_vectors
from bio_ctxscore.training.batches import Batches, Member
from bio_ctxscore.training.calibration import pieces_of, train_calibration
from bio_ctxscore.training.embeddings import half_embeddings
from bio_ctxscore.training.epochs import Report, require_positive
from bio_ctxscore.training.flanks import Flanks
from bio_ctxscore.training.proteins import Reference, fold_of

GAP_SCORES = -12.0, -1.5  # Half-bits.
_DECODING = {"gap_scores": GAP_SCORES, "precision": 0.3, "priors": (0.02, 0.015, 0.15, 0.965)}


class Recipe(NamedTuple):
    """`width` is that of the head's hidden layer, or 0. `trunk_share` of the epochs train the provider's network too.

    `alignment_weight` is that of the reference alignments' log probability, and `prediction_weight`, for each residue,
    that of keeping the provider's predictions as they were. A domain gets `flanked_copies` on average.
    """

    components: int = 48
    width: int = 192
    dropout: float = 0.0
    alignment_weight: float = 0.05
    learning_rate: float = 1e-3
    decay: float = 0.03
    trunk_share: float = 0.42
    trunk_rate: float = 3e-4
    prediction_weight: float = 0.02
    flanked_copies: float = 3.0


# A language model's features are many and soon overfit, and each flanked copy must be embedded.
_ON_AN_ENCODER = Recipe(128, 0, 0.3, 0.15, 4e-4, 0.3, 0.0, flanked_copies=0.15)


def hmmer_profile(profile: Profile) -> Profile:
    """The emissions of the model that hmmbuild makes of a profile's match columns, which hold its prior."""
    from pyhmmer.easel import Alphabet, TextMSA, TextSequence
    from pyhmmer.plan7 import Background, Builder

    assert profile.alignment is not None
    rows = [TextSequence(name=str(k), sequence=decode(row)) for k, row in enumerate(profile.alignment.matches)]
    msa, amino = TextMSA(name="family", sequences=rows), Alphabet.amino()
    msa.reference = "x" * len(profile)
    builder = Builder(amino, architecture="hand", EmN=4, EvN=4, EfN=10, EmL=25, EvL=25, EfL=25)  # Barely calibrated.
    return emissions_of(builder.build_msa(msa.digitize(amino), Background(amino))[0])


def profile_forms(alignment: MSA, rng: np.random.Generator) -> list[Profile]:
    """A family as users may have it: whole, with few rows, and as HMMER's model."""
    whole, rows = Profile.from_alignment(alignment), len(alignment.matches)
    few = alignment.subset(np.union1d(rng.integers(rows, size=rng.integers(1, 8)), [0]))
    return [whole, whole, Profile.from_alignment(few), hmmer_profile(whole)]


def profiles_by_letters(alignments: Iterable[MSA], rng: np.random.Generator) -> dict[str, list[Profile]]:
    return {each.letters: profile_forms(each, rng) for each in alignments if len(each.matches) > 1}


def input_reader(provider: NeuralProvider, sequences: Sequence[str]) -> Callable[[Member], Floats]:
    embeddings = half_embeddings(provider.encoder, sequences) if provider.encoder else None

    def inputs_of(member: Member) -> Floats:
        letters, start, _ = member.protein
        inputs = sequence_inputs(letters)
        if member.profile is not None:
            inputs[start : start + len(member.profile)] = network_inputs(member.profile)
        if embeddings is None:
            return inputs[member.rows]
        return np.hstack([inputs[member.rows], embeddings[letters][member.rows]], dtype=np.float16)

    return inputs_of


def _holding(provider: NeuralProvider, pair_arrays: dict[str, Any]) -> NeuralProvider:
    return NeuralProvider(provider.network, provider.encoder, provider.for_alignments, pair_arrays)


def _pair_arrays(head: PairHead, settings: Mapping[str, Any]) -> dict[str, Any]:
    return as_group(head.arrays(), "head_") | {name: np.array(value) for name, value in settings.items()}


def recalibrated(
    provider: Any, held_out: Sequence[Any], flanks: Flanks, profiles: Mapping[str, Sequence[Profile]], seed: int
) -> NeuralProvider:
    """Return a two-sided scorer with its E-values fitted to the `held_out` domains."""
    if not has_vectors(provider):
        raise SettingError(f"{provider!r} has no vectors; train them with 'ctxscore train scorer'")
    scorer, pieces = TwoSidedScorer(provider), pieces_of(held_out, np.random.default_rng(seed), flanks, profiles)
    calibration = train_calibration(scorer.remote_channel(), pieces, pieces)
    return _holding(
        provider, _pair_arrays(scorer.head, scorer.settings) | as_group(calibration._asdict(), "calibration_")
    )


def train_scorer(
    provider: Any,
    references: Sequence[Reference],
    domains: Iterable[Any],
    held_out: Iterable[Any],
    *,
    decoys: Iterable[Any] = (),
    alignments: Iterable[MSA] = (),
    epochs: int = 5,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    report: Report | None = None,
    **recipe: Any,
) -> NeuralProvider:
    """Return the provider with vectors trained on `references` and on the SCOP classes of `domains`.

    E-values are fitted to `held_out` domains of other folds. `decoys` are whole proteins, whose pieces flank the
    domains. `alignments` of either kind of domain teach a network without an encoder to read profiles too.
    `recipe` changes fields of `Recipe`. An epoch is 100 batches, and `report` gets its mean ranking loss.
    """
    from bio_ctxscore.training.pair_head import fit_pair_head  # Needs torch.

    if not isinstance(provider, NeuralProvider):
        raise SettingError(f"a scorer is trained on a network or on an encoder's heads, not on {provider!r}")
    chosen = (_ON_AN_ENCODER if provider.encoder else Recipe())._replace(**recipe)
    require_positive(epochs=epochs, components=chosen.components - 1, learning_rate=chosen.learning_rate)
    domains, held_out = ([each for each in group if fold_of(each.description)] for group in (domains, held_out))
    pieces_of(held_out, np.random.default_rng(0), count=1)  # Unusable ones fail before the training.
    rng, families = np.random.default_rng(seed), [] if provider.encoder else list(alignments)
    flanks, unseen = Flanks([decoy.letters for decoy in decoys], rng), {each.letters for each in held_out}
    profiles = profiles_by_letters((each for each in families if each.letters not in unseen), rng)
    batches = Batches(references, domains, profiles, flanks, chosen.flanked_copies, rng)
    digest = hashlib.sha256(" ".join([provider.fingerprint, *batches.sequences, *profiles]).encode()).hexdigest()
    run = {"settings": {"data": digest, "recipe": chosen}, "checkpoint": checkpoint, "report": report}
    inputs_of = input_reader(provider, batches.sequences)
    network, head = fit_pair_head(provider, batches, inputs_of, chosen, epochs=epochs, seed=seed, **run)
    profiles = profiles_by_letters((each for each in families if each.letters in unseen), np.random.default_rng(seed))
    trained = NeuralProvider(network, provider.encoder, provider.for_alignments, _pair_arrays(head, _DECODING))
    return recalibrated(trained, held_out, flanks, profiles, seed)
