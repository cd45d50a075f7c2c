"""Mergeable sufficient statistics."""
