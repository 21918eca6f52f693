"""Providers, their bundled weights, and lookup by name."""
