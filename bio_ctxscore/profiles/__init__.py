"""Alignments to weighted counts and Neff, and the admixture of pseudocounts."""

from bio_ctxscore.profiles.profile import Profile, as_profile, read_profiles

__all__ = ["Profile", "as_profile", "read_profiles"]
