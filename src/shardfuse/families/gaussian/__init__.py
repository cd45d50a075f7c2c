"""Gaussian families, and the linear algebra that they share."""
