"""Templates: the sequence, secondary structure and accessibility of a known structure."""

from bio_ctxscore.structure.template import Template, read_templates

__all__ = ["Template", "read_templates"]
