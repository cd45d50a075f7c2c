"""Curved exponential families."""
