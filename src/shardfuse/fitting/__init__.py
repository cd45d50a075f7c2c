"""Fitting a mixture to one table: starts, split-merge moves and the choice of size."""
