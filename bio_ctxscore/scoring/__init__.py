"""Scorers, lookup by name, and the comparison of one prepared pair."""
