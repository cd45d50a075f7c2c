"""Evaluating, comparing and drawing models."""
