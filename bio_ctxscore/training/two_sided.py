"""Make a `NeuralProvider` a two-sided scorer too."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bio_ctxscore.alphabet import Floats, decode
from bio_ctxscore.context.neural import NeuralProvider, network_inputs, sequence_inputs
from bio_ctxscore.formats.records import MSA
from bio_ctxscore.hmm.hmmer import emissions_of
from bio_ctxscore.profiles import Profile
from bio_ctxscore.training.batches import Member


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


def input_reader(provider: NeuralProvider, sequences: Sequence[str]) -> Callable[[Member], Floats]:
    embeddings: Mapping[str, Any] = dict.fromkeys(sequences)
    if provider.encoder:
        embeddings = dict(zip(sequences, provider.encoder.embed(sequences), strict=True))

    def inputs_of(member: Member) -> Floats:
        letters, start, _ = member.protein
        inputs = sequence_inputs(letters, embeddings[letters])
        if member.profile is not None:
            inputs[start : start + len(member.profile)] = network_inputs(member.profile)
        return inputs[member.rows]

    return inputs_of
