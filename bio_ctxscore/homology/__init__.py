"""Search: databases, E-values and hits."""
