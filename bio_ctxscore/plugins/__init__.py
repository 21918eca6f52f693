"""Thin adapters to the host libraries."""
