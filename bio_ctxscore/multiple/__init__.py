"""Multiple alignment: pair posteriors, consistency, progressive alignment and refinement."""
