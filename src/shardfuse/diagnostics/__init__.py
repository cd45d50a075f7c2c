"""Scores, divergences and outlier thresholds of fitted models."""
